"""Build the steering vector of arXiv:2610.31692, then find, prove and audit its four orbits.

See docs/paper.md. The exit status is 0 if all are verified and, on the paper's model, are the paper's.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import click
import msgspec
import numpy as np

import audits
from prover import BadInput, NotProved, Problem, certify_orbit
from prover.files.reading import read_sentences
from prover.model.setting import Setting, resolve
from prover.search.floats import FloatMap
from prover.search.orbits import find_cycle, trajectory
from prover.steer import steer

PROBLEMS = Path(__file__).parents[1] / "problems" / "paper"
# For each archive, the problem files of its orbits. The files of one archive define the same map.
ARCHIVES = {"period-8": ["period-8"], "cascade-3": ["cascade-3"], "coexisting": ["period-2", "period-3"]}
# The period, and the text where the paper certifies it.
EXPECTED = {
    "period-8": (8, " is there is a is a. This"),
    "cascade-3": (3, None),
    "period-2": (2, " is it"),
    "period-3": (3, "\n\nThe existence"),
}


def load(name: str, model: str | None, vector: Path, layer: int | None) -> Problem:
    problem = Problem.load(PROBLEMS / f"{name}.toml", model=model)
    (steering,) = problem.steering
    layer = steering.layer if layer is None else layer
    return problem.replace(steering=[msgspec.structs.replace(steering, vector=vector, layer=layer)])


def is_expected(name: str, period: int, text: str | None) -> bool:
    """Whether an orbit has the paper's period and writes its text, from any phase."""
    expected_period, expected = EXPECTED[name]
    rotated = expected is None or (text is not None and len(text) == len(expected) and text in expected * 2)
    return period == expected_period and rotated


def starts(setting: Setting, names: list[str], earlier: list[np.ndarray], count: int) -> Iterator[np.ndarray]:
    """The fixed start, a point of each earlier orbit, the expected tokens, and `count` random tokens."""
    yield FloatMap(setting).start
    yield from (cycle[0] for cycle in reversed(earlier))
    tokens = [token for name in names for token in setting.encode(EXPECTED[name][1] or "", False)]
    tokens += np.random.default_rng(0).integers(setting.network.vocabulary, size=count).tolist()
    yield from setting.network.embedding[list(dict.fromkeys(tokens))].astype(float)


def search(problem: Problem, names: list[str], earlier: list[np.ndarray], count: int) -> list[np.ndarray]:
    """The expected orbits that some start reaches. Others take the places of those that none does."""
    setting = resolve(problem)
    floats = FloatMap(setting)
    wanted: dict[str, np.ndarray] = {}
    others: list[np.ndarray] = []
    for start in starts(setting, names, earlier, count):
        try:
            cycle = find_cycle(floats.step, trajectory(floats.step, start))
        except NotProved:
            continue
        if any(np.linalg.norm(old - cycle[0], axis=1).min() < 1e-6 for old in [*wanted.values(), *others]):
            continue
        text = setting.decode(floats.logits(cycle).argmax(axis=-1))
        click.echo(f"  found period {len(cycle)}, {text!r}")
        if name := next((n for n in names if n not in wanted and is_expected(n, len(cycle), text)), None):
            wanted[name] = cycle
        else:
            others.append(cycle)
        if len(wanted) == len(names):
            break
    return ([wanted[name] for name in names if name in wanted] + others)[: len(names)]


def prove(problem: Problem, cycles: list[np.ndarray], names: list[str], path: Path) -> tuple[bool, bool]:
    """Whether the orbits are proved and verified, and whether they are the paper's."""
    if not cycles:
        click.echo("  not proved: no start settles on an orbit")
        return False, False
    result = certify_orbit(problem, centers=cycles, progress=True)
    if not result.proved:
        click.echo(f"  not proved: {result.reason}")
        return False, False
    result.save(path)
    click.echo(result.words())
    audit = audits.audit(path)
    attracting = [orbit for orbit in result.facts.orbits if orbit.stability == "attracting"]
    same = all(any(is_expected(name, orbit.period, orbit.text) for orbit in attracting) for name in names)
    click.echo(f"  {path}: {audit.reason or audit.verdict}; {'as' if same else 'not as'} in the paper")
    return audit.verdict == "verified", same


def run(folder: Path, model: str | None, layer: int | None, count: int) -> bool:
    folder.mkdir(parents=True, exist_ok=True)
    problems = {
        key: load(names[0], model, folder / "philosophy.npy", layer) for key, names in ARCHIVES.items()
    }
    first = problems["period-8"]
    positive, negative = (read_sentences(PROBLEMS / f"{side}.txt") for side in ("positive", "negative"))
    vector = steer(first.model, positive, negative, first.steering[0].layer)
    vector.save(first.steering[0].vector)
    click.echo(f"Raw length {vector.raw_length:.4g} (paper: 8.096), scale {vector.scale:.5g} (paper: 188.99)")

    earlier: list[np.ndarray] = []
    passed = True
    for key, names in ARCHIVES.items():
        click.echo(f"{key}:")
        cycles = search(problems[key], names, earlier, count)
        earlier += cycles
        for number, cycle in enumerate(cycles, 1):
            np.save(folder / f"{key}-centers-{number}.npy", cycle)
        verified, same = prove(problems[key], cycles, names, folder / f"{key}.zip")
        passed &= verified and (same or model is not None)
    return passed


@click.command(help=__doc__)
@click.option("-o", "--output", type=click.Path(path_type=Path), required=True, help="The folder to fill.")
@click.option("--model", help="Another hub name or folder. Whichever orbits it has are proved.")
@click.option("--layer", type=int, help="Steer after this layer instead of layer 12.")
@click.option("--starts", "count", type=click.IntRange(0, 10_000), default=32, help="Random starts to try.")
def main(output: Path, model: str | None, layer: int | None, count: int) -> None:
    try:
        sys.exit(0 if run(output, model, layer, count) else 1)
    except (BadInput, audits.Unavailable, OSError) as error:
        click.echo(f"error: {error}", err=True)
        sys.exit(2)


if __name__ == "__main__":
    main()
