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
BATCH_LIMBS = 512  # enough for BLAS; more would leave the processor's cache


@dataclass(frozen=True)
class _Tile:
    """Integers below 2^SLICE_BITS: a part of the slice `depth` places below the top one."""

    rows: slice | np.ndarray
    columns: slice
    depth: int
    integers: np.ndarray | sparse.csr_array
    probe: np.ndarray
    checksums: np.ndarray

    def times(self, limbs: np.ndarray) -> np.ndarray:
        """limbs · integersᵀ, checked modulo 2^64 against a random combination of the rows."""
        limbs = limbs[:, self.columns]
        product = (limbs.astype(float) @ self.integers.astype(float).T).astype(np.int64)
        require(
            np.array_equal(product @ self.probe, limbs @ self.checksums),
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
        depth = max((tile.depth for tile in self.tiles), default=0)
        self.below = -(-SLICE_BITS * depth // LIMB_BITS)  # limbs that the lower slices add to a product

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
            if len(places) > rest.size // 16:
                tile = _Tile(rows, columns, depth, part.toarray().astype(storage), probe, checksums)
            else:
                used = np.flatnonzero(np.diff(part.indptr))
                tile = _Tile(rows.start + used, columns, depth, part[used], probe[used], checksums)
            self.tiles.append(tile)
            places, left = places[left != 0], left[left != 0]

    def apply(self, x: np.ndarray) -> np.ndarray:
        """Balls that hold W·v for each row v of the balls x."""
        limbs = ctx.prec // LIMB_BITS + 1
        batch = max(1, min(BATCH_LIMBS, BATCH_ENTRIES // max(self.inputs, self.outputs)) // limbs)
        return np.concatenate([self._apply(x[i : i + batch], limbs) for i in range(0, len(x), batch)])

    def _apply(self, x: np.ndarray, limbs: int) -> np.ndarray:
        grid = magnitude(x) - (limbs * LIMB_BITS - 1)
        products = self._integer_product(floor_integers(x, grid), len(x), limbs)
        scale = power(grid + self.top - SLICE_BITS - LIMB_BITS * self.below)
        cut = arb(self.inputs).sqrt() * power(grid)
        errors = [arb(0, (length(objects(map(arb.rad, row), row.shape)) + cut).upper()) for row in x]
        spread = arb_mat(len(x), 1, errors) * self.row_norms
        return as_array(arb_mat(len(x), self.outputs, products) * scale + spread)

    def _integer_product(self, integers: list[int], count: int, limbs: int) -> list[int]:
        """The products of `count` integer vectors with the weights, scaled to integers."""
        packed = b"".join([n.to_bytes(2 * limbs, "little", signed=True) for n in integers])
        unsigned = np.frombuffer(packed, "<u2").reshape(-1, limbs).T
        digits = unsigned.astype(np.int64, order="C")
        digits[-1] = unsigned[-1].view("<i2")  # the top limb has the sign
        digits = digits.reshape(limbs * count, self.inputs)

        # The top slice adds less than 2^62 to an entry, and all the others together less than 2^61.
        places = self.below + limbs + (SLICE_BITS + self.inputs.bit_length()) // LIMB_BITS + 2
        total = np.zeros((places, count, self.outputs), np.int64)
        for tile in self.tiles:
            product = tile.times(digits).reshape(limbs, count, -1)
            place, shift = divmod(LIMB_BITS * self.below - SLICE_BITS * tile.depth, LIMB_BITS)
            if tile.depth:
                total[place + 1 : place + 1 + limbs, :, tile.rows] += product >> LIMB_BITS - shift
                product = (product & (1 << LIMB_BITS - shift) - 1) << shift
            total[place : place + limbs, :, tile.rows] += product
        for place in range(places - 1):
            total[place + 1] += total[place] >> LIMB_BITS
        words = np.ascontiguousarray(total.astype("<u2").reshape(places, -1).T)
        entries = words.view(f"V{2 * places}").ravel().tolist()
        return [int.from_bytes(entry, "little", signed=True) for entry in entries]
