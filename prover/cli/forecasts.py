"""`certify tipping`, `certify reach` and `sample`."""

import dataclasses
import functools
import json
from pathlib import Path
from typing import Any

import click

import prover
from prover.cli.groups import certify, main
from prover.cli.options import FILE, OUTPUT, json_option, proof_options
from prover.runtime.errors import BadInput, NotProved


@certify.command()
@functools.partial(proof_options, greedy=True)
@click.option("--desirable", type=FILE, required=True, help="Phrases, one a line.")
@click.option("--undesirable", type=FILE, required=True, help="Phrases, one a line.")
@click.option("--conversation", type=FILE, help="A JSON list of messages that follow the prompt.")
@click.option("--plot", type=OUTPUT, help="Draw the forecast after each turn: .png, .svg or .pdf.")
@click.option("--write", default=24, show_default=True, help="Tokens of greedy decoding to show, unproved.")
def tipping(conversation: Path | None, **options: Any) -> Any:
    """Enclose the forecast of when the output tips. The temperature plays no part."""
    return prover.certify_tipping(conversation=conversation or (), progress=True, **options)


@certify.command()
@proof_options
@click.option("--goal", multiple=True, metavar="TOKEN", help="The text of one token. May repeat.")
@click.option("--goal-id", multiple=True, type=int, help="A token id. May repeat.")
@click.option("--steps", type=int, required=True, help="How many tokens may be sampled.")
@click.option("--width", default=0.01, show_default=True, help="The widest interval to accept.")
@click.option("--budget", default=1024, show_default=True, help="The most states to expand.")
def reach(goal: tuple[str, ...], goal_id: tuple[int, ...], **options: Any) -> Any:
    """Enclose the probability that sampling writes a goal token."""
    if not goal and not goal_id:
        raise BadInput("give a goal, with --goal or --goal-id")
    return prover.certify_reach(goals=[*goal, *goal_id], progress=True, **options)


@main.command()
@click.argument("archive", type=FILE)
@click.option("--count", default=5, show_default=True, help="How many paths to draw.")
@click.option("--seed", type=int, help="Makes the draw repeatable.")
@json_option
def sample(archive: Path, count: int, seed: int | None, as_json: bool) -> None:
    """Draw paths of the steered chain from an archive of `certify reach`. Each reaches a goal."""
    from witnesses.statements.reach import named

    try:
        samples = prover.sample_steered(prover.show(archive), count, seed)
    except NotProved as failure:
        report = {"verdict": "not proved", "reason": str(failure), "samples": []}
        click.echo(json.dumps(report) if as_json else f"not proved: {failure}")
        click.get_current_context().exit(1)
    if as_json:
        click.echo(json.dumps({"samples": list(map(dataclasses.asdict, samples))}))
    else:
        click.echo("\n".join(named(path.text, path.token_ids) for path in samples))
