"""`orbitproof steer`."""

import json
from pathlib import Path
from typing import Any

import click

from prover.cli.groups import main
from prover.cli.options import FILE, OUTPUT, guard, json_option
from witnesses.statements.display import printable


@main.command()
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
    from prover.files.sentences import read_sentences
    from prover.runtime.workers import Workers
    from prover.steer import steer

    towards, away = read_sentences(positive), read_sentences(negative)
    guard(*outputs.source_files(source["model"], source["adapter"])).file(output, outputs.VECTOR)
    with Workers(progress=True).bar("Running the sentences", len(towards) + len(away)) as advance:
        result = steer(positive=towards, negative=away, layer=layer, progress=advance, **source)
    result.save(output)
    if as_json:
        report = {"vector": str(output), "layer": layer, "positive": len(towards), "negative": len(away)}
        click.echo(json.dumps(report | {"raw_length": result.raw_length, "scale": result.scale}))
    else:
        click.echo(f"{len(towards)} positive and {len(away)} negative sentences, after layer {layer}")
        click.echo(f"Raw length {result.raw_length:.6g}, rescaled to {result.scale:.6g}")
        click.echo(f"Wrote {printable(str(output))}")
