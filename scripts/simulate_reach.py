"""Estimate the probability of `certify reach` by sampling in float64. Numerical, not a proof.

From the repository's root: python -m scripts.simulate_reach PROBLEM GOAL_ID STEPS RUNS
"""

import math
import sys

import numpy as np

from prover import Problem
from prover.model.setting import resolve
from prover.search.floats import FloatMap

BATCH = 128


def simulate(problem: Problem, goal: int, steps: int, runs: int, seed: int = 0) -> int:
    """How many of `runs` independent walks write the goal."""
    floats, random = FloatMap(resolve(problem)), np.random.default_rng(seed)
    walkers = np.zeros(floats.network.vocabulary, int)
    walkers[floats.subject.token_ids[-1]] = runs
    for _ in range(steps):
        occupied, arriving = np.flatnonzero(walkers), np.zeros_like(walkers)
        for states in (occupied[i : i + BATCH] for i in range(0, len(occupied), BATCH)):
            rows = floats.forward.probabilities(floats.logits(floats.forward.embed(states)))
            arriving += random.multinomial(walkers[states], rows).sum(axis=0)
        arriving[goal] = 0
        walkers = arriving
    return runs - int(walkers.sum())


if __name__ == "__main__":
    goal, steps, runs = map(int, sys.argv[2:])
    share = simulate(Problem.load(sys.argv[1]), goal, steps, runs) / runs
    print(f"{share:.5f}, with a standard error of {math.sqrt(share * (1 - share) / runs):.5f}")
