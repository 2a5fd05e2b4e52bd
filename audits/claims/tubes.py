"""Tubes: the part of Lemma 13a that needs no network. Each step is left for the second level to confirm."""

import contextlib
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from gmpy2 import mpq

from audits.arithmetic.matrices import FINE, Matrix
from audits.arithmetic.rationals import at_most, exact, less, power
from audits.claims.evidence import Evidence, Local, counted, matrix, positive
from audits.failures import require, within
from witnesses.records.claims import Section, Tube
from witnesses.records.subjects import LanguageModel


class Shape:
    """The ellipsoid with the matrix axes · axesᵀ + floor² · I."""

    def __init__(self, saved: Section, dimension: int) -> None:
        shape, self.saved, self.floor = saved.axes.shape, saved, exact(saved.floor)
        require(len(shape) == 2 and dimension == shape[0] >= shape[1], "the axes do not have shape (D, rank)")
        less(0, self.floor, "0 < the floor")

    def axes(self) -> Matrix:
        return matrix(self.saved.axes, FINE)

    def gram(self) -> Matrix:
        axes = self.axes()
        return (axes @ axes.T).plus_identity(self.floor**2)

    def gauge(self, offset: np.ndarray) -> mpq | None:
        """At least the square of the least s with these rationals in s times the shape, if that is at most 1.

        They are Uv + floor · w, for the v that floats guess and some w. So s² ≤ ‖v‖² + ‖w‖².
        """
        with contextlib.suppress(OverflowError, ValueError), np.errstate(all="ignore"):
            (axes, inverse), point = self._floats, (offset / self.floor).astype(float)
            guess = inverse @ point
            if guess @ guess + np.sum((point - axes @ guess) ** 2) < 2:
                v = np.rint(np.ldexp(guess, 40)).astype(np.int64).astype(object)
                w = (offset - self._integers @ v * power(self.saved.axes.exponent - 40)) / self.floor
                square = (v * v).sum() * power(-80) + (w * w).sum()
                return square if square <= 1 else None
        return None

    @cached_property
    def _integers(self) -> np.ndarray:
        return self.saved.axes.integers().astype(object)

    @cached_property
    def _floats(self) -> tuple[np.ndarray, np.ndarray]:
        """U / floor, and the matrix that takes a point over the floor to the best v."""
        axes = self._integers.astype(float) * float(power(self.saved.axes.exponent) / self.floor)
        return axes, np.linalg.solve(axes.T @ axes + np.eye(axes.shape[1]), axes.T)


class Passage(NamedTuple):
    """The claim that runs with these errors go from one shape into the next, and write the model's token."""

    here: Shape
    there: Shape
    gap: mpq
    shares: list[mpq]
    logit_error: mpq
    state_error: mpq


def check_tube(
    tube: Tube, indices: Sequence[int], end: Local, last: Section | None, evidence: Evidence
) -> list[Passage]:
    """A tube about these models, whose last step leads into the section `last` about `end`.

    Without one it leads into its own first section.
    """
    require(isinstance(evidence.subject, LanguageModel), "only a language model has logits")
    chain = evidence.chain(indices, tokens_needed=True)
    errors = positive([tube.logit_tolerance, tube.state_tolerance], 2, "tolerances")
    sections = counted(tube.sections, len(chain), "sections")
    shapes = [Shape(saved, evidence.dimension) for saved in (*sections, last or sections[0])]
    for t, (index, following) in enumerate(zip(indices, [*chain[1:], end], strict=True)):
        with within(f"section {t}"):
            shares = positive(tube.sections[t].shares, 4, "shares")
            at_most(sum(shares), 1, "the sum of the shares ≤ 1 (Lemma 13a)")
            less(gap := chain[t].gap(following), errors[1], "gap < η (Lemma 13a)")
            at_most(errors[1], shapes[t].floor, "η ≤ the floor (Lemma 13a)")
            require(index not in evidence.passages, f"local model {index} already has a section")
            evidence.passages[index] = Passage(shapes[t], shapes[t + 1], gap, shares, *errors)
    return [evidence.passages[index] for index in indices]
