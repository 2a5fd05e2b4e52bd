"""Measures, in floats, how much the proved trajectory of a shadow or of a fate with legs expands errors.

It also says for how long a float64 run from the same start follows that trajectory.
"""

import itertools
from pathlib import Path

import click
import numpy as np

from prover import Problem, float_map, show
from prover.search.growth import Stretches, ahead
from prover.search.orbits import trajectory

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
NEAR = 0.01


@click.command(help=__doc__)
@click.argument("problem", type=FILE)
@click.argument("archive", type=FILE)
def main(problem: Path, archive: Path) -> None:
    if not (legs := getattr(show(archive).located().claim, "legs", None)):
        raise click.UsageError("the archive has no legs")
    step = float_map(Problem.load(problem)).step
    # Within one leg, float64 follows the exact trajectory closely from the leg's center.
    states = [x for leg in legs for x in trajectory(step, leg.center.floats(), leg.steps - 1)]
    stretches = Stretches(step, len(states[0]))
    for x in states:
        stretches.follow(x)
    apart = (np.linalg.norm(x - y) for x, y in zip(trajectory(step, states[0]), states, strict=False))
    together = sum(1 for _ in itertools.takewhile(lambda distance: distance < NEAR, apart))
    click.echo(f"{len(states)} steps expand errors by 2^{ahead(stretches).max():.1f}")
    click.echo(f"the proof begins with {legs[0].bits} bits")
    click.echo(f"float64 from the same start stays within {NEAR} for {together} states")


if __name__ == "__main__":
    main()
