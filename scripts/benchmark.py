"""Times the prover and the auditor on one problem, as ratios to J from the same run.

J is one plain float64 Jacobian on one thread. A local model and the plain method are timed on one
thread too. Whole commands are timed by the clock on all cores, each from an empty cache.
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import click
import numpy as np
import psutil
from flint import arb, ctx
from threadpoolctl import threadpool_limits

from prover import Problem
from prover.arithmetic.balls import balls
from prover.baseline import plain
from prover.baseline.duals import Duals
from prover.enclosure import chain, prefix, weights
from prover.model.forward import Forward
from prover.model.setting import Setting, resolve
from prover.search.floats import FloatMap, Floats
from witnesses.numbers import Array

FRANCE = Path(__file__).parents[1] / "problems/smollm2/france.toml"


def timed(function: Callable[[], object], repeats: int = 1) -> float:
    """The least processor time of some calls."""
    times = []
    for _ in range(repeats):
        start = time.process_time()
        function()
        times.append(time.process_time() - start)
    return min(times)


def float_jacobian(floats: FloatMap, x: np.ndarray) -> None:
    ops = Duals(Floats(floats.past))
    Forward(ops, floats.network, floats.subject).step(ops.seed(x.reshape(floats.subject.window, -1)))


def plain_jacobian(setting: Setting, floats: FloatMap, x: np.ndarray) -> float:
    """The time of layer 1, on dense full-precision derivatives, times the number of layers. The head
    counts as further layers in proportion to its multiplications. The prefix is not counted."""
    network = setting.network
    with ctx.workprec(plain.PLAIN_BITS):
        blur = (
            arb(1, (1, -640)).exp() / arb(1).exp() * arb(3).sqrt() / float(np.sqrt(3))
        )  # a full mantissa near 1
        ops = Duals(plain.PlainBalls([(balls(k) * blur, balls(v) * blur) for k, v in floats.past]))
        forward = Forward(ops, network, setting.subject)
        h = ops.seed(balls(x.reshape(setting.subject.window, -1)) * blur)
        h.tangent = balls(np.random.default_rng(0).normal(size=h.tangent.shape)) * blur
        layer = timed(lambda: forward.block(3, forward.block(2, h)))
    per_layer = sum(dense.weight.size for dense in network.denses()) / network.layers
    return layer * (network.layers + 2 * network.embedding.size / per_layer)


def command(*arguments: object) -> tuple[float, float, float]:
    """The seconds, the cores kept busy, and the peak bytes of a command with all its processes."""
    with tempfile.TemporaryDirectory() as cache:
        line = [str(Path(sys.executable).with_name("orbitproof")), *map(str, arguments)]
        start, peak, used = time.perf_counter(), 0, {}
        process = psutil.Popen(line, env=os.environ | {"ORBITPROOF_CACHE": cache}, stdout=subprocess.DEVNULL)
        while process.poll() is None:
            try:
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in family))
                used |= {member.pid: sum(member.cpu_times()[:2]) for member in family}
            except psutil.NoSuchProcess:
                continue
            time.sleep(0.1)
        seconds = time.perf_counter() - start
    if process.returncode:
        raise click.ClickException(f"{' '.join(line)} ended with status {process.returncode}")
    return seconds, sum(used.values()) / seconds, peak


@click.command(help=__doc__)
@click.argument("problem", type=click.Path(exists=True, path_type=Path), default=FRANCE)
@click.option("--baseline/--no-baseline", default=True, help="Time the plain arb_mat method.")
@click.option("--certify", "kinds", multiple=True, default=["orbit"], help="A command to time. May repeat.")
@click.option("--audit/--no-audit", default=True, help="Time the full audit of each archive.")
@click.option(
    "--keep", type=click.Path(file_okay=False, exists=True, path_type=Path), help="Keep archives here."
)
def main(problem: Path, baseline: bool, kinds: list[str], audit: bool, keep: Path | None) -> None:
    setting = resolve(Problem.load(problem))
    floats = FloatMap(setting)
    with threadpool_limits(1):
        x = floats.step(floats.start)
        center = Array.of_floats(x)
        j = timed(lambda: float_jacobian(floats, x), 2)

        def report(name: str, seconds: float, more: str = "") -> None:
            click.echo(f"{name:<28}{seconds:9.2f} s {seconds / j:8.2f} J   {more}")

        report("J", j, f"prefix of {len(setting.subject.token_ids)} tokens")
        prefix.stored_prefix(setting), weights.weight_norms(setting), chain.approximate_value(setting, center)
        local = timed(lambda: chain.local_model(setting, center), 2)
        report("local model", local)
        if baseline:
            slow = plain_jacobian(setting, floats, x)
            report("plain arb_mat, extrapolated", slow, f"{slow / local:.0f} local models")

    with tempfile.TemporaryDirectory() as scratch:
        for kind in kinds:
            archive = (keep or Path(scratch)) / f"{problem.stem}-{kind}.zip"
            runs = {
                f"certify {kind}": ("certify", kind, problem, "-o", archive),
                "  show": ("show", archive),
                "  audit --witnesses-only": ("audit", archive, "--witnesses-only"),
                **({"  audit": ("audit", archive)} if audit else {}),
            }
            for name, arguments in runs.items():
                seconds, cores, peak = command(*arguments)
                size = archive.stat().st_size / 1e6
                report(name, seconds, f"{cores:.1f} cores, {peak / 1e9:.1f} GB, archive {size:.2f} MB")


if __name__ == "__main__":
    main()
