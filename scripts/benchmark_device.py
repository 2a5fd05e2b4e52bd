"""Times `scan`, `follow` and `lyapunov` on a device of torch and with numpy, and prints both results.

The weights are random, by default in the shape of Qwen2.5-0.5B, and TF32 is off. Each call begins with an
empty cache, and its time includes loading the weights. `follow` has a model with a planted 3-cycle.
"""

import functools
import os
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

import prover
from prover.search.devices import Device
from scripts.benchmark_scaling import SHAPES
from scripts.measure import planted, problem_file, scratch
from tests import tiny


def scan(precision: str, problem: prover.Problem, device: str | None, folder: Path) -> object:
    axes = [prover.Axis("log10_temperature", -2, -0.5, 16), prover.Axis("memory", 0, 0.1, 8)]
    options: Any = {"device": device, "precision": precision, "transient": 50, "measured": 50}
    return Counter(
        own.period or own.kind for own in prover.scan_parameters(problem, axes, folder, **options).labels
    )


def follow(problem: prover.Problem, device: str | None, _: Path) -> object:
    branch = prover.follow_orbit(problem, "temperature", 2, first_event=True, device=device)
    return [(own.event, own.value) for own in branch.events]


def lyapunov(problem: prover.Problem, device: str | None, _: Path) -> object:
    spectrum = prover.lyapunov_spectrum(problem, device=device)
    return spectrum.exponents, spectrum.standard_errors


JOBS: dict[str, Callable[[prover.Problem, str | None, Path], object]] = {
    "scan-float64": functools.partial(scan, "float64"),
    "scan-float32": functools.partial(scan, "float32"),
    "follow": follow,
    "lyapunov": lyapunov,
}


@click.command(help=__doc__)
@click.argument("names", type=click.Choice(list(JOBS)), nargs=-1)
@click.option("--device", default="cuda", show_default=True)
@click.option("--shape", type=click.Choice(list(SHAPES)), default="qwen", show_default=True)
def main(names: tuple[str, ...], device: str, shape: str) -> None:
    os.environ["NVIDIA_TF32_OVERRIDE"] = "0"
    Device(device).check()
    with scratch() as home:
        cycle = planted(home / "cycle", 3, **SHAPES[shape])
        other = problem_file(
            tiny.checkpoint(home / "other", **SHAPES[shape]), 0.2, {"token_ids": [*range(27)]}
        )
        for name in names or JOBS:
            seconds = []
            for where in device, None:
                with scratch() as folder:
                    problem, start = (
                        prover.Problem.load(cycle if name == "follow" else other),
                        time.monotonic(),
                    )
                    result = JOBS[name](problem, where, folder / "out")
                    seconds.append(time.monotonic() - start)
                click.echo(f"{name} on {where or 'numpy'}: {seconds[-1]:.1f} s, {result}")
            click.echo(f"  {seconds[1] / seconds[0]:.1f} times as fast")


if __name__ == "__main__":
    main()
