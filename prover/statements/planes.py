"""What the figures of states share: a plane to see them in, and a colour and a name for each token."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from prover.files.figures import shortened
from prover.runtime.errors import BadInput
from witnesses.numbers import Array
from witnesses.statements.display import quoted

# Okabe and Ito's colours without black and yellow, and two more.
INKS = "#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#6A3D9A", "#8C564B"
GREY = "#888888"
MAX_NUMBERS = 2**24  # that one figure reads
Decode = Callable[[list[int]], str | None]


def check_size(arrays: Iterable[Array]) -> None:
    """A small archive may name one large array many times."""
    if (size := sum(math.prod(array.shape) for array in arrays)) > MAX_NUMBERS:
        raise BadInput(f"it has {size} numbers to draw; the limit is {MAX_NUMBERS}")


@dataclass(frozen=True)
class Plane:
    """The first two principal coordinates of some states, or their own if they have no more."""

    origin: np.ndarray
    axes: np.ndarray  # as rows
    names: tuple[str, str]

    @staticmethod
    def of(states: np.ndarray) -> "Plane":
        if (dimension := states.shape[1]) <= 2:
            return Plane(np.zeros(dimension), np.eye(2, dimension), ("first coordinate", "second coordinate"))
        origin, axes = states.mean(axis=0), np.zeros((2, dimension))
        sample = states[np.random.default_rng(0).permutation(len(states))[:1024]] - origin
        _, lengths, rows = np.linalg.svd(sample, full_matrices=False)
        for axis, length, row in zip(axes, lengths, rows, strict=False):
            axis += row * np.sign(row[np.abs(row).argmax()]) * (length > 1e-9 * np.linalg.norm(origin))
        return Plane(origin, axes, ("first principal coordinate", "second principal coordinate"))

    def __call__(self, states: np.ndarray) -> np.ndarray:
        return (states - self.origin) @ self.axes.T

    def label(self, axes: Any) -> None:
        axes.set(xlabel=self.names[0], ylabel=self.names[1])


class Tokens:
    """The most frequent tokens have colours of their own. None stands for a token that is not known."""

    def __init__(self, ids: Iterable[int | None], decode: Decode) -> None:
        self.counts, self.decode = Counter(token for token in ids if token is not None), decode
        self._inks = dict(zip((token for token, _ in self.counts.most_common()), INKS, strict=False))

    def inks(self, ids: Iterable[int | None]) -> list[str]:
        plain = GREY if self.counts else INKS[0]
        return [plain if token is None else self._inks.get(token, GREY) for token in ids]

    def name(self, token: int | None) -> str:
        if token is None:
            return "?" if self.counts else ""
        return shortened(quoted(text), 24) if (text := self.decode([token])) else f"token {token}"

    def legend(self, shares: bool = False) -> list[Any]:
        from matplotlib.lines import Line2D

        entries = [(self.name(token), self.counts[token], ink) for token, ink in self._inks.items()]
        if rest := self.counts.total() - sum(count for _, count, _ in entries):
            entries.append((f"{len(self.counts) - len(entries)} other tokens", rest, GREY))
        return [
            Line2D(
                [], [], ls="", marker="o", color=ink, label=name + f" {n / self.counts.total():.0%}" * shares
            )
            for name, n, ink in entries
        ]


def arrows(
    axes: Any, tails: Sequence[Any] | np.ndarray, heads: Sequence[Any] | np.ndarray, **style: Any
) -> None:
    """Bent a little, so that the two of a 2-cycle are apart."""
    from matplotlib.patches import FancyArrowPatch

    shape: Any = {"arrowstyle": "-|>", "connectionstyle": "arc3,rad=0.08", "mutation_scale": 9, "lw": 0.7}
    for tail, head in zip(tails, heads, strict=True):
        if (tail != head).any():
            axes.add_artist(FancyArrowPatch(tail, head, **shape | {"shrinkA": 4, "shrinkB": 4} | style))
