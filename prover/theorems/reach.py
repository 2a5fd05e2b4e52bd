"""The endpoint field from lower bounds on transitions (Lemma F3), in integers."""

import numpy as np

BITS = 128  # every probability is an integer over 2^BITS
ONE = 1 << BITS
SLACK_BITS = 40


def lowered(floors: np.ndarray) -> np.ndarray:
    """For each float p in [0, 1], an integer n with n = 0 or n ≤ (1 − 2^-SLACK_BITS) p ONE − 1."""

    def lower(scaled: float) -> int:
        n = int(scaled)
        n = max(0, n - (n >> SLACK_BITS) - 2)
        dropped = max(0, n.bit_length() - SLACK_BITS - 1)  # trailing zeros cost no space in the archive
        return n >> dropped << dropped

    return np.frompyfunc(lower, 1, 1)(np.ldexp(floors, BITS))


def field(floors: np.ndarray, misses: np.ndarray, steps: int) -> tuple[np.ndarray, np.ndarray]:
    """Lower and upper bounds on the probability of a goal within 1, …, `steps` steps of each state.

    Row i of `floors` bounds the transitions from state i to the goals and then to the states.
    """
    goals = floors.shape[1] - len(floors)
    hits, moves = floors[:, :goals].sum(axis=1), floors[:, goals:]
    arrived, avoided = [hits], [misses]
    for _ in range(steps - 1):
        arrived.append(hits + (moves @ arrived[-1] >> BITS))
        avoided.append(moves @ avoided[-1] >> BITS)
    return np.array(arrived), ONE - np.array(avoided)


def tree_field(
    parents: list[int], entries: np.ndarray, hits: np.ndarray, misses: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The same bounds at each node of a tree, for the steps that remain there (Lemma D2)."""
    arrived, avoided = hits.copy(), misses.copy()
    for node in range(len(parents) - 1, 0, -1):
        arrived[parents[node]] += entries[node] * arrived[node] >> BITS
        avoided[parents[node]] += entries[node] * avoided[node] >> BITS
    return arrived, ONE - avoided
