"""The tables of `twins` and `loops` in docs/experiments.md, on SmolLM2-135M from an empty cache."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import click

from prover import Problem, greedy_loops, twin_runs
from scripts.measure import FRANCE, scratch

IN_FLOAT32 = {"dtype": "float32", "batch": 8}
IN_BFLOAT16 = {"dtype": "float32", "other_dtype": "bfloat16"}
# The problem, and the arguments of `twin_runs`. A growing context has T = 0.6.
TWINS: list[tuple[str, dict[str, Any]]] = [
    ("chaos", {"steps": 96}),
    ("chaos", {"steps": 96, "batch": 2}),
    ("chaos", {"steps": 48} | IN_FLOAT32),
    ("france", {"steps": 48}),
    ("france", {"steps": 48} | IN_FLOAT32),
    ("france", {"steps": 48} | IN_BFLOAT16),
    ("chaos", {"steps": 48, "growing": True}),
    ("chaos", {"steps": 48, "growing": True} | IN_BFLOAT16),
]


@contextmanager
def timing() -> Iterator[None]:
    with scratch():
        clock, processor = time.monotonic(), time.process_time()
        yield
        click.echo(f"{time.monotonic() - clock:.1f} s, {time.process_time() - processor:.1f} processor s\n")


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command()
@click.argument("rows", nargs=-1, type=click.IntRange(1, len(TWINS)))
def twins(rows: tuple[int, ...]) -> None:
    """The ROWS of the table, counted from 1, or all of them."""
    for name, options in [TWINS[row - 1] for row in rows] or TWINS:
        problem = Problem.load(FRANCE.with_stem(name), temperature=0.6 if "growing" in options else None)
        with timing():
            click.echo(f"{name}.toml {options}\n{twin_runs(problem, **options).words()}")


@main.command()
@click.option("--sample", type=int, help="Start from so many tokens, not from all.")
def loops(sample: int | None) -> None:
    """The loops of france.toml."""
    with timing():
        result = greedy_loops(Problem.load(FRANCE), sample=sample, progress=True)
        click.echo(f"{result.words()}\n{result.evaluated} tokens, {result.close_calls} close calls")


if __name__ == "__main__":
    main()
