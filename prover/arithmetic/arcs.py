"""Analytic functions on the boundary of a Bernstein ellipse, enclosed arc by arc (Lemma 20)."""

import functools
import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from flint import arb, fmpq

from prover.arithmetic.balls import midpoints, objects, radii, require, up
from prover.arithmetic.matrices import row_norms

ORDER = 2
POWERS = (0, 0), (1, 0), (2, 0), (0, 1), (1, 1), (0, 2)  # of ε and ξ in each term
ROUNDING = 2.0**-28  # the relative error allowed for one operation, a sum of 2^20 products included
SINGULAR = "the map is not proved analytic about this interval"

Bilinear = Callable[[np.ndarray, np.ndarray], np.ndarray]


def _modulus(z: np.ndarray) -> np.ndarray:
    return np.sqrt(z.real * z.real + z.imag * z.imag) if np.iscomplexobj(z) else np.abs(z)


def _matmul(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """By real products alone, which are what Lemma 1 covers."""
    if np.iscomplexobj(a):
        return _matmul(a.real.copy(), b) + 1j * _matmul(a.imag.copy(), b)
    return a @ b.real.copy() + 1j * (a @ b.imag.copy()) if np.iscomplexobj(b) else a @ b


def _exp(z: np.ndarray) -> np.ndarray:
    """Within 2^-24 of exp(z) in relative terms, or within 2^-500 of it."""
    z = np.where(z.real < -400, z - z.real - 400, z)
    largest = up(float(_modulus(z).max()))
    require(largest < 2.0**15, SINGULAR)
    halvings = max(0, math.frexp(largest)[1] + 3)
    z = z * 2.0**-halvings
    y = 1 + z / 8
    for k in range(7, 0, -1):
        y *= z
        y *= 1 / k
        y += 1
    for _ in range(halvings):
        y *= y
    return y


class Arcs:
    """An array of functions of ε and ξ in [−1, 1], each within `rest` of a polynomial with these terms.

    They go by POWERS, and the missing ones are 0. Where the functions vary, the first axis counts the arcs.
    ε runs along each arc, and ξ along the cell of any other parameter.
    """

    __array_ufunc__ = None

    def __init__(self, terms: Sequence[np.ndarray], rest: np.ndarray | float = 0.0) -> None:
        *self.terms, self.rest = np.broadcast_arrays(*terms, rest)
        self.shape: tuple[int, ...] = self.rest.shape

    @staticmethod
    def of(x: Any) -> "Arcs":
        """Constants: exact floats, or balls."""
        if isinstance(x, Arcs):
            return x
        x = np.array(x, object) if isinstance(x, arb) else np.asarray(x)
        if x.dtype != object:
            return Arcs([x.astype(complex if np.iscomplexobj(x) else float)])
        return Arcs.rounded(midpoints(x)).widened(radii(x))

    @staticmethod
    def rounded(x: np.ndarray) -> "Arcs":
        """Numbers of which these floats are the rounded values."""
        return Arcs([x], up(np.abs(x) * 2.0**-48))

    @staticmethod
    def concatenate(parts: Sequence["Arcs"], axis: int) -> "Arcs":
        def term(part: Arcs, k: int) -> np.ndarray:
            return part.terms[k] if k < len(part.terms) else np.zeros(part.shape)

        count = max(len(part.terms) for part in parts)
        terms = [np.concatenate([term(part, k) for part in parts], axis) for k in range(count)]
        return Arcs(terms, np.concatenate([part.rest for part in parts], axis))

    @cached_property
    def _moduli(self) -> list[np.ndarray]:
        return [up(_modulus(term)) for term in self.terms]

    @cached_property
    def spread(self) -> np.ndarray:
        """How far each function can be from its first term."""
        return up(sum(self._moduli[1:], self.rest))

    @cached_property
    def size(self) -> np.ndarray:
        return up(self._moduli[0] + self.spread)

    @property
    def lengths(self) -> np.ndarray:
        """Bounds on the Euclidean norms along the last axis."""
        return row_norms(self.size)

    def widened(self, radius: np.ndarray | float) -> "Arcs":
        return Arcs(self.terms, up(self.rest + radius))

    def _moved(self, move: Callable[[np.ndarray], np.ndarray]) -> "Arcs":
        return Arcs([move(term) for term in self.terms], move(self.rest))

    def __getitem__(self, index: Any) -> "Arcs":
        return self._moved(lambda x: x[index])

    def reshape(self, *shape: int) -> "Arcs":
        return self._moved(lambda x: x.reshape(shape))

    def swapaxes(self, first: int, second: int) -> "Arcs":
        return self._moved(lambda x: x.swapaxes(first, second))

    def signed(self, signs: np.ndarray | int) -> "Arcs":
        """Times 1 or −1."""
        return Arcs([term * signs for term in self.terms], self.rest)

    def __neg__(self) -> "Arcs":
        return self.signed(-1)

    def __add__(self, other: Any) -> "Arcs":
        short, long = sorted([self, Arcs.of(other)], key=lambda x: len(x.terms))
        terms = [a + b for a, b in zip(short.terms, long.terms, strict=False)]
        rest = short.rest + long.rest + ROUNDING * (short.size + long.size)
        return Arcs([*terms, *long.terms[len(terms) :]], up(rest))

    def __sub__(self, other: Any) -> "Arcs":
        return self + -Arcs.of(other)

    def __rsub__(self, other: Any) -> "Arcs":
        return -self + other

    def sum(self, axis: int, keepdims: bool = False) -> "Arcs":
        return self.widened(ROUNDING * self.size)._moved(lambda x: x.sum(axis, keepdims=keepdims)).widened(0)

    def _product(self, other: "Arcs", times: Bilinear) -> "Arcs":
        terms: dict[int, np.ndarray] = {}
        rest, vague = times(self.rest, other.size), other.rest + ROUNDING * other.size
        for (i, j), term, modulus in zip(POWERS, self.terms, self._moduli, strict=False):
            beyond = vague
            for (k, m), factor, size in zip(POWERS, other.terms, other._moduli, strict=False):
                if i + j + k + m > ORDER:
                    beyond = beyond + size
                else:
                    place = POWERS.index((i + k, j + m))
                    terms[place] = (
                        terms[place] + times(term, factor) if place in terms else times(term, factor)
                    )
            rest = rest + times(modulus, beyond)
        return Arcs([terms[k] for k in range(len(terms))], up(rest))

    def __mul__(self, other: Any) -> "Arcs":
        return self._product(Arcs.of(other), np.multiply)

    def __matmul__(self, other: "Arcs") -> "Arcs":
        return self._product(other, _matmul)

    __radd__, __rmul__ = __add__, __mul__

    def through(self, weight: np.ndarray) -> "Arcs":
        """self · weightᵀ, for a real matrix of exact floats."""
        shape = (*self.shape[:-1], -1)
        terms = [_matmul(term.reshape(-1, self.shape[-1]), weight.T).reshape(shape) for term in self.terms]
        return Arcs(terms, up(row_norms(self.rest + ROUNDING * self.size)[..., None] * row_norms(weight)))

    def __truediv__(self, count: int) -> "Arcs":
        return self * (1 / arb(count))

    def __rtruediv__(self, other: Any) -> "Arcs":
        return self.inverse_root(1) * other

    def __rpow__(self, base: int) -> "Arcs":
        return (self * arb(base).log()).exp()

    def _polynomial(self, coefficients: Sequence[arb]) -> "Arcs":
        total = Arcs.of(coefficients[-1])
        for coefficient in reversed(coefficients[:-1]):
            total = self * total + coefficient
        return total

    def exp(self) -> "Arcs":
        away, w = Arcs([np.zeros(self.shape), *self.terms[1:]], self.rest), self.spread
        near = away._polynomial([1 / arb.fac_ui(k) for k in range(ORDER + 1)])
        tail = up(math.prod([w] * (ORDER + 1)) * _exp(w) / math.factorial(ORDER + 1))
        middle = Arcs([_exp(self.terms[0])])
        return middle.widened(2.0**-23 * middle.size) * near.widened(tail)

    def inverse_root(self, degree: int) -> "Arcs":
        """x^(−1/degree), for degree 1 or 2. The root is the one with a positive real part."""
        guess = Arcs([1 / (self.terms[0] if degree == 1 else np.sqrt(self.terms[0] + 0j))])
        error = (self * guess if degree == 1 else self * guess * guess) - 1
        require(bool((error.size < 0.75).all()), SINGULAR)
        near = error._polynomial([arb(fmpq(-1, degree)).bin(k) for k in range(ORDER + 1)])
        result = guess * near.widened(up(math.prod([error.size] * (ORDER + 1)) / (1 - error.size)))
        require(degree == 1 or bool((result.terms[0].real > result.spread).all()), SINGULAR)
        return result

    def sqrt(self) -> "Arcs":
        return self * self.inverse_root(2)

    def sigmoid(self) -> "Arcs":
        """Refuses a function that may meet the rays from ±iπ away from 0, on which the poles lie."""
        middle = self.terms[0]
        clear = (np.abs(middle.real) > self.spread) | (np.abs(middle.imag) + self.spread < 3.14)
        require(bool(clear.all()), SINGULAR)
        signs = np.where(middle.real < 0, -1, 1)
        return (self.signed(-signs).exp() + 1).inverse_root(1).signed(signs) + (signs < 0)

    def softmax(self, visible: np.ndarray | None) -> "Arcs":
        """Along the last axis. Refuses a denominator that may meet the negative axis."""
        hidden = 0 if visible is None else np.where(visible, 0, -np.inf)

        def peak(x: Arcs) -> np.ndarray:
            return (x.terms[0].real + hidden).max(axis=-1, keepdims=True)

        # Any real weights will do, if all arcs share them. These keep the denominator from turning.
        guide = np.exp(self.terms[0].real + hidden - peak(self))
        guide = (guide / guide.sum(axis=-1, keepdims=True)).mean(axis=0)
        scores = self - (self * guide).sum(-1, keepdims=True)
        scores = scores - peak(scores)
        weights = scores.exp() if visible is None else (scores * visible).exp() * visible
        return weights * weights.sum(-1, keepdims=True).off_the_cut().inverse_root(1)

    def off_the_cut(self) -> "Arcs":
        """Refuses a function that may meet (−∞, 0]. Any other has no zero inside the ellipse."""
        middle = self.terms[0]
        require(bool((np.maximum(middle.real, np.abs(middle.imag)) > self.spread).all()), SINGULAR)
        return self


@functools.lru_cache(8)
def _waves(arcs: int, count: int) -> tuple[Arcs, Arcs]:
    """exp(−ijθ) and exp(ijθ) for j below `count`, on equal arcs of θ from 0 to π."""
    turns = [fmpq(j * (2 * arc + 1), 2 * arcs) for arc in range(arcs) for j in range(count)]
    cos, sin = (Arcs.of(objects(map(f, turns), (arcs, count))) for f in (arb.cos_pi_fmpq, arb.sin_pi_fmpq))
    speeds = objects((arb.pi() * j / (2 * arcs) for j in range(count)), (count,))
    powers = [Arcs.of(speeds**k / math.factorial(k) if k else speeds * 0 + 1) for k in range(ORDER + 2)]
    tail = up(sum((power.rest for power in powers[:-1]), powers[-1].size))

    def wave(unit: complex) -> Arcs:
        moving = Arcs([math.prod([unit] * k) * powers[k].terms[0] for k in range(ORDER + 1)], tail)
        return (cos + sin * unit) * moving

    return wave(-1j), wave(1j)


def polynomials(x: Arcs, count: int) -> Arcs:
    """T_0(x), T_1(x), … along the last axis, in which x has one entry."""
    values = [x * 0 + 1, x]
    for j in range(2, count):
        values.append(values[j // 2] * values[j - j // 2] * 2 - values[j % 2])
    return Arcs.concatenate(values[:count], -1)


@functools.lru_cache(64)
def _on_cell(cell: int, cells: int, count: int) -> Arcs:
    """A row of the T_j(s), where s runs with ξ over one of some equal cells of [−1, 1]."""
    along = Arcs([np.full((1, 1), float(powers == (0, 1))) for powers in POWERS[:4]])
    return polynomials((along + (2 * cell + 1 - cells)) / cells, count)


class Rim(NamedTuple):
    """Where a polynomial is enclosed: the variable `axis` runs over the upper half of an ellipse.

    If there are `cells`, another variable runs over one of that many equal cells of [−1, 1].
    """

    ellipse: float
    arcs: int
    axis: int = 0
    cell: int = 0
    cells: int = 0

    def around(self, terms: np.ndarray) -> Arcs:
        """The terms are the rounded values of exact ones."""
        terms = terms.swapaxes(0, self.axis)
        count, flat = len(terms), terms.reshape(len(terms), -1)
        growth = objects((arb(self.ellipse) ** j for j in range(count)), (count, 1))
        require(growth[-1, 0] < 2.0**700 and up(float(np.abs(flat).max())) < 2.0**200, SINGULAR)
        outer, inner = (Arcs.rounded(flat * midpoints(scale / 2)) for scale in (growth, 1 / growth))
        backward, forward = _waves(self.arcs, count)
        found, shape = backward @ outer + forward @ inner, terms.shape[1:]
        if self.cells:
            found = _on_cell(self.cell, self.cells, shape[0]) @ found.reshape(self.arcs, shape[0], -1)
        return found.reshape(self.arcs, *shape[bool(self.cells) :])
