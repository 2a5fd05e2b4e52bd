"""`edit build` and `edit compare`."""

import dataclasses
import json
from pathlib import Path
from typing import Any

import click

import prover
from prover.cli.groups import main
from prover.cli.options import (
    FILE,
    FOLDER,
    json_option,
    problem_options,
    scheduler_option,
    start_option,
    together,
)
from witnesses.statements.display import printable


@main.group()
def edit() -> None:
    """Build an adapter that is meant to damp a loop, and prove what it does."""


_loop_options = together(
    problem_options,
    click.option("--loop", type=FILE, required=True, help="An archive with an orbit of the problem."),
    click.option("--orbit", default=1, show_default=True, help="Which orbit of that archive."),
    json_option,
)


@edit.command()
@_loop_options
@click.option("-o", "--output", "folder", type=FOLDER, required=True, help="Where edit/ and control/ go.")
@click.option("--strength", default=0.1, show_default=True, help="The share of the directions to subtract.")
@click.option("--first-layer", type=int, help="The first layer to edit, from 0.  [default: a third in]")
@click.option("--seed", default=0, show_default=True, help="Chooses the control's directions.")
def build(as_json: bool, **options: Any) -> None:
    """Write a rank-2 subtractive adapter and its control, as PEFT folders."""
    built = prover.build_edit(**options)
    if as_json:
        click.echo(json.dumps(dataclasses.asdict(built), default=str))
    else:
        click.echo(
            f"Each adapter has {built.parameters} parameters, in {built.modules} projections of layers "
            f"{built.first_layer} to {built.last_layer}.\n"
            f"Numerical: the two directions hold {built.share:.1%} of the loop's contrast with the prefix.\n"
            f"Wrote {printable(str(built.edit))} and {printable(str(built.control))}"
        )


@edit.command()
@_loop_options
@click.option("--edits", "folder", type=FOLDER, required=True, help="The folder that `edit build` wrote.")
@start_option
@scheduler_option
def compare(as_json: bool, folder: Path, **options: Any) -> None:
    """Prove the loop and a start's fate for the base model, the edit and the control."""
    comparison = prover.compare_edit(folder=folder, progress=True, **options)
    if as_json:
        click.echo(json.dumps(comparison.json()))
    else:
        click.echo(f"{comparison.words()}\nThe theorems are about the exact real-number maps.")
        click.echo(f"Archives: {printable(str(folder))}")
    click.get_current_context().exit(0 if comparison.proved else 1)
