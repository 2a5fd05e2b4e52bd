"""Contrastive steering vectors. They are computed in float64, and from then on are exact constants."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from prover.files import outputs
from prover.files.reading import check_text
from prover.model.forward import Forward
from prover.model.problem import Problem, Prompt
from prover.model.setting import Setting, check_sequence, resolve
from prover.runtime.errors import BadInput, check_index
from prover.search.floats import Floats


@dataclass(frozen=True, eq=False)
class SteeringVector:
    """`vector` is the difference of the two means, rescaled from length `raw_length` to `scale`."""

    vector: np.ndarray
    layer: int
    raw_length: float
    scale: float

    def save(self, path: str | Path) -> None:
        """Write the vector to a .npy file, whole or not at all. Another array there is kept beside it."""
        outputs.write(path, outputs.VECTOR, outputs.array_bytes(self.vector))


def steer(
    model: str | Path,
    positive: Sequence[str],
    negative: Sequence[str],
    layer: int,
    *,
    revision: str | None = None,
    adapter: str | Path | None = None,
    progress: Callable[[], object] = lambda: None,
) -> SteeringVector:
    """The vector that points from the `negative` sentences to the `positive` ones after `layer` (from 0).

    Each sentence runs as plain text, unsteered. The direction is the difference of the two sets' mean
    residuals at the last token. The length is the residual's norm, averaged over the tokens of a
    sentence and then over all sentences. `progress` is called after each sentence.
    """
    if any(isinstance(side, str) or not side for side in (positive, negative)):
        raise BadInput("`positive` and `negative` must each be a list of at least one sentence")
    # No prompt or temperature enters a residual; these only complete the problem.
    problem = Problem(model=str(model), revision=revision, temperature=1.0, prompt=Prompt(token_ids=[0]))
    setting = resolve(problem.replace(adapter=adapter))
    check_index("the layer", layer, len(setting.network.layers))
    sentences = _tokens(setting, positive, "positive") + _tokens(setting, negative, "negative")

    lasts, norms = [], []
    for ids in sentences:
        residual = _residual(setting, ids, layer)
        lasts.append(residual[-1])
        norms.append(np.linalg.norm(residual, axis=-1).mean())
        progress()
    difference = np.mean(lasts[: len(positive)], axis=0) - np.mean(lasts[len(positive) :], axis=0)
    raw_length, scale = float(np.linalg.norm(difference)), float(np.mean(norms))
    if not raw_length > 1e-12 * scale:
        raise BadInput("the two sets of sentences have the same mean residual, so they give no direction")
    return SteeringVector(difference * (scale / raw_length), layer, raw_length, scale)


def _tokens(setting: Setting, sentences: Sequence[str], side: str) -> list[list[int]]:
    encoded = []
    for number, sentence in enumerate(sentences, 1):
        check_text(sentence, f"{side} sentence {number}")
        encoded.append(setting.encode(sentence))
        check_sequence(setting.network, encoded[-1], 0, f"{side} sentence {number}")
    return encoded


@np.errstate(over="ignore")
def _residual(setting: Setting, ids: list[int], layer: int) -> np.ndarray:
    forward = Forward(Floats(), setting.network, setting.subject)
    last = setting.network.blocks_before(layer + 1) - 1
    return next(islice(forward.residuals(forward.embed(ids)), last, None))
