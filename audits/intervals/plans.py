"""The choice of an ellipse, of degrees and of precisions. Every choice is sound, so floats make them."""

import math
from typing import NamedTuple

from gmpy2 import mpq

from audits.arithmetic.matrices import FINE, NORMAL
from audits.arithmetic.rationals import exact, magnitude, power
from audits.failures import require
from witnesses.records.intervals import Hints

MAX_NODES = 192  # of a matrix curve
WIDEST = 32  # log₂ of the widest ellipse
NESTING = 3  # every third node of the values is a node of the Jacobians
SMALL = 128  # coordinates up to which fine matrices cost little
PROBE_BITS = 96  # η = 2^-96
PROBE_ACCURACY = 176  # of the prefix, for a probe


class Plan(NamedTuple):
    ellipse: mpq  # one for all stages
    nodes: int  # of the Jacobians
    bits: int  # after the point, of values
    matrix_bits: int


def prefix_accuracy(hints: Hints, probed: bool) -> int:
    return max(hints.value_bits + 24, PROBE_ACCURACY if probed else 0)


def prefix_width(hints: Hints, half: mpq) -> float:
    """log₂ of the first ellipse to try for a prefix whose parameter moves by `half` each way."""
    return max(min(_widths(hints)), min(-magnitude(half), WIDEST))


def plan(hints: Hints, probed: bool, dimension: int, *, thorough: bool) -> Plan:
    """Reach the mean τ of the hinted stages on the narrowest ellipse that needs no more nodes.

    A thorough plan is for a second try: it keeps further from the singularities, and is more accurate.
    """
    widths, extra = _widths(hints), 8 * thorough
    values = min(_reached(widths, hints.value_bits), hints.value_bits + 32) + extra
    jacobians = min(_reached(widths, hints.jacobian_bits), FINE) + extra
    low, high = 0.0, min(widths) * (0.8 if thorough else 1)

    def nodes(width: float) -> int:
        return max(nodes_for(width, jacobians), -(-nodes_for(width, values) // NESTING))

    count = nodes(high)
    require(count <= MAX_NODES, f"the hints ask for more than {MAX_NODES} nodes")
    for _ in range(12):
        middle = (low + high) / 2
        low, high = (low, middle) if nodes(middle) <= count else (middle, high)
    rise = math.ceil(high * NESTING * count)
    bits = max(prefix_accuracy(hints, probed) + 16, rise + 40 + PROBE_BITS * probed)
    fine = thorough or dimension <= SMALL or hints.jacobian_bits > NORMAL - 3
    return Plan(ellipse_of(high), count, bits, FINE if fine else NORMAL)


def ellipse_of(width: float) -> mpq:
    """A short number near 2^width, and above 1."""
    return 1 + max(round((2**width - 1) * 2**16), 1) * power(-16)


def nodes_for(width: float, bits: float) -> int:
    """The least number of nodes with τ ≤ 2^-bits on the ellipse 2^width."""
    return max(math.ceil((bits + 2 - math.log2(2**width - 1)) / width), 1) + 1


def _reached(widths: list[float], bits: int) -> float:
    """−log₂ of the root mean square of the stages' τ."""
    logs = [2 - w * (nodes_for(w, bits) - 1) - math.log2(2**w - 1) + bits for w in widths]
    return bits - math.log2(sum(4**x for x in logs) / len(logs)) / 2


def _widths(hints: Hints) -> list[float]:
    ellipses = [exact(ellipse) for ellipse in hints.ellipses]
    require(bool(ellipses) and min(ellipses) > 1 + power(-10), "the hinted ellipses are not all above 1")
    return [math.log2(min(ellipse, power(WIDEST))) for ellipse in ellipses]
