import numpy as np

from prover import Blend, FormulaFamily, Problem, Prompt, Steering
from prover.model.setting import resolve
from prover.scan import sweep
from prover.scan.bundle import LOCK
from prover.search.family import problem_at
from prover.search.floats import FloatMap
from prover.statements.inputs import problem_bytes
from tests import tiny


def logistic(r):
    return lambda x: r * x * (1 - x)


def gallas(a=1.0, b=1.0, start=-1.0):
    return FormulaFamily(lambda a, b, x: [(a - x * x) ** 2 - b], [start], "Gallas", {"a": a, "b": b})


def line(formula, value, *start):
    """A family of the one parameter r."""
    return FormulaFamily(formula, start, "line", {"r": value})


def plain(folder, seed=1, architecture="llama", **options):
    """Seed 1 has long loops and chaos, 3 a period doubling, and 5 coexisting orbits."""
    model = tiny.checkpoint(folder / "model", architecture, seed, tied=False, **options)
    return Problem(model=str(model), log10_temperature=0.0, prompt=Prompt(token_ids=[1, 7, 9, 2]))


def varied(folder, architecture="llama", window=1):
    """A problem that has every parameter."""
    stream = np.random.RandomState(0)
    for name, size in ("v", 16), ("w", 16), ("bias", 32):
        np.save(folder / f"{name}.npy", stream.normal(size=size) / 2)
    return plain(folder, 1, architecture).replace(
        steering=[
            Steering(vector=folder / "v.npy", layer=0, alpha=0.1),
            Steering(vector=folder / "w.npy", layer=0, alpha=-0.1),
        ],
        logit_bias=folder / "bias.npy",
        blend=Blend(position=1, token_id=20, weight=0.25),
        memory=0.125,
        window=window,
    )


def write_problem(path, problem):
    path.write_bytes(problem_bytes(problem))


def snapshot(folder):
    return {
        path.relative_to(folder): path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file() and path.name != LOCK
    }


def float_map(problem, **values):
    return FloatMap(resolve(problem_at(problem, values)))


def multipliers(step, cycle):
    """From dense Jacobians, largest first."""
    product, nudges = np.eye(cycle.shape[1]), 1e-6 * np.eye(cycle.shape[1])
    for x in cycle:
        product = (step(x + nudges) - step(x - nudges)).T / 2e-6 @ product
    values = np.linalg.eigvals(product)
    return values[np.argsort(-np.abs(values))]


def counted_batches(monkeypatch):
    """The batches that have run, and a list for the count at which to interrupt once."""
    advance, calls, stop = sweep.Batch.advance, [], []

    def counted(batch):
        if len(calls) in stop:
            stop.clear()
            raise KeyboardInterrupt
        calls.append((batch.runs, batch.steps))
        return advance(batch)

    monkeypatch.setattr(sweep.Batch, "advance", counted)
    return calls, stop
