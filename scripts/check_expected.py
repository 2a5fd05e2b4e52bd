"""Proves every orbit of problems/smollm2/expected.json, and compares it with the float64 values there."""

import json
import sys
import time
from pathlib import Path

import click
import numpy as np

import audits
from prover import Problem, certify_orbit
from prover.model.setting import resolve
from prover.search.floats import FloatMap
from witnesses.statements.orbits import OrbitFacts

PROBLEMS = Path(__file__).parents[1] / "problems/smollm2"
# archive: (problem, names of the orbits, whether they are given by centers)
RUNS = {
    **{
        name: (name, [name], False)
        for name in ("france", "steered-fixed", "steered-three", "code-six", "france-eight")
    },
    "hello-pair": ("hello", ["hello", "hello-2"], True),
    "saddle": ("chaos", ["saddle"], True),
}


def agrees(orbit: OrbitFacts, expected: dict) -> bool:
    ids, multiplier = expected["token_ids"], expected["leading_multiplier"]
    attracts = orbit.stability == "attracting" and orbit.multiplier_bound <= max(2 * multiplier, 0.01)
    return (
        orbit.token_ids in [ids[turn:] + ids[:turn] for turn in range(len(ids))]
        and orbit.multiplier_bound >= multiplier
        and (attracts if multiplier < 1 else orbit.stability == "unstable")
        and 0 <= expected["min_margin"] - (orbit.min_margin or 0) <= 1e-4
    )


def settled(problem: Problem, cycle: np.ndarray) -> np.ndarray:
    """States of a float64 trajectory that has gone round the cycle a few times."""
    step = FloatMap(resolve(problem)).step
    states = [cycle[0]]
    for _ in range(24):
        states.append(step(states[-1]))
    return np.array(states[-len(cycle) :])


@click.command(help=__doc__)
@click.argument("folder", type=click.Path(file_okay=False, exists=True, path_type=Path))
@click.argument("names", nargs=-1, type=click.Choice(list(RUNS)))
@click.option("--audit", is_flag=True, help="Also audit each archive in full.")
def main(folder: Path, names: list[str], audit: bool) -> None:
    expected, good = json.loads((PROBLEMS / "expected.json").read_text()), True
    for name in names or RUNS:
        file, orbits, given = RUNS[name]
        problem, path, start = (
            Problem.load(PROBLEMS / f"{file}.toml"),
            folder / f"{name}.zip",
            time.perf_counter(),
        )
        result = certify_orbit(problem, centers=[PROBLEMS / f"{orbit}.npy" for orbit in orbits if given])
        if not result.proved:
            raise click.ClickException(f"{name}: {result.reason}")
        result.save(path)
        click.echo(f"{name}: {time.perf_counter() - start:.0f} s, {path.stat().st_size / 1e6:.2f} MB")
        for orbit, facts, cycle in zip(orbits, result.facts.orbits, result.centers(), strict=True):
            inside = facts.stability == "attracting" and audits.basin(path, settled(problem, cycle)).verdict
            good &= agrees(facts, expected[orbit])
            click.echo(f"  {facts}\n  agrees: {agrees(facts, expected[orbit])}; float64 trajectory: {inside}")
        if audit:
            report = audits.audit(path)
            good &= report.verdict == "verified"
            click.echo(f"  audit: {report.verdict} {report.reason or ''}")
    sys.exit(not good)


if __name__ == "__main__":
    main()
