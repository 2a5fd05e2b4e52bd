"""Matrix products of digits, exact at BLAS speed (Lemma 3)."""

import math
from collections.abc import Iterator
from functools import cached_property, reduce
from operator import add

import numpy as np
from flint import arb, arb_mat, ctx

from prover.arithmetic.balls import (
    as_array,
    as_matrix,
    balls,
    floor_integers,
    length,
    magnitude,
    objects,
    power,
    require,
    up,
)
from prover.arithmetic.digits import (
    BASE,
    BITS,
    ROOM,
    TERMS,
    Digits,
    moved,
    of_integers,
    places_for,
    product_radius,
    spans,
    split,
)
from prover.arithmetic.matrices import row_norms

TOP_BITS = 32  # a row of the top slice adds up to less than 2^53 / LIMIT, even without signs
SPARSE = 128  # a slice with fewer than one nonzero entry in so many needs no BLAS
BATCH_ENTRIES = 2**23  # digits of the results held at once
BATCH_DIGITS = 512  # enough for BLAS; more would leave the processor's cache
WRONG = "the BLAS library returned a wrong integer product; try another build of numpy"

_random = np.random.default_rng()


def _probe(*shape: int) -> np.ndarray:
    return _random.integers(2**63, size=shape) | 1


def _convolved(left: np.ndarray, right: np.ndarray, pairs: list[tuple[slice, slice]]) -> np.ndarray:
    """The sums of products of digits. Those of a factor lie end to end along the inner axis."""
    shape = *np.broadcast_shapes(left.shape[1:-2], right.shape[1:-2]), left.shape[-2], right.shape[-1]
    rows = np.ascontiguousarray(np.moveaxis(left, 0, -2))
    columns = np.ascontiguousarray(np.moveaxis(right[::-1], 0, -3))
    sums = np.zeros((ROOM + len(pairs), *shape), left.dtype)
    for k, (own, other) in enumerate(pairs, ROOM):
        a, b = rows[..., own, :], columns[..., other, :, :]
        np.matmul(a.reshape(*a.shape[:-2], -1), b.reshape(*b.shape[:-3], -1, b.shape[-1]), out=sums[k])
    return sums


def matmul(a: Digits, b: Digits) -> Digits:
    """a @ b. Each sum must pass uᵀ(AB)v = (uᵀA)(Bv) modulo 2^64, for random u and v."""
    a, b = a.paired(b)
    inner, step = a.shape[-1], max(TERMS // min(len(a.digits), len(b.digits)), 1)
    if inner > step:
        return reduce(
            add, (matmul(a[..., i : i + step], b[..., i : i + step, :]) for i in range(0, inner, step))
        )
    pairs, u, v = spans(a, b), _probe(1, a.shape[-2]), _probe(b.shape[-1], 1)
    sums = _convolved(a.digits, b.digits, pairs)
    expected = _convolved(u @ a.digits.astype(np.int64), b.digits.astype(np.int64) @ v, pairs)
    require(np.array_equal(u @ (sums.astype(np.int64) @ v), expected), WRONG)
    return Digits.carried(sums, a.top + b.top + ROOM, a.places, up(inner * product_radius(a, b)))


class _Tile:
    """Part of a matrix. Slice j holds integers times `unit` / BASE^j, and the first `dense` go to BLAS.

    Those are cut anew for each product, so that the matrix is in memory only once.
    """

    def __init__(self, weight: np.ndarray, unit: float) -> None:
        self.weight, self.unit, self.dense = weight, unit, 1
        rest = weight.astype(float) * (1 / unit)
        while np.count_nonzero(inexact := rest != (whole := np.rint(rest))) * SPARSE > rest.size:
            rest, self.dense = (rest - whole) * BASE, self.dense + 1
        self.places = np.divmod(np.flatnonzero(inexact), rest.shape[1])
        rest = rest[self.places] - whole[self.places]
        self.leftover, self.sparse = rest * self.units[-1], []
        while rest.any():
            self.sparse.append(np.rint(rest := rest * BASE))
            rest = rest - self.sparse[-1]
        self.rows, self.starts = np.unique(self.places[0], return_index=True)
        self.probe = _probe(len(weight))
        self.checksums = [
            np.einsum("i,ij->j", self.probe, (part * (1 / unit)).astype(np.int64))
            for part, unit in self._slices()
        ]

    @property
    def units(self) -> list[float]:
        return [self.unit / BASE**depth for depth in range(self.dense)]

    def _slices(self) -> Iterator[tuple[np.ndarray, float]]:
        rest = self.weight.astype(float)
        rest[self.places] -= self.leftover
        for unit in self.units[:-1]:
            yield (whole := np.rint(rest * (1 / unit)) * unit), unit
            rest -= whole
        yield rest, self.units[-1]

    def products(self, x: np.ndarray) -> Iterator[tuple[slice | np.ndarray, np.ndarray]]:
        """For each slice, some of its rows, and x times them. BLAS is checked modulo 2^64."""
        for (part, unit), checksums in zip(self._slices(), self.checksums, strict=True):
            product = (x * (1 / unit)) @ part.T
            require(
                np.array_equal(product.astype(np.int64) @ self.probe, x.astype(np.int64) @ checksums), WRONG
            )
            yield slice(None), product
        for integers in self.sparse:
            yield self.rows, np.add.reduceat(x[:, self.places[1]] * integers, self.starts, axis=1)


class ExactWeights:
    """A bf16, f16 or f32 matrix W, cut into slices of integers."""

    def __init__(self, weight: np.ndarray, tile: int = TERMS) -> None:
        (self.outputs, inputs), tile = weight.shape, min(tile, TERMS)
        require(weight.dtype.itemsize <= 4, "weights have at most 32 bits")
        require(max(weight.shape) <= 2**20, "a weight matrix has more than 2^20 rows or columns")
        rows, columns = ([slice(i, i + tile) for i in range(0, size, tile)] for size in weight.shape)
        norms = np.block([[row_norms(weight[i, j].astype(float))[:, None] for j in columns] for i in rows])
        require(bool(np.isfinite(norms).all()), "a weight is not finite")
        self.row_norms = row_norms(norms)
        self.gain = up(self.row_norms.max() * math.sqrt(inputs))  # of the largest entry
        exponent = math.frexp(1.01 * norms.max() * math.sqrt(min(inputs, tile)))[1] - TOP_BITS
        self.top, self.shift = divmod(exponent, BITS)
        self.tiles = [(i, j, _Tile(weight[i, j], 2.0**exponent)) for i in rows for j in columns]
        self.depth = max(tile.dense + len(tile.sparse) for *_, tile in self.tiles)
        self.most = 2.0**31 * (1 + 2.0**-9) * self.depth * len(columns)

    def apply(self, x: Digits) -> Digits:
        """W · v for each row v of x, with all its digits."""
        scaled = np.concatenate([np.zeros((1, *x.shape)), x.digits * 2.0**self.shift])
        rows = Digits.carried(scaled, x.top + 1, x.places, 0.0, BASE * BASE)
        count, digits = len(rows.digits), rows.digits.reshape(-1, x.shape[1])
        sums = np.zeros((ROOM + count + self.depth - 1, len(x), self.outputs))
        for outputs, inputs, tile in self.tiles:
            for place, (own, product) in enumerate(tile.products(digits[:, inputs]), ROOM):
                low = product.reshape(count, len(x), -1)
                high = split(low)
                sums[place - 1 : place - 1 + count, :, outputs][..., own] += high
                sums[place : place + count, :, outputs][..., own] += low
        more = max(self.depth - 1 - self.top, 0)
        radius = moved(up(x.radius * self.gain), more) if x.radius else 0.0
        return Digits.carried(sums, rows.top + self.top + ROOM, x.places + more, radius, self.most)

    def on_balls(self, x: np.ndarray) -> np.ndarray:
        """The same for Arb's balls, at the current precision. Each entry gets a radius of its own."""
        batch = max(
            1, min(BATCH_DIGITS, BATCH_ENTRIES // max(x.shape[1], self.outputs)) // places_for(ctx.prec)
        )
        return np.concatenate([self._on_balls(x[i : i + batch]) for i in range(0, len(x), batch)])

    def _on_balls(self, x: np.ndarray) -> np.ndarray:
        grid = magnitude(x) - ctx.prec
        products, exponent = self.apply(of_integers(floor_integers(x, grid), x.shape, 0, 0)).integers()
        cut = arb(x.shape[1]).sqrt() * power(grid)
        errors = [arb(0, (length(objects(map(arb.rad, row), row.shape)) + cut).upper()) for row in x]
        spread = arb_mat(len(x), 1, errors) * self._row_norms
        return as_array(arb_mat(len(x), self.outputs, products) * power(grid + exponent) + spread)

    @cached_property
    def _row_norms(self) -> arb_mat:
        return as_matrix(balls(self.row_norms[None]))
