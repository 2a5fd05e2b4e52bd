"""Find, prove and audit the four orbits of arXiv:2610.31692, with its published vector or a rebuilt one.

See docs/paper.md. The exit status is 0 if all are verified and, on the paper's model, are the paper's.
"""

import hashlib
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
from witnesses.records.subjects import LanguageModel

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
# The authors' map, as certificates/llm-p8-certificate-final-001.json of their repository records it.
VECTORS = "b630bb7bef06bde87f8e6a7ca5e8672f83d24bc0585bf19048e9e494a4357f41"
FILES = {
    "model.safetensors": "fdf756fa7fcbe7404d5c60e26bff1a0c8b8aa1f72ced49e7dd0210fe288fb7fe",
    "config.json": "18e18afcaccafade98daf13a54092927904649e1dd4eba8299ab717d5d94ff45",
}
PREFIX = (
    "151644 8948 198 2610 525 458 15235 7404 448 2441 15235 13 1446 614 4583 11290 13 31733 1910 311 22729 "
    "8820 498 1366 13 151645 198 151644 872 198 9707 0 151645 198 151644 77091 198"
)
LAYER = 12


def differences(subject: LanguageModel, vectors: Path | None) -> list[str]:
    """The parts of this map that are not the authors'."""
    same = {
        "the vector": vectors is not None and hashlib.sha256(vectors.read_bytes()).hexdigest() == VECTORS,
        "the model's files": FILES.items() <= subject.checkpoint.files.items(),
        "the prefix": subject.token_ids == list(map(int, PREFIX.split())),
        "the layer": subject.steering[0].layer == LAYER,
    }
    return [part for part, agrees in same.items() if not agrees]


def rebuild(problem: Problem) -> None:
    """Make the problem's vector by the paper's recipe."""
    (steering,) = problem.steering
    positive, negative = (read_sentences(PROBLEMS / f"{side}.txt") for side in ("positive", "negative"))
    vector = steer(problem.model, positive, negative, steering.layer, revision=problem.revision)
    vector.save(steering.vector)
    click.echo(f"Raw length {vector.raw_length:.4g} (paper: 8.096), scale {vector.scale:.5g} (paper: 188.99)")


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


def run(folder: Path, model: str | None, vectors: Path | None, layer: int | None, count: int) -> bool:
    folder.mkdir(parents=True, exist_ok=True)
    vector = Path(f"{vectors}:philosophy") if vectors else folder / "philosophy.npy"
    problems = {key: load(names[0], model, vector, layer) for key, names in ARCHIVES.items()}
    if not vectors:
        rebuild(problems["period-8"])
    if different := " and ".join(differences(resolve(problems["period-8"]).subject, vectors)):
        click.echo(f"This is not the authors' exact map. It differs in {different}.")
    else:
        click.echo("This is the authors' exact map: the vector, the model's files and the prefix are theirs.")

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
@click.option(
    "--vectors",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="The authors' vectors.npz. Without it the vector is rebuilt.",
)
@click.option("--model", help="Another hub name or folder. Whichever orbits it has are proved.")
@click.option("--layer", type=int, help="Steer after this layer instead of layer 12.")
@click.option("--starts", "count", type=click.IntRange(0, 10_000), default=32, help="Random starts to try.")
def main(output: Path, model: str | None, vectors: Path | None, layer: int | None, count: int) -> None:
    try:
        sys.exit(0 if run(output, model, vectors, layer, count) else 1)
    except (BadInput, audits.Unavailable, OSError) as error:
        click.echo(f"error: {error}", err=True)
        sys.exit(2)


if __name__ == "__main__":
    main()
