"""Times the prover and the auditor on one problem, as ratios to J from the same run.

All times are by the clock. J is one plain float64 Jacobian on one thread, and a local model and the plain
method have one thread too. The prefix and whole commands have all cores, and start from an empty cache.
"""

import shlex
from pathlib import Path

import click
import numpy as np
from flint import arb, ctx

from prover import Problem
from prover.arithmetic.balls import balls
from prover.certify.memory import workers_for
from prover.enclosure import chain, prefix
from prover.enclosure.long import load_weights
from prover.model.forward import Forward
from scripts.baseline import PLAIN_BITS, Duals, PlainBalls
from scripts.measure import FRANCE, ORBITPROOF, Table, scratch, timed
from witnesses.numbers import Array


def plain_jacobian(table: Table) -> float:
    """The time of layer 1, on dense full-precision derivatives, times the number of layers. The head
    counts as further layers in proportion to its multiplications. The prefix is not counted."""
    setting, floats, x, network = table.setting, table.floats, table.state, table.setting.network
    with ctx.workprec(PLAIN_BITS):
        blur = (
            arb(1, (1, -640)).exp() / arb(1).exp() * arb(3).sqrt() / float(np.sqrt(3))
        )  # a full mantissa near 1
        ops = Duals(PlainBalls([(balls(k) * blur, balls(v) * blur) for k, v in floats.past]))
        forward = Forward(ops, network, setting.subject)
        h = ops.seed(balls(x.reshape(setting.subject.window, -1)) * blur)
        h.tangent = balls(np.random.default_rng(0).normal(size=h.tangent.shape)) * blur
        layer = timed(lambda: forward.block(3, forward.block(2, h)))
    per_layer = sum(dense.weight.size for dense in network.denses()) / len(network.layers)
    return layer * (len(network.layers) + 2 * network.embedding.size / per_layer)


def time_parts(table: Table, local: bool = True) -> float:
    """The steps of a proof, on its workers. Returns the time of the last."""
    setting, center = table.setting, Array.of_floats(table.state)
    workers = workers_for(setting, None, progress=False)
    table.row(
        "workers' start and weights", timed(lambda: workers.map("", load_weights, [setting] * workers.count))
    )
    seconds = timed(lambda: prefix.stored_prefix(setting, workers=workers))
    each = seconds / len(setting.subject.token_ids)
    table.row("prefix", seconds, f"{each:.3f} s and {each / table.j:.3f} J a token")
    if local:
        table.row(
            "local model", seconds := timed(lambda: workers.call(chain.local_model, setting, center), 3)
        )
    if workers.executor:
        workers.executor.shutdown()
    return seconds


def time_proof(table: Table, problem: Path, command: str, folder: Path, audit: bool = True) -> Path:
    """`certify`, with a kind and its arguments, and the commands that read its archive."""
    kind, *arguments = shlex.split(command)
    archive = folder / f"{problem.stem}-{kind}.zip"
    table.program(f"certify {kind}", ORBITPROOF, "certify", kind, problem, *arguments, "-o", archive)
    click.echo(f"  archive of {archive.stat().st_size / 1e6:.2f} MB")
    for words in ("show", "audit --witnesses-only", *["audit"] * audit):
        table.program(f"  {words}", ORBITPROOF, *words.split(), archive)
    return archive


@click.command(help=__doc__)
@click.argument("problem", type=click.Path(exists=True, path_type=Path), default=FRANCE)
@click.option("--baseline/--no-baseline", default=True, help="Time the plain arb_mat method.")
@click.option(
    "--certify",
    "commands",
    multiple=True,
    default=["orbit"],
    help='A kind to time, with any arguments, as in "orbit --period 5". May repeat.',
)
@click.option("--audit/--no-audit", default=True, help="Time the full audit of each archive.")
@click.option(
    "--keep", type=click.Path(file_okay=False, exists=True, path_type=Path), help="Keep archives here."
)
def main(problem: Path, baseline: bool, commands: list[str], audit: bool, keep: Path | None) -> None:
    with scratch() as folder:
        table = Table(Problem.load(problem))
        local = time_parts(table)
        if baseline:
            slow = plain_jacobian(table)
            table.row("plain arb_mat, extrapolated", slow, f"{slow / local:.0f} local models")
        for command in commands:
            time_proof(table, problem, command, keep or folder, audit)


if __name__ == "__main__":
    main()
