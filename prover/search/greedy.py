"""Ordinary greedy decoding in float64, in which every token stays in the context."""

import numpy as np

from prover.model.forward import Forward, KeysValues
from prover.model.setting import Setting
from prover.search.floats import Floats


@np.errstate(over="ignore")
def greedy_tokens(setting: Setting, ids: list[int], count: int) -> list[int]:
    """The next `count` tokens after `ids`, or as many as the model has positions for."""
    past: list[KeysValues] = []
    written: list[int] = []
    for _ in range(min(count, setting.network.max_positions - len(ids))):
        forward = Forward(Floats(past), setting.network, setting.subject)
        written.append(int(forward.last_logits(forward.embed(written[-1:] or ids)).argmax()))
        past = forward.ops.lengthened()
    return written
