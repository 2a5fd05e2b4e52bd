"""Products of stored weights with balls, exact at BLAS speed (Lemma 3)."""

import math
from dataclasses import dataclass

import ml_dtypes
import numpy as np
from flint import arb, arb_mat, ctx
from scipy import sparse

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
)
from prover.arithmetic.matrices import row_norms

SLICE_BITS = 26
LIMB_BITS = 16
TILE = 2 ** (53 - SLICE_BITS - LIMB_BITS)  # the most terms that a float sum may have
BATCH_ENTRIES = 2**23  # limbs of the results held at once


@dataclass(frozen=True)
class _Tile:
    """Integers below 2^SLICE_BITS: a part of the slice `depth` places below the top one."""

    rows: slice
    columns: slice
    depth: int
    integers: np.ndarray | sparse.csr_array
    probe: np.ndarray
    checksums: np.ndarray

    def times(self, limbs: np.ndarray) -> np.ndarray:
        """integers · limbs, checked modulo 2^64 against a random combination of the rows."""
        limbs = limbs[self.columns]
        product = (self.integers.astype(float) @ limbs.astype(float)).astype(np.int64)
        expected = np.einsum("i,ij->j", self.checksums, limbs)
        require(
            np.array_equal(np.einsum("i,ij->j", self.probe, product), expected),
            "the BLAS library returned a wrong integer product; try another build of numpy",
        )
        return product


class ExactWeights:
    """A bf16, f16 or f32 matrix W, cut once into slices of small integers."""

    def __init__(self, weight: np.ndarray, tile: int = TILE) -> None:
        self.outputs, self.inputs = weight.shape
        tile = min(tile, TILE)
        # Cutting bits off a float leaves floats of its own precision, so these types hold the slices.
        storage = ml_dtypes.bfloat16 if weight.dtype == ml_dtypes.bfloat16 else np.float32
        require(weight.dtype.itemsize <= 4, "weights have at most 32 bits")
        require(max(weight.shape) <= 2**20, "a weight matrix has more than 2^20 rows or columns")
        starts = range(0, self.outputs, tile)
        self.top = math.frexp(max(np.abs(weight[i : i + tile].astype(np.float32)).max() for i in starts))[1]
        self.tiles: list[_Tile] = []
        random = np.random.default_rng()
        squares = np.zeros(self.outputs)
        for rows in (slice(i, i + tile) for i in starts):
            for columns in (slice(j, j + tile) for j in range(0, self.inputs, tile)):
                rest = weight[rows, columns].astype(float, order="C")
                squares[rows] += np.einsum("ij,ij->i", rest, rest)
                require(bool(np.isfinite(squares[rows]).all()), "a weight is not finite")
                probe = random.integers(2**63, size=len(rest)) | 1
                rest *= 2.0 ** (SLICE_BITS - self.top)
                self._cut(rest, rows, columns, probe, storage)
        self.row_norms = as_matrix(balls(row_norms(np.sqrt(squares)[None, :, None])))
        self.depth = max((tile.depth for tile in self.tiles), default=0)

    def _cut(self, rest: np.ndarray, rows: slice, columns: slice, probe: np.ndarray, storage: type) -> None:
        whole = np.trunc(rest)
        checksums = np.einsum("i,ij->j", probe, whole.astype(np.int64))
        self.tiles.append(_Tile(rows, columns, 0, whole.astype(storage), probe, checksums))
        places = np.flatnonzero(rest != whole)
        left = rest.ravel()[places] - whole.ravel()[places]
        depth = 0
        while len(places):
            depth += 1
            left, digits = np.modf(left * 2.0**SLICE_BITS)
            part = sparse.csr_array((digits, np.divmod(places, rest.shape[1])), rest.shape)
            checksums = probe @ part.astype(np.int64)
            stored = part.toarray().astype(storage) if len(places) > rest.size // 16 else part
            self.tiles.append(_Tile(rows, columns, depth, stored, probe, checksums))
            places, left = places[left != 0], left[left != 0]

    def apply(self, x: np.ndarray) -> np.ndarray:
        """Balls that hold W·v for each row v of the balls x."""
        limbs = ctx.prec // LIMB_BITS + 1
        batch = max(1, BATCH_ENTRIES // (limbs * max(self.inputs, self.outputs)))
        return np.concatenate([self._apply(x[i : i + batch], limbs) for i in range(0, len(x), batch)])

    def _apply(self, x: np.ndarray, limbs: int) -> np.ndarray:
        grid = magnitude(x) - (limbs * LIMB_BITS - 1)
        products = self._integer_product(floor_integers(x, grid), len(x), limbs)
        scale = power(grid + self.top - SLICE_BITS * (self.depth + 1))
        cut = arb(self.inputs).sqrt() * power(grid)
        errors = [arb(0, (length(objects(map(arb.rad, row), row.shape)) + cut).upper()) for row in x]
        spread = arb_mat(len(x), 1, errors) * self.row_norms
        return as_array(arb_mat(len(x), self.outputs, products) * scale + spread)

    def _integer_product(self, integers: list[int], count: int, limbs: int) -> list[int]:
        """The products of `count` integer vectors with the weights, scaled to integers."""
        packed = b"".join([n.to_bytes(2 * limbs, "little", signed=True) for n in integers])
        digits = np.frombuffer(packed, "<u2").reshape(count, self.inputs, limbs).astype(np.int64)
        digits[..., -1] -= digits[..., -1] >> LIMB_BITS - 1 << LIMB_BITS  # the top limb has the sign
        columns = digits.transpose(1, 2, 0).reshape(self.inputs, limbs * count)

        places = limbs + (SLICE_BITS * (self.depth + 1) + self.inputs.bit_length()) // LIMB_BITS + 2
        total = np.zeros((self.outputs, places, count), np.int64)
        for tile in self.tiles:
            product = tile.times(columns).reshape(-1, limbs, count)
            place, shift = divmod(SLICE_BITS * (self.depth - tile.depth), LIMB_BITS)
            # Each tile adds less than 2^52 to an entry, and an entry meets fewer than 2^11 tiles.
            total[tile.rows, place + 1 : place + 1 + limbs] += product >> LIMB_BITS - shift
            product &= (1 << LIMB_BITS - shift) - 1
            total[tile.rows, place : place + limbs] += product << shift
        total = np.ascontiguousarray(total.transpose(1, 2, 0))
        for place in range(places - 1):
            total[place + 1] += total[place] >> LIMB_BITS
        words = np.ascontiguousarray(total.astype("<u2").reshape(places, -1).T)
        entries = words.view(f"V{2 * places}").ravel().tolist()
        return [int.from_bytes(entry, "little", signed=True) for entry in entries]
