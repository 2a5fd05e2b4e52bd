"""What the benchmarks share: clocks, the unit J, and random checkpoints with a known orbit."""

import contextlib
import os
import sys
import tempfile
import time
import timeit
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np
import psutil
import tomli_w
from threadpoolctl import threadpool_limits

from prover import Problem
from prover.model.forward import Forward
from prover.model.setting import resolve
from prover.search.floats import FloatMap, Floats
from scripts.baseline import Duals
from tests import tiny

ORBITPROOF = Path(sys.executable).with_name("orbitproof")
FRANCE = Path(__file__).parents[1] / "problems/smollm2/france.toml"
# Two layers of SmolLM2-135M's shape, and a smaller vocabulary.
SLICE = dict(width=576, layers=2, vocabulary=4096, heads=9, groups=3, inner=1536)


class Cost(NamedTuple):
    """Of a program with all its processes."""

    clock: float
    processor: float
    peak: int  # bytes, sampled

    def __str__(self) -> str:
        return f"{self.processor:.1f} processor s, {self.peak / 1e9:.2f} GB"


def timed(function: Callable[[], object], repeats: int = 1) -> float:
    """The least time of some calls by the clock, with one thread in this process."""
    with threadpool_limits(1):
        return min(timeit.repeat(function, number=1, repeat=repeats))


@contextlib.contextmanager
def scratch() -> Iterator[Path]:
    """An empty folder, and an empty cache for this process."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ["ORBITPROOF_CACHE"] = f"{folder}/cache"
        yield Path(folder)


def run(*arguments: object, status: int = 0, cache: Path | None = None, says: str = "") -> Cost:
    """Run a program, by default from an empty cache. It must end with `status`, and print `says`."""
    line = list(map(str, arguments))
    with tempfile.TemporaryDirectory() as empty, tempfile.TemporaryFile("w+") as log:
        before, start, peak = os.times(), time.monotonic(), 0
        environment = os.environ | {"ORBITPROOF_CACHE": str(cache or empty)}
        process = psutil.Popen(line, env=environment, stdout=log, stderr=log)
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in family))
            time.sleep(0.1 if time.monotonic() - start > 3 else 0.02)  # sampling must not take a core
        _, _, user, system, clock = np.subtract(os.times(), before)
        log.seek(0)
        if says not in (said := log.read()) or process.returncode != status:
            raise click.ClickException(f"{' '.join(line)}: status {process.returncode}\n{said}")
    return Cost(clock, user + system, peak)


class Table:
    """Times J on a problem, and then prints other times as ratios to it."""

    def __init__(self, problem: Problem) -> None:
        self.setting = resolve(problem)
        self.floats = FloatMap(self.setting)
        self.state = self.floats.step(self.floats.start)
        self.j = timed(self._jacobian, 2)
        self.row("J", self.j, f"prefix of {len(self.setting.subject.token_ids)} tokens")

    def _jacobian(self) -> None:
        floats, ops = self.floats, Duals(Floats(self.floats.past))
        state = self.state.reshape(floats.subject.window, -1)
        Forward(ops, floats.network, floats.subject).step(ops.seed(state))

    def row(self, name: str, seconds: float, more: object = "") -> None:
        click.echo(f"{name:<28}{seconds:10.3f} s {seconds / self.j:9.2f} J   {more}")

    def program(self, name: str, *arguments: object, **options: Any) -> None:
        cost = run(*arguments, **options)
        self.row(name, cost.clock, cost)


def problem_file(model: Path, temperature: float, prompt: dict[str, Any]) -> Path:
    """A problem about the checkpoint in the folder `model`."""
    path = model.with_suffix(".toml")
    path.write_text(tomli_w.dumps({"model": model.name, "temperature": temperature, "prompt": prompt}))
    return path


def planted(folder: Path, period: int, **shape: Any) -> Path:
    """A problem on a random checkpoint that writes tokens 0 to period − 1 in turn."""
    tiny.cycling(folder, period, **shape)
    return problem_file(folder, 1.0, {"token_ids": [*range(7, -1, -1)]})
