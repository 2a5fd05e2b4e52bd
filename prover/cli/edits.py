"""`edit` and `steer`: the commands that build a change to a model."""

import dataclasses
from pathlib import Path
from typing import Any

import click

import prover
from prover.cli.options import (
    FILE,
    FOLDER,
    OUTPUT,
    finish,
    guard,
    json_option,
    problem_options,
    scheduler_option,
    start_option,
    together,
)
from witnesses.statements.display import printable


@click.group()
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
        finish(dataclasses.asdict(built))
    finish(
        f"Each adapter has {built.parameters} parameters, in {built.modules} projections of layers "
        f"{built.first_layer} to {built.last_layer}.\n"
        f"Numerical: the two directions hold {built.share:.1%} of the loop's contrast with the prefix.\n"
        f"Wrote {printable(str(built.edit))} and {printable(str(built.control))}"
    )


@edit.command()
@_loop_options
@click.option("--edits", "folder", type=FOLDER, required=True, help="The folder that `edit build` wrote.")
@start_option
@click.option("--steps", type=int, help="How many tokens of greedy decoding to prove.  [default: 32]")
@click.option("--context", type=int, help="In it, read only the prefix and so many of the last tokens.")
@scheduler_option
def compare(as_json: bool, folder: Path, **options: Any) -> None:
    """Prove the loop, a start's fate and the greedy text for the base model, the edit and the control."""
    comparison = prover.compare_edit(folder=folder, progress=True, **options)
    note = f"The theorems are about the exact real-number maps.\nArchives: {printable(str(folder))}"
    finish(comparison.json() if as_json else f"{comparison.words()}\n{note}", comparison.proved)


@click.command()
@click.option("--model", required=True, help="A hub name or a folder.")
@click.option("--revision", help="A branch, tag or commit of the hub model.")
@click.option("--adapter", help="A PEFT LoRA: a hub name or a folder.")
@click.option("--positive", required=True, type=FILE, help="Sentences to steer towards, one a line.")
@click.option("--negative", required=True, type=FILE, help="Sentences to steer away from, one a line.")
@click.option("--layer", required=True, type=int, help="Take the residual after this layer, counted from 0.")
@click.option("-o", "--output", required=True, type=OUTPUT, help="The .npy file to write.")
@json_option
def steer(positive: Path, negative: Path, layer: int, output: Path, as_json: bool, **source: Any) -> None:
    """Build a steering vector from two files of sentences."""
    from prover.files import outputs
    from prover.files.reading import read_sentences
    from prover.runtime.workers import Workers
    from prover.steer import steer

    towards, away = read_sentences(positive), read_sentences(negative)
    guard(*outputs.source_files(source["model"], source["adapter"])).file(output, outputs.VECTOR)
    with Workers(progress=True).bar("Running the sentences", len(towards) + len(away)) as advance:
        result = steer(positive=towards, negative=away, layer=layer, progress=advance, **source)
    result.save(output)
    if as_json:
        report = {"vector": str(output), "layer": layer, "positive": len(towards), "negative": len(away)}
        finish(report | {"raw_length": result.raw_length, "scale": result.scale})
    click.echo(f"{len(towards)} positive and {len(away)} negative sentences, after layer {layer}")
    click.echo(f"Raw length {result.raw_length:.6g}, rescaled to {result.scale:.6g}")
    finish(f"Wrote {printable(str(output))}")
