"""Choosing the phase with which a cycle begins, so that its text reads naturally."""

import re
from collections.abc import Sequence

import numpy as np

from prover.model.setting import Setting

STOP = re.compile(r"[.!?…。！？\n][\"'”’)\s]*")  # what ends a sentence or a line


def first_phase(prompt: str, texts: Sequence[str]) -> int:
    """The best of a loop's `texts`, which are read from each of its phases in turn.

    That is one that the prompt holds, whatever its case, and then one that ends a sentence and does not
    begin with the end of one. Among equals it is the first.
    """
    prompt = prompt.casefold()

    def merit(phase: int) -> tuple[bool, bool]:
        stops = list(STOP.finditer(text := texts[phase]))
        whole = bool(stops) and stops[-1].end() == len(text) and stops[0].start() > 0
        return text.strip().casefold() in prompt, whole

    return max(range(len(texts)), key=merit)


def readable(cycle: np.ndarray, token_ids: np.ndarray, setting: Setting) -> np.ndarray:
    """The cycle whose phases write these tokens, from its `first_phase` on."""
    turns = (np.roll(token_ids, -phase).tolist() for phase in range(len(cycle)))
    prompt, *texts = (setting.decode(ids) or "" for ids in (setting.subject.token_ids, *turns))
    return np.roll(cycle, -first_phase(prompt, texts), axis=0)
