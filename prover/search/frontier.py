"""Which states of a Markov chain to expand next, and its likeliest paths to a goal."""

import numpy as np
from scipy import sparse


def open_mass(
    rows: sparse.csr_array, states: list[int], goals: list[int], steps: int
) -> tuple[np.ndarray, np.ndarray]:
    """The mass that first meets each unexpanded state with a step to spare, and that which stays
    among the expanded `states` for `steps` − 1 steps. Row i of `rows` leaves states[i]."""
    mass, met = np.eye(1, len(states))[0], np.zeros(rows.shape[1])
    for _ in range(steps - 1):
        flow = mass @ rows
        flow[goals] = 0
        mass = flow[states]
        flow[states] = 0
        met += flow
    return met, mass


def likeliest_states(met: np.ndarray, most: int) -> list[int]:
    """The states with the most open mass. Those far behind the first wait for a later batch."""
    order = np.argsort(-met, kind="stable")[:most]
    return order[met[order] > met[order[0]] / 32].tolist()


def likeliest_paths(floors: np.ndarray, steps: int, count: int) -> list[list[int]]:
    """The `count` heaviest paths from state 0 to a goal, as columns of `floors`: goals, then states.

    A beam of that width finds them all, because it ranks each beginning by its best completion.
    """
    goals = floors.shape[1] - len(floors)
    with np.errstate(divide="ignore"):
        logs = np.log(floors)
    best = [np.concatenate([np.zeros(goals), np.full(len(floors), -np.inf)])]
    for _ in range(steps - 1):
        best.append(np.concatenate([np.zeros(goals), (logs + best[-1]).max(axis=1)]))

    beam: list[tuple[float, list[int]]] = [(0.0, [goals])]
    for completion in reversed(best):
        ranked = []
        for weight, path in beam:
            if path[-1] < goals:
                ranked.append((weight, weight, path))
                continue
            extended = weight + logs[path[-1] - goals]
            for column in np.argsort(-(extended + completion), kind="stable")[:count].tolist():
                ranked.append((extended[column] + completion[column], extended[column], [*path, column]))
        ranked.sort(key=lambda entry: -entry[0])
        beam = [(weight, path) for rank, weight, path in ranked[:count] if rank > -np.inf]
    return [path[1:] for _, path in beam]
