"""Stacks of ellipsoids of a low rank, in floats. They guide the choice of cells, and prove nothing."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

RANK = 20
FLATTEST = 2.0**-8  # of a floor, over the longest axis
LEAST_SHARE = 2.0**-10


def spanned(columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """An orthonormal basis of a space that holds the columns, and their coordinates in it."""
    _, dimension, count = columns.shape
    return np.linalg.qr(columns) if count < dimension else (np.eye(dimension)[None], columns)


@dataclass(frozen=True)
class Ovals:
    """Ellipsoid i has the matrix axes[i] · axes[i]ᵀ + floors[i]² · I."""

    axes: np.ndarray
    floors: np.ndarray

    @staticmethod
    def balls(dimension: int, radii: np.ndarray, rank: int = 0) -> "Ovals":
        return Ovals(np.zeros((len(radii), dimension, rank)), radii)

    @staticmethod
    def segments(vectors: np.ndarray) -> "Ovals":
        return Ovals(vectors[..., None], np.zeros(len(vectors)))

    @staticmethod
    def _above(basis: np.ndarray, gram: np.ndarray, floors: np.ndarray) -> "Ovals":
        """Of at most the RANK. They hold the matrices `gram` on the basis, and the floors beside it."""
        squares, vectors = (x[..., ::-1] for x in np.linalg.eigh(gram))
        least = np.maximum(floors**2, squares[:, 0] * FLATTEST**2)
        least = np.maximum(least, squares[:, RANK:].max(axis=1, initial=0))
        axes = (
            basis @ vectors[..., :RANK] * np.sqrt(np.maximum(squares[:, :RANK] - least[:, None], 0))[:, None]
        )
        missing = min(RANK, axes.shape[1]) - axes.shape[2]
        return Ovals(np.pad(axes, ((0, 0), (0, 0), (0, missing))) if missing else axes, np.sqrt(least))

    def cut(self) -> "Ovals":
        """Larger ones with the usual number of axes."""
        basis, coordinates = spanned(self.axes)
        return Ovals._above(basis, Ovals(coordinates, self.floors).grams, self.floors)

    def __getitem__(self, index: np.ndarray | list[int]) -> "Ovals":
        return Ovals(self.axes[index], self.floors[index])

    def __setitem__(self, index: np.ndarray, other: "Ovals") -> None:
        self.axes[index], self.floors[index] = other.axes, other.floors

    def __mul__(self, factors: np.ndarray | float) -> "Ovals":
        return Ovals(self.axes * np.reshape(factors, (-1, 1, 1)), self.floors * factors)

    def beside(self, columns: np.ndarray) -> "Ovals":
        """With more axes."""
        return Ovals(np.concatenate([self.axes, columns], axis=2), self.floors)

    @property
    def grams(self) -> np.ndarray:
        return self.axes @ self.axes.swapaxes(1, 2) + self.floors[:, None, None] ** 2 * np.eye(
            self.axes.shape[1]
        )

    @property
    def sizes(self) -> np.ndarray:
        """The roots of the traces."""
        return np.sqrt((self.axes**2).sum(axis=(1, 2)) + self.axes.shape[1] * self.floors**2)

    def supports(self, normals: np.ndarray) -> np.ndarray:
        """The largest product of each one's points with its row of `normals`."""
        along = np.einsum("nd,ndr->nr", normals, self.axes)
        return np.sqrt((along**2).sum(axis=1) + (normals**2).sum(axis=1) * self.floors**2)

    @staticmethod
    def sum(parts: Sequence["Ovals"], least: float = LEAST_SHARE) -> tuple["Ovals", np.ndarray]:
        """Lemma 3a with the least trace: the sums, and the shares of the parts in each."""
        sizes = np.array([part.sizes for part in parts])
        shares = np.maximum(sizes / sizes.sum(axis=0), least)
        shares = shares / shares.sum(axis=0)
        scaled = [part * share**-0.5 for part, share in zip(parts, shares, strict=True)]
        floors = np.sqrt(np.sum([part.floors**2 for part in scaled], axis=0))
        return Ovals(np.concatenate([part.axes for part in scaled], axis=2), floors), shares.T

    def _against(self, other: "Ovals") -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """A basis for both, the factors of these matrices on it, and the others' matrices over those."""
        basis, coordinates = spanned(self.beside(other.axes).axes)
        own, others = np.split(coordinates, [self.axes.shape[2]], axis=2)
        factor = np.linalg.cholesky(Ovals(own, self.floors).grams)
        inverse = np.linalg.inv(factor)
        return basis, factor, inverse @ Ovals(others, other.floors).grams @ inverse.swapaxes(1, 2)

    def gauges(self, other: "Ovals") -> np.ndarray:
        """The least factors by which these must grow to hold the others."""
        basis, _, relative = self._against(other)
        beside = other.floors / self.floors * (basis.shape[2] < basis.shape[1])
        return np.maximum(np.sqrt(np.linalg.eigvalsh(relative)[:, -1]), beside)

    def holding(self, other: "Ovals") -> "Ovals":
        """Small ones that hold both."""
        basis, factor, relative = self._against(other)
        squares, vectors = np.linalg.eigh(relative)
        axes = factor @ vectors * np.sqrt(np.maximum(squares, 1))[:, None]
        return Ovals._above(basis, axes @ axes.swapaxes(1, 2), np.maximum(self.floors, other.floors))
