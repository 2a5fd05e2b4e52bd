"""`twins` and `loops`: numerical experiments on rounding and on greedy decoding."""

import functools
from typing import TYPE_CHECKING, Any

import click

import prover
from prover.cli.numerics import computed, device_option, plotted
from prover.cli.options import (
    DTYPE,
    OUTPUT,
    finish,
    given_problem,
    json_option,
    problem_options,
    start_option,
)

if TYPE_CHECKING:
    from prover.experiments.loops import GreedyLoop


@click.command()
@problem_options
@click.option("--displacement", type=float, help="The second run starts this far off.  [default: 1e-10]")
@click.option("--batch", type=int, help="Or it is computed in a batch of so many copies.")
@click.option("--other-dtype", type=DTYPE, help="Or it is computed in this dtype.")
@click.option("--dtype", type=DTYPE, help="Run in transformers in this dtype, not in orbitproof's float64.")
@click.option("--device", help="With --dtype, a device of torch, such as cuda.")
@click.option("--growing", is_flag=True, help="Soft Thinking: append each soft token to the context.")
@click.option("--top", type=int, help="With --growing, average so many tokens; 0 for all.  [default: 15]")
@click.option("--steps", default=128, show_default=True, help="How many tokens each run writes.")
@start_option
@click.option("--seed", default=0, show_default=True, help="Of the displacement's direction.")
@click.option("--plot", type=OUTPUT, help="Draw the distance against the forecast: .png, .svg or .pdf.")
@json_option
def twins(**options: Any) -> None:
    """See where two runs part that differ only in batch, dtype or a tiny displacement. Numerical."""
    plotted(prover.twin_runs, prover.plot_twins, **options)


def _proof(loop: "GreedyLoop") -> str | None:
    if loop.temperature is None:
        return None
    ids = loop.token_ids
    options = f"--temperature={loop.temperature} --near-tokens={','.join(map(str, ids))} -o loop-{ids[0]}.zip"
    return f"orbitproof certify orbit {given_problem()} {options}"


@click.command()
@functools.partial(problem_options, greedy=True)
@click.option("--sample", type=int, help="Start from so many random tokens, not from all.")
@click.option("--seed", default=0, show_default=True, help="Of the sample.")
@click.option(
    "--list", "listed", type=click.IntRange(0), default=10, show_default=True, help="Loops to print."
)
@click.option("--precision", type=click.Choice(["float32", "float64"]), default="float32", show_default=True)
@device_option
@json_option
def loops(listed: int, as_json: bool, **options: Any) -> None:
    """List the cycles of the zero-temperature map, with their shares and proof commands. Numerical."""
    result = computed(prover.greedy_loops, as_json, **options)
    if not as_json:
        finish(result.words(listed, _proof))
    report = result.json()
    for entry, loop in zip(report["loops"], result.loops, strict=True):
        entry["command"] = _proof(loop)
    finish(report)
