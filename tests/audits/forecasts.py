"""Tiny forecasts from the prover's public interface, and the audits of changed copies."""

from concurrent.futures import Executor

import numpy as np

import audits
from prover import Problem, Prompt, Steering
from tests import tiny
from tests.audits.mutants import get, mutations, put, rewritten
from witnesses.archive import write
from witnesses.numbers import Array

TALK = [{"role": "assistant", "content": "a"}, {"role": "user", "content": "no"}]


class Forgetful(Executor):
    """Never runs the first task."""

    def map(self, function, *columns):
        return map(function, *(column[1:] for column in columns))


def problem(folder, architecture="llama", layers=2, **settings):
    shape = {"layers": layers, "width": 8, "heads": 2, "groups": 1, "tokenizer": True}
    model = str(tiny.checkpoint(folder / "model", architecture, 3, **shape))
    return Problem(**{"model": model, "prompt": Prompt(user="hi"), "temperature": 0.7} | settings)


def varied(folder, bias, **settings):
    """A problem with an adapter, steering, and a logit bias at the given tokens."""
    np.save(folder / "vector.npy", np.sin(np.arange(8.0)))
    np.save(folder / "bias.npy", np.array([bias.get(token, 0.0) for token in range(32)]))
    return problem(
        folder,
        adapter=str(tiny.adapter(folder / "adapter", problem(folder).model)),
        steering=[Steering(vector=folder / "vector.npy", layer=0, alpha=0.1)],
        logit_bias=folder / "bias.npy",
        **settings,
    )


def audited(folder, archive, **options):
    write(archive, folder / "changed.zip")
    return audits.audit(folder / "changed.zip", **options)


def refuted(folder, archive):
    """Why the full audit rejects an archive that agrees with itself."""
    first, second = (audited(folder, archive, witnesses_only=only) for only in (True, False))
    assert (first.verdict, first.reason, second.verdict) == ("consistent", None, "rejected")
    return second.reason


def inconsistent(folder, archive):
    result = audited(folder, archive, witnesses_only=True)
    assert result.verdict == "rejected"
    return result.reason


def survivors(folder, archive, path):
    """The verified mutants at and under `path`, as (path, old, new), and the paths that no mutant fails."""
    passed, fields, guarded = [], set(), set()
    for place, value in mutations(get(archive, path), (-1, 1), path):
        fields.add(place)
        mutant = rewritten(put(archive, place, value))
        try:
            verdict = audited(folder, mutant).verdict if mutant else "rejected"
        except audits.Unavailable:
            assert place[-1] == "name"
            verdict = "rejected"
        if verdict == "rejected":
            guarded.add(place)
        else:
            passed.append((place, get(archive, place), value))
    assert len(fields) > 10
    return passed, fields - guarded


def moved(array, index, amount):
    """The array with one entry moved by a dyadic Fraction, on a grid of 2^-200."""
    integers = array.integers().astype(object) << array.exponent + 200
    integers[index] += int(amount * 2**200)
    return Array.of(integers, -200)
