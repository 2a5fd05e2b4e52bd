"""`replay`."""

import json
from typing import Any

import click

import prover
from prover.cli.groups import main
from prover.cli.options import FILE, json_option


@main.command()
@click.argument("archive", type=FILE)
@click.option(
    "--dtype",
    type=click.Choice(["float32", "bfloat16", "float16", "float64"]),
    default="float32",
    show_default=True,
)
@click.option("--device", default="cpu", show_default=True, help="A device of torch, such as cuda.")
@click.option("--steps", type=int, help="How many tokens to write.  [default: 64 beyond any transient]")
@click.option("--orbit", default=1, show_default=True, help="Which orbit of the archive.")
@click.option("--model", help="The checkpoint's folder or hub name, if not the archive's own.")
@click.option("--adapter", help="The adapter's folder or hub name, if not the archive's own.")
@json_option
def replay(as_json: bool, **options: Any) -> None:
    """Run an archive's map in transformers, and measure its errors. Numerical.

    Exit status: 0 if the run writes the archive's tokens, and 1 if not.
    """
    result = prover.replay_archive(progress=True, **options)
    click.echo(json.dumps(result.json()) if as_json else result.words())
    click.get_current_context().exit(0 if result.tokens_agree else 1)
