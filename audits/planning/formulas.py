"""The plan for the second level of a formula, whatever the kind of claim."""

from collections.abc import Sequence

import numpy as np
from gmpy2 import mpq

from audits.arithmetic.rationals import magnitude
from audits.planning import memory
from audits.planning.effort import Budget
from witnesses.records.intervals import CurveModel
from witnesses.records.subjects import Formula

SPARE_BITS = 64
LEAST_BITS = 96
MOST_BITS, CURVE_BITS = 4096, 512  # the second is for curves, whose every term has so many
TRIES = (1, 0), (1, 4), (2, 8), (8, 0)  # each a factor on the bits, and how often a box is halved
CURVE_TRIES = (1, 0), (2, 0)
CHEAP = "add", "subtract", "multiply", "negate"  # each other step costs about a hundred of them


def tries(finest: mpq, degree: int) -> list[tuple[int, int]]:
    """The bits after the point and the halvings of boxes, for a premise with this least tolerance."""
    first = max(SPARE_BITS - magnitude(finest), LEAST_BITS)
    most, choices = (CURVE_BITS, CURVE_TRIES) if degree else (MOST_BITS, TRIES)
    return [(min(first * factor, most), halvings) for factor, halvings in choices]


def degree(phases: Sequence[CurveModel], parameters: Sequence[np.ndarray]) -> int:
    """Up to which the values along these curves keep their terms."""
    counts = (n for model in phases for n in (*model.center.shape[:-1], *model.core.shape[:-2]))
    return 2 * max(*counts, *(x.size for x in parameters)) + 32


def admit(formula: Formula, budget: Budget, premises: Sequence[tuple[mpq, int, int]]) -> None:
    """Reject premises that may cost too much. Each is given by its tolerance, degree and uses of F."""
    size, seconds = len(formula.outputs), 0.0
    steps = sum(1 if isinstance(x, str) or x[0] in CHEAP else 100 for x in formula.steps)
    for finest, most, uses in premises:
        (bits, _), *_, (last, _) = tries(finest, most)
        terms = (2 * most + 1) ** formula.parameters
        held = terms * (3 * len(formula.steps) + 4 * size**2 + last // 4)
        memory.fit(held * memory.footprint(last) // 2, budget.memory, "the formula")
        seconds += uses * (steps * (size + 6) + size**3 // 16) * (2e-5 + 2e-6 * terms) * (1 + bits / 256)
    budget.admit(seconds)
