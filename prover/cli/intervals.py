"""`certify window`, `certify flip` and `certify fold`."""

from typing import Any

import click

import prover
from prover.cli.groups import certify
from prover.cli.options import FILE, proof_options, together

_branch_options = together(
    proof_options,
    click.option("--vary", metavar="NAME", required=True, help="log10_temperature, alpha, alpha2, ..."),
    click.option("--period", type=int, help="The primitive period of the orbit."),
    click.option("--centers", type=FILE, help="Rough states of the orbit, one row a phase."),
)


@certify.command()
@_branch_options
@click.option("--from", "low", type=float, help="One end of the interval.")
@click.option(
    "--to", "high", type=float, help="The other end. Without both, one piece about the problem's value."
)
def window(**options: Any) -> Any:
    """Prove an attracting orbit at every value of an interval."""
    return prover.certify_window(progress=True, **options)


@certify.command()
@_branch_options
def flip(**options: Any) -> Any:
    """Enclose the nearest value at which a multiplier passes -1."""
    return prover.certify_flip(progress=True, **options)


@certify.command()
@_branch_options
def fold(**options: Any) -> Any:
    """Enclose the nearest value at which two orbits meet."""
    return prover.certify_fold(progress=True, **options)
