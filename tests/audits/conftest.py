"""Archives from the prover's public interface."""

from pathlib import Path

import numpy as np
import pytest

from prover import Blend, Problem, Prompt, Steering, certify_fate, certify_orbit
from tests import tiny
from tests.maps import henon
from witnesses.archive import read


def proved(result):
    assert result.proved, result.reason
    return result


@pytest.fixture(scope="session")
def henon_archives():
    """One archive of each kind. `pair` has an attracting 2-cycle and a saddle."""
    cycle = proved(certify_orbit(henon(0.5))).archive
    centers = np.array([model.center.floats() for model in cycle.models])
    return {
        "attracting": cycle,
        "unstable": proved(certify_orbit(henon(1.4), period=2)).archive,
        "pair": proved(certify_orbit(henon(0.5), centers=[centers, np.array([[0.878, 0.263]])])).archive,
        "fate": proved(certify_fate(henon(0.5), start=centers[0] + 1e-3)).archive,
        "chaos": read(Path(__file__).parents[1] / "fixtures/version2/two-loops.zip"),
    }


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    """Tiny models, and beside them `plain.zip` (a 2-cycle), `varied.zip` (every variant) and `fate.zip`."""
    folder = tmp_path_factory.mktemp("archives")
    shape = {"layers": 1, "width": 8, "heads": 2, "groups": 1, "tokenizer": True}
    model = str(tiny.checkpoint(folder / "model", "llama", 3, **shape))
    plain = {"model": model, "prompt": Prompt(user="hi")}
    proved(certify_orbit(Problem(**plain, temperature=0.5))).save(folder / "plain.zip")
    proved(certify_fate(Problem(**plain, temperature=20.0))).save(folder / "fate.zip")
    np.save(folder / "vector.npy", np.sin(np.arange(8.0)))
    np.save(folder / "bias.npy", np.arange(32) % 5 / 4)
    varied = Problem(
        **plain,
        adapter=str(tiny.adapter(folder / "adapter", model)),
        log10_temperature=0.25,
        steering=[Steering(vector=folder / "vector.npy", layer=0, alpha=0.1)],
        logit_bias=folder / "bias.npy",
        memory=0.25,
        window=2,
        blend=Blend(position=2, token_id=11, weight=0.375),
    )
    proved(certify_orbit(varied)).save(folder / "varied.zip")
    return folder


@pytest.fixture
def plain(folder):
    return read(folder / "plain.zip")
