"""Curves and analytic functions on the arcs of an ellipse, each with its condition of Lemma 20."""

from collections.abc import Sequence
from functools import cache, lru_cache
from typing import NamedTuple

import numpy as np
from gmpy2 import mpq

from audits.arithmetic import elementary
from audits.arithmetic.arcs import BITS, Arcs
from audits.arithmetic.balls import Balls
from audits.arithmetic.chebyshev import polynomials, waves
from audits.arithmetic.logarithms import log
from audits.arithmetic.rationals import up
from audits.outcomes.failures import Imprecise, require

OCTAVE, TURN = 8, 10  # exp looks up 2^OCTAVE steps in each factor of 2, and 2^TURN steps in each turn
MAX_ARGUMENT = 2**20
BELOW_PI = 3216  # over 2^10

_ZERO, _ONE = np.zeros(1, np.int64), np.full(1, 1 << BITS - 1)
IMAGINARY = Arcs([_ZERO, _ONE], _ZERO, _ZERO + 1 - BITS)
EPSILON = Arcs([_ZERO, _ZERO, _ONE, _ZERO], _ZERO, _ZERO + 1 - BITS)
XI = Arcs([*[_ZERO] * 6, _ONE, _ZERO], _ZERO, _ZERO + 1 - BITS)


def disc(radius: mpq) -> Arcs:
    return abs(Arcs.of(radius))


@lru_cache(16)
def basis(ellipse: mpq, arcs: int, count: int) -> Arcs:
    """T_j on each arc of the upper half of the ellipse, in column j. The ellipse 1 is the real interval."""
    cos, sin = (Arcs.of(waves(arcs, count, 64, sine=sine)) for sine in (False, True))
    angles = Arcs.of(elementary.pi(64) * (np.arange(count).astype(object) * mpq(1, 2 * arcs)))
    rise = Arcs.of(Balls.of(np.array([ellipse**j for j in range(count)]), 64))
    x = angles * EPSILON
    turned = (cos + sin * IMAGINARY) * (x * IMAGINARY - (x * x).scaled(-1) + _cubic_tail(angles) + mpq(1))
    return (turned * rise + turned.conjugate() * reciprocal(rise)).scaled(-1)


@lru_cache(64)
def _on_cell(cell: int, cells: int, count: int) -> Arcs:
    """A row of the T_j(s), where s runs with ξ over one of some equal cells of [−1, 1]."""
    return Arcs.join(polynomials(((XI + mpq(2 * cell + 1 - cells)) * mpq(1, cells))[None], count), 1)


class Part(NamedTuple):
    """Of a face of Lemma 19a: the variable `axis` runs over the upper half of an ellipse.

    If there are `cells`, the other variable runs over one of that many equal cells of [−1, 1].
    """

    ellipse: mpq
    arcs: int
    axis: int = 0
    cell: int = 0
    cells: int = 0

    def along(self, curve: Balls) -> Arcs:
        terms: Balls | Arcs = curve
        if self.cells:
            terms = curve.swap(0, 1 - self.axis)
            terms = evaluated(terms, _on_cell(self.cell, self.cells, terms.shape[0]))[0]
        return evaluated(terms, basis(self.ellipse, self.arcs, terms.shape[0]))


def face(ellipses: Sequence[mpq], arcs: int, axis: int) -> list[Part]:
    """The parts that cover the face of one of the ellipses. A cell is about as long as an arc."""
    cells = int(arcs // ellipses[1 - axis]) + 1 if len(ellipses) > 1 else 0
    return [Part(ellipses[axis], arcs, axis, cell, cells) for cell in range(max(cells, 1))]


def evaluated(curve: Balls | Arcs, polynomials: Arcs) -> Arcs:
    """Σ a_j T_j, from the T_j in the columns of `polynomials`."""
    columns = polynomials[:, : curve.shape[0]]
    scales = columns.exponent.max(0)
    terms = Arcs.of(curve.reshape(curve.shape[0], -1)).scaled(scales[:, None])
    return (columns.scaled(-scales) @ terms).reshape(-1, *curve.shape[1:])


def reciprocal(x: Arcs) -> Arcs:
    return _inverse_root(x, 1)


def inverse_root(x: Arcs) -> Arcs:
    """1 / √x. A root with a positive real part is the principal one, and then x avoids (−∞, 0]."""
    y = _inverse_root(x, 2)
    _need(y.part(0) > y.swing(0), "the argument of a square root may reach (−∞, 0]")
    return y


def normalizer(total: Arcs) -> Arcs:
    """One over the denominator of a softmax, or over a temperature."""
    clear = (total.part(0) > total.swing(0)) | (np.abs(total.part(1)) > total.swing(1))
    _need(clear, "a temperature or the denominator of a softmax may reach (−∞, 0]")
    return reciprocal(total)


def softmax(scores: Arcs) -> Arcs:
    """Along the last axis. One real combination of the scores is subtracted on all arcs of the first axis."""
    with np.errstate(all="ignore"):
        typical = floats(scores, 0).mean(0)
        weights = np.exp(typical - typical.max(-1, keepdims=True))
        shares = Arcs.near(weights / weights.sum(-1, keepdims=True))
    powers = exp(scores - (scores * shares).sum())
    return powers * normalizer(powers.sum())


def logistic(x: Arcs) -> Arcs:
    height = Arcs([], np.abs(x.part(1)) + x.swing(1), x.exponent).units(10)
    clear = (np.abs(x.part(0)) > x.swing(0)) | (height <= BELOW_PI)
    _need(clear, "the argument of a logistic function may reach a ray of its poles")
    negative = (x.part(0) < 0).astype(np.int64)
    signs, lift = 1 - 2 * negative, Arcs([negative * _ONE], _ZERO, _ZERO + 1 - BITS)
    return reciprocal(exp(x.signed(-signs)) + mpq(1)).signed(signs) + lift


def exp(x: Arcs) -> Arcs:
    """e^c (1 + d + d²/2 + tail), with d = x − c for a point c of the tables' grid."""
    _need(x.units(0) < MAX_ARGUMENT, "the argument of exp is too large")
    rises, turns, rise, turn = _tables()
    k, n = (
        np.rint(floats(x, side) / floats(step, 0)).clip(-(2**BITS), 2**BITS).astype(np.int64)
        for side, step in enumerate((rise, turn))
    )
    d = x - _multiple(rise, k, 0) - _multiple(turn, n, 1)
    size = abs(d)
    steps = (size * mpq(1443, 1000)).units(OCTAVE)  # log₂ e < 1.443
    _need(steps < 2**40, "the argument of exp is too wide")

    def doubled(count: np.ndarray) -> Arcs:
        return rises[count & 2**OCTAVE - 1].scaled(count >> OCTAVE)

    series = d + (d * d).scaled(-1) + (_cubic_tail(size) * doubled(steps) + mpq(1))
    return series * (turns[n & 2**TURN - 1] * doubled(k))


@cache
def _tables() -> tuple[Arcs, Arcs, Arcs, Arcs]:
    """2^(j / 2^OCTAVE) and e^(2πi j / 2^TURN) for each digit j, and the steps of their logarithms."""
    rise, turn = log(mpq(2), 96) * mpq(1, 2**OCTAVE), elementary.pi(96) * mpq(2, 2**TURN)
    rises = elementary.exp(rise * (np.arange(2**OCTAVE) - 2**OCTAVE)) * 2
    cos, sin = (Arcs.of(waves(2 ** (TURN - 2), 2**TURN, 96, sine=sine)[0]) for sine in (False, True))
    return Arcs.of(rises), cos + sin * IMAGINARY, Arcs.of(rise), Arcs.of(turn)


def _multiple(step: Arcs, counts: np.ndarray, side: int) -> Arcs:
    """counts · step, times i if side is 1. Where the count is 0, so is the result, on a fine grid."""
    parts = [_ZERO] * side + [counts * step.parts[0]]
    return Arcs.rounded(parts, np.abs(counts) * step.rad, step.exponent)


def _inverse_root(x: Arcs, k: int) -> Arcs:
    """A k-th root of 1 / x, for k = 1 or 2: y (1 + d)^(−1/k), with d = x y^k − 1."""
    with np.errstate(all="ignore"):
        center = (x.part(0) + 1j * x.part(1)) * (1 + x.exponent % k)
        y = Arcs.near(1 / (center if k == 1 else np.sqrt(center)), -(x.exponent // k))
    d = x * (y if k == 1 else y * y) - mpq(1)
    size = abs(d)
    room = 2**BITS - size.units(BITS)
    _need(room > 0, "a denominator or the argument of a root varies too much on an arc")
    tail = size * size * size * Arcs.rounded([], 4**BITS // room + 1, _ZERO - BITS)
    square = d * d if k == 1 else d * d * mpq(3, 8)
    return y * (square - d.scaled(1 - k) + (tail + mpq(1)))


def _cubic_tail(x: Arcs) -> Arcs:
    """The disc of radius |x|³ / 6."""
    size = abs(x)
    return size * size * size * up(mpq(1, 6))


def floats(x: Arcs, side: int) -> np.ndarray:
    """A guess at the real or the imaginary part of the constant term."""
    return np.ldexp(x.part(side).astype(np.float64), x.exponent.clip(-500, 500).astype(np.int32))


def _need(conditions: np.ndarray, failure: str) -> None:
    require(bool(conditions.all()), f"{failure} (Lemma 20)", Imprecise)
