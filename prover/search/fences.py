"""Telling cells apart, in floats: their symbols, and hyperplanes between those that lie close."""

import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from prover.search.cells import Cells, Links, Sites, dots
from prover.search.graphs import adjacency
from prover.search.ovals import Ovals, spanned

CLEARANCE = 1 + 2.0**-8
BATCH = 2**22  # floats in the axes of the pairs that are handled at once


def _close_pairs(sites: Sites, cells: Cells, index: np.ndarray) -> np.ndarray:
    """The pairs of these cells whose balls about their centers are not well apart."""
    thickness = np.sqrt((cells.across.axes[index] ** 2).sum(axis=(1, 2)) + cells.across.floors[index] ** 2)
    reaches = (np.abs(cells.spans[index]).max(axis=1) + thickness) * CLEARANCE
    centers = sites.centers[index]
    pairs = KDTree(centers).query_pairs(2 * reaches.max(), output_type="ndarray")
    apart = np.linalg.norm(centers[pairs[:, 0]] - centers[pairs[:, 1]], axis=1)
    return index[np.unique(pairs[apart <= reaches[pairs].sum(axis=1)], axis=0)]


def _fences(sites: Sites, cells: Cells, pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    middles = sites.centers[pairs] + sites.exits[pairs] * cells.spans[pairs].mean(axis=2, keepdims=True)
    lengths = [Ovals.segments(sites.exits[i] * np.ptp(cells.spans[i], axis=1)[:, None] / 2) for i in pairs.T]
    parts = [Ovals.segments(middles[:, 1] - middles[:, 0]), *lengths, *(cells.across[i] for i in pairs.T)]
    basis, coordinates = spanned(np.concatenate([part.axes for part in parts], axis=2))
    way, *blocks = np.split(coordinates, np.cumsum([part.axes.shape[2] for part in parts[:-1]]), axis=2)
    parts = [Ovals(block, part.floors) for block, part in zip(blocks, parts[1:], strict=True)]
    normals = way[..., 0] + 1e-100
    for _ in range(8):  # the normal of the ellipsoid that touches the sum of the parts at the last normal
        supports = np.array([part.supports(normals) for part in parts])
        weights = 1 / np.maximum(supports / supports.sum(axis=0), 2.0**-12)
        gram = sum((part * weight**0.5).grams for part, weight in zip(parts, weights, strict=True))
        normals = np.linalg.solve(gram, way)[..., 0] + 1e-100
        normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    clear = dots(normals, way[..., 0]) > CLEARANCE * sum(part.supports(normals) for part in parts)
    return (basis @ normals[..., None])[..., 0], clear


class Coding:
    """Symbols for the cells that have links. Two cells have the same if they meet, or are joined by such.

    `normals` are unit vectors that point from the first cell of each of the `pairs` to the second.
    """

    def __init__(self, sites: Sites, cells: Cells, links: Links) -> None:
        self.cells, self.links, dimension = cells, links, sites.centers.shape[1]
        pairs = _close_pairs(sites, cells, np.union1d(links.sources, links.targets))
        normals, clear = np.zeros((len(pairs), dimension)), np.zeros(len(pairs), bool)
        size = max(1, BATCH // (2 * cells.across.axes[0].size))
        for part in (slice(i, i + size) for i in range(0, len(pairs), size)):
            normals[part], clear[part] = _fences(sites, cells, pairs[part])
        self.symbols = connected_components(adjacency(len(sites.sizes), pairs[~clear]), directed=False)[1]
        different = self.symbols[pairs[:, 0]] != self.symbols[pairs[:, 1]]
        self.pairs, self.normals = pairs[different], normals[different]

    def ambiguous(self) -> set[int]:
        """The new paths by which some cell leads to one symbol twice."""
        links, blamed = self.links, np.full(len(self.symbols), -1)
        np.maximum.at(blamed, self.symbols, self.cells.blamed)
        choices = links.sources * len(self.symbols) + self.symbols[links.targets]
        values, counts = np.unique(choices, return_counts=True)
        newest = (
            (links.paths[choices == value].max(), value % len(self.symbols)) for value in values[counts > 1]
        )
        return {int(path if path >= 0 else blamed[symbol]) for path, symbol in newest}
