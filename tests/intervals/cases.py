"""Tiny problems with a window, a flip or a fold, and the logistic family."""

from functools import partial

import prover
from prover.search.family import problem_at
from tests import cases

LOG_T = "log10_temperature"
# name: (architecture, variants, seed, parameter, a value near the event, the event in floats)
EVENTS = {
    "flip": ("gpt2", (), 3, LOG_T, -0.43, -0.43922),
    "steered flip": ("llama", ("steering",), 17, "alpha", 0.15, 0.16062),
    "fold": ("gpt2", (), 2, LOG_T, -0.2, -0.18549),
    "steered fold": ("qwen2", ("steering",), 2, "alpha", 0.17, 0.17627),
    "memory fold": ("gpt2", (), 2, "memory", 0.01, 0.009047),
    "blend flip": ("gpt2", ("blend",), 3, "blend", 0.01, 0.010649),
}
TEMPERATURES = {"memory fold": 0.6557, "blend flip": 0.3686}
INTERVALS = {
    LOG_T: (-0.525, -0.52),
    "temperature": (0.299, 0.302),
    "alpha": (0.098, 0.102),
    "alpha2": (-0.051, -0.049),
    "memory": (0, 0.002),
    "blend": (0.299, 0.301),
}

# The theorems about a branch through the event.
flip, fold = partial(prover.certify_flip, generic=False), partial(prover.certify_fold, generic=False)


def logistic(value):
    return prover.FormulaFamily(lambda r, x: [r * x * (1 - x)], [0.3], "logistic", value)


def henon(a, b):
    return prover.FormulaFamily(
        lambda a, b, x, y: [1 - a * x * x + y, b * x], [0.1, 0.1], "henon", {"a": a, "b": b}
    )


def window(folder, name, vary=LOG_T):
    """For a name of `cases.ARCHITECTURES` or `cases.VARIANTS`. Only "steering" has alpha and alpha2."""
    low, high = INTERVALS[vary]
    return prover.certify_window(cases.cycling(folder, name), vary, low=low, high=high)


def near_event(folder, name):
    """The problem, and the parameter to vary."""
    architecture, variants, seed, vary, value, _ = EVENTS[name]
    problem = cases.problem(folder, architecture, variants, seed, TEMPERATURES.get(name, 0.4))
    return problem_at(problem, {vary: value}), vary


def event(folder, name, generic=False):
    certify = prover.certify_flip if name.endswith("flip") else prover.certify_fold
    return certify(*near_event(folder, name), generic=generic)
