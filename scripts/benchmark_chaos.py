"""Measures how much entropy is proved for a budget, and how long the proof and its audit take."""

import math
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

import audits
import prover
from prover import Problem, Result
from scripts.measure import FRANCE, ORBITPROOF, Table, run, scratch
from tests.maps import henon, logistic

KNOWN = {  # each map's entropy, rounded up, and the least that must be proved of it
    "Hénon at 1.4": (henon(1.4), 0.465, 0.3),
    "logistic at 4": (logistic(4), math.log(2), 0.5),
}
ATTRACTED = {"Hénon at 0.9": henon(0.9), "logistic at 3.55": logistic(3.55)}


def bounds(result: Result[Any]) -> str:
    facts = result.facts
    text = "" if facts.text_entropy_lower_bound is None else f", text {facts.text_entropy_lower_bound}"
    return f"{facts.cells} cells, {facts.links} links, entropy {facts.entropy_lower_bound}{text}"


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command()
@click.argument("problem", type=click.Path(exists=True), default=str(FRANCE.with_name("chaos.toml")))
@click.option("--budget", "budgets", type=int, multiple=True, default=[24, 34, 40], show_default=True)
@click.option(
    "--keep", type=click.Path(file_okay=False, exists=True, path_type=Path), help="For the archives."
)
def model(problem: str, budgets: Sequence[int], keep: Path | None) -> None:
    """Prove with the largest budget from an empty cache, and audit. The smaller ones reuse that cache."""
    with scratch() as folder:
        table, cache = Table(Problem.load(problem)), folder / "proofs"
        for budget in sorted(set(budgets), reverse=True):
            archive = (keep or folder) / f"{Path(problem).stem}-{budget}.zip"
            cost = run(
                ORBITPROOF, "certify", "chaos", problem, "--budget", budget, "-o", archive, cache=cache
            )
            click.echo(
                f"budget {budget}: {bounds(prover.show(archive))}, {archive.stat().st_size / 1e6:.1f} MB"
            )
            if budget == max(budgets):
                table.row("proof", cost.clock, cost)
                table.program("audit", ORBITPROOF, "audit", archive, says="verified")


@main.command()
@click.option("--budget", "budgets", type=int, multiple=True, default=[100, 1000], show_default=True)
def formulas(budgets: Sequence[int]) -> None:
    """Maps whose entropy is known, and maps that have none. Fails if a bound is too high, or all too low."""
    for name, (map_, known, least) in KNOWN.items():
        best = 0.0
        for budget in budgets:
            start, result = time.monotonic(), prover.certify_chaos(map_, budget=budget)
            middle, verdict = time.monotonic(), audits.audit(result).verdict
            times = f"proved in {middle - start:.1f} s, {verdict} in {time.monotonic() - middle:.1f} s"
            click.echo(f"{name}, budget {budget}: {bounds(result)}; {times}")
            best = max(best, result.facts.entropy_lower_bound)
        if not least <= best <= known:
            raise click.ClickException(f"{name}: the best bound is not between {least} and {known}")
    for name, map_ in ATTRACTED.items():
        start, result = time.monotonic(), prover.certify_chaos(map_)
        if result.proved:
            raise click.ClickException(f"{name} is not chaotic")
        click.echo(f"{name}: not proved in {time.monotonic() - start:.2f} s, as {result.reason}")


if __name__ == "__main__":
    main()
