"""Times a shadow or a fate through a chaotic transient, and its audit, as ratios to J from the same run.

It also measures, in floats, how much the proved trajectory expands errors, and where a float64 run leaves it.
"""

import itertools
from pathlib import Path
from typing import Any

import click
import numpy as np

from prover import Problem, show
from prover.search.growth import Stretches, ahead
from prover.search.orbits import trajectory
from scripts.benchmark import time_proof
from scripts.measure import Table, scratch

PROBLEMS = Path(__file__).parents[1] / "problems"
CASES = {
    "shadow": (PROBLEMS / "smollm2/chaos.toml", "shadow --steps 100"),
    "fate": (PROBLEMS / "variants/transient.toml", "fate"),
}


def describe(table: Table, claim: Any) -> None:
    """Within a leg, float64 follows the exact trajectory closely from the leg's center."""
    step, legs = table.floats.step, claim.legs
    states = [x for leg in legs for x in trajectory(step, leg.center.floats(), leg.steps - 1)]
    stretches = Stretches(step, len(states[0]))
    for x in states:
        stretches.follow(x)
    apart = (np.linalg.norm(x - y) for x, y in zip(trajectory(step, states[0]), states, strict=False))
    together = sum(1 for _ in itertools.takewhile(lambda distance: distance < 0.01, apart))
    click.echo(
        f"  {len(states)} steps expand errors by 2^{ahead(stretches).max():.0f}, from {legs[0].bits} bits"
    )
    click.echo(f"  float64 from the first center stays within 0.01 for {together} steps")


@click.command(help=__doc__)
@click.argument("case", type=click.Choice(list(CASES)))
@click.option("--audit/--no-audit", default=True, help="Time the full audit.")
@click.option(
    "--keep", type=click.Path(file_okay=False, exists=True, path_type=Path), help="Keep the archive here."
)
def main(case: str, audit: bool, keep: Path | None) -> None:
    problem, command = CASES[case]
    with scratch() as folder:
        table = Table(Problem.load(problem))
        result = show(time_proof(table, problem, command, keep or folder, audit))
        click.echo(result.words())
        describe(table, result.located().claim)


if __name__ == "__main__":
    main()
