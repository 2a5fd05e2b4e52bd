"""Tubes: the part of Lemma 13a that needs no network. Each step is left for the second level to confirm."""

from collections.abc import Sequence
from typing import NamedTuple

from gmpy2 import mpq

from audits.arithmetic.matrices import FINE, Matrix
from audits.arithmetic.rationals import at_most, exact, less
from audits.first_level.evidence import Evidence, Local, counted, matrix, positive
from audits.outcomes.failures import require, within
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
) -> None:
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
