"""`certify orbit`, `certify fate` and `certify chaos`."""

from typing import Any

import click

import prover
from prover.cli.groups import certify
from prover.cli.options import FILE, proof_options, start_option, together

_tolerance_options = together(
    click.option(
        "--tolerance/--no-tolerance",
        default=True,
        help="Also prove which errors the tokens survive.  [default: yes]",
    ),
    click.option(
        "--state-tolerance", type=float, help="Seek the largest logit error for about this state error."
    ),
)


@certify.command()
@proof_options
@_tolerance_options
@click.option("--period", type=int, help="The primitive period to prove.")
@click.option("--centers", type=FILE, multiple=True, help="Rough states, one row a phase. May repeat.")
def orbit(**options: Any) -> Any:
    """Prove a periodic orbit, its stability and its tokens."""
    return prover.certify_orbit(progress=True, **options)


@certify.command()
@proof_options
@_tolerance_options
@start_option
def fate(**options: Any) -> Any:
    """Prove where a start ends up, and every token on the way."""
    return prover.certify_fate(progress=True, **options)


@certify.command()
@proof_options
@click.option("--period", type=int, help="The period of the saddle to look for.")
@click.option("--centers", type=FILE, help="Rough states of a saddle orbit, one row a phase.")
def chaos(**options: Any) -> Any:
    """Prove a horseshoe and a lower bound on the entropy."""
    return prover.certify_chaos(progress=True, **options)
