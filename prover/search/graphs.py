"""The growth of a graph's paths and of the words that they spell, in floats."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components, shortest_path
from scipy.sparse.linalg import spsolve

Pairs = Sequence[tuple[int, int]] | np.ndarray

MOST_GROUPS, MOST_MEMBERS = 4096, 2**18  # of cells that have written the same tokens, and of all groups


def adjacency(count: int, pairs: Pairs) -> sparse.csr_array:
    ends = np.array(pairs, np.int32).reshape(-1, 2).T
    return sparse.csr_array((np.ones(len(pairs)), tuple(ends)), shape=(count, count))


def perron(matrix: sparse.sparray) -> tuple[float, np.ndarray]:
    """About the spectral radius of a strongly connected graph, from below, and its positive eigenvector.

    This is inverse iteration, shifted by the bound from above that each vector gives.
    """
    vector, identity = np.ones(matrix.shape[0]), sparse.eye_array(matrix.shape[0])
    for _ in range(256):
        if np.ptp(ratios := matrix @ vector / vector) < 2.0**-24:
            break
        vector = np.abs(spsolve((ratios.max() * (1 + 2.0**-30) * identity - matrix).tocsc(), vector))
        vector = np.maximum(vector / vector.max(), 2.0**-900)
    return float((matrix @ vector / vector).min()), vector


def shortest_loop(matrix: sparse.csr_array, first: Pairs) -> list[int]:
    """The shortest closed path that begins with one of these edges."""
    sources, targets = np.array(first).T
    lengths, before = shortest_path(matrix, unweighted=True, indices=targets, return_predecessors=True)
    best = int(lengths[np.arange(len(sources)), sources].argmin())
    path = [int(sources[best])]
    while path[-1] != targets[best]:
        path.append(int(before[best, path[-1]]))
    return path[:1] + path[:0:-1]


class Words(NamedTuple):
    """A strongly connected graph of groups of nodes. The successors of a group have different labels."""

    groups: list[list[int]]
    successors: list[list[int]]
    weights: np.ndarray
    radius: float


def words(labels: Sequence[int | None], pairs: Pairs) -> Words | None:
    """The subset construction, as far as its limits allow, and of that the part that grows fastest."""
    following = defaultdict(list)
    for source, target in pairs:
        following[source].append(target)
    groups: list[tuple[int, ...]] = [tuple(range(len(labels)))]
    numbers, edges, members = {groups[0]: 0}, [], 0
    for number, group in enumerate(groups):
        by_label = defaultdict(set)
        for target in (target for node in group for target in following[node]):
            by_label[labels[target]].add(target)
        for after in (tuple(sorted(nodes)) for label, nodes in by_label.items() if label is not None):
            if after not in numbers and len(groups) < MOST_GROUPS and members + len(after) < MOST_MEMBERS:
                numbers[after], members = len(groups), members + len(after)
                groups.append(after)
            edges += [(number, numbers[after])] if after in numbers else []
    matrix = adjacency(len(groups), edges)
    count, parts = connected_components(matrix, connection="strong")
    best = None
    for index in (np.flatnonzero(parts == part) for part in range(count)):
        if (part := matrix[index][:, index]).nnz > len(index):  # more than one cycle
            radius, weights = perron(part)
            if best is None or radius > best.radius:
                successors = [row.tolist() for row in np.split(part.indices, part.indptr[1:-1])]
                best = Words([list(groups[i]) for i in index], successors, weights, radius)
    return best
