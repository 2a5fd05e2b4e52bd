"""What the provers of forecasts share."""

from prover.errors import BadInput
from prover.model.problem import Problem


def refuse_soft_options(problem: Problem, forecast: str) -> None:
    """Forecasts are about real tokens, so the variants that act on a soft state have no meaning."""
    for key, given in ("memory", problem.memory != 0), ("window", problem.window != 1):
        if given:
            raise BadInput(f"`{key}` acts on a soft state, and {forecast} has none; remove it")
