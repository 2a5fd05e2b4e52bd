"""Whole proofs of chaos, against known entropies and against float runs."""

import math

import numpy as np
import pytest
from scipy.optimize import root

import audits
from prover import BadInput, FormulaMap, certify_chaos, float_map
from prover.enclosure import sites
from prover.maps.language import LanguageMap
from prover.maps.sites import site_model
from prover.model.setting import resolve
from prover.premises.local import Shape
from prover.search import graphs
from tests.maps import henon, logistic
from witnesses.numbers import Array
from witnesses.statements.chaos import drawn_sets


class Plain:
    """A user's own map, of which only local models are known."""

    def __init__(self, formula):
        self.name, self.start, self.step = formula.name, formula.start, formula.step
        self.value, self.local_model = formula.value, formula.local_model


@pytest.mark.parametrize(
    ("map_", "options", "least", "known"),
    [
        (henon(1.4), {"budget": 60}, 0.3, 0.465),
        (henon(1.4), {"budget": 100, "period": 2}, 0.15, 0.465),
        (logistic(4), {"budget": 150}, 0.5, math.log(2)),
        (logistic(5), {"budget": 100, "centers": [[0.8]]}, 0.6, math.log(2)),
        (Plain(henon(1.4)), {"budget": 40}, 0.1, 0.465),
    ],
)
def test_chaos_has_less_than_the_known_entropy(map_, options, least, known):
    result = certify_chaos(map_, **options)
    assert least < result.facts.entropy_lower_bound <= known
    assert result.facts.orbits[0].period == options.get("period", result.facts.orbits[0].period)
    assert result.facts.text_entropy_lower_bound is None and result.facts.cells <= options["budget"]
    assert "semiconjugate" in result.words() and "nothing about typical starts" in result.words()
    assert audits.audit(result, witnesses_only=True).verdict == "consistent"


@pytest.mark.parametrize(
    "map_", [FormulaMap(lambda x: [x / 2], [1], "contraction"), logistic(3.2), logistic(3.55), henon(0.9)]
)
@pytest.mark.parametrize("center", [None, 0.0, 0.7])
def test_a_simple_map_is_refused_without_a_local_model(map_, center, monkeypatch):
    monkeypatch.setattr(FormulaMap, "local_model", None)
    result = certify_chaos(map_, centers=None if center is None else [[center] * len(map_.start)])
    assert not result.proved and ("saddle" in result.reason or "multiplier" in result.reason)


def test_a_budget_that_is_too_small_names_one_that_is_enough():
    needed = int(certify_chaos(Plain(henon(1.4)), budget=4).reason.rpartition("--budget ")[2])
    assert certify_chaos(Plain(henon(1.4)), budget=needed).proved
    for budget in 0, 5000, 2.5:
        with pytest.raises(BadInput, match="budget"):
            certify_chaos(henon(1.4), budget=budget)


def test_a_language_model_is_verified_and_its_loop_is_real(problem, spoken):
    facts, floats = spoken.facts, float_map(problem)
    assert 0.05 < facts.text_entropy_lower_bound <= facts.entropy_lower_bound
    assert audits.audit(spoken).verdict == "verified"
    centers = drawn_sets(spoken.archive).centers[spoken.archive.claim.loop]

    def residuals(x):
        return (floats.step(x.reshape(centers.shape)) - np.roll(x.reshape(centers.shape), -1, 0)).ravel()

    orbit = root(residuals, centers.ravel()).x.reshape(centers.shape)
    assert np.abs(residuals(orbit)).max() < 1e-8 and np.abs(orbit - centers).max() < 2.0**-8
    assert floats.logits(orbit).argmax(axis=1).tolist() == facts.loop_token_ids


def test_the_models_of_cells_hold_float_images(problem, spoken, planar):
    random = np.random.default_rng(0)
    for archive, step in (spoken.archive, float_map(problem).step), (planar, henon(1.4).step):
        used = 0
        for cell in archive.claim.cells:
            across, spread = (
                x.axes.floats() @ x.axes.floats().T + np.eye(x.axes.shape[0]) * float(x.floor) ** 2
                for x in (cell.across, cell.spread)
            )
            u = random.choice([float(cell.low), float(cell.high)], (16, 1))
            w = random.normal(size=(16, len(across)))
            w = w / np.linalg.norm(w, axis=1, keepdims=True) @ np.linalg.cholesky(across).T
            h = step(cell.center.floats() + u * cell.exit.floats() + w)
            h -= cell.value.floats() + u * cell.slope.floats()
            used = max(used, (h * np.linalg.solve(spread, h.T).T).sum(axis=1).max())
        assert 0.05 < used <= 1


def test_a_larger_budget_resumes(problem, monkeypatch, tmp_path):
    monkeypatch.setenv("ORBITPROOF_CACHE", str(tmp_path))
    made, make = [], sites.site_model
    monkeypatch.setattr(sites, "site_model", lambda *request: made.append(request) or make(*request))
    small, first = certify_chaos(problem, budget=20).facts, len(made)
    large = certify_chaos(problem, budget=32).facts
    assert large.entropy_lower_bound > small.entropy_lower_bound
    assert small.cells <= first < len(made) <= 32


def test_a_state_with_memory(problem):
    result = certify_chaos(problem.replace(memory=1 / 8), budget=16)
    assert result.facts.entropy_lower_bound > 0.1
    assert audits.audit(result).verdict == "verified"


def test_the_site_model_of_a_window_is_that_of_its_local_model(problem):
    map_ = LanguageMap(resolve(problem.replace(memory=1 / 8, window=2)))
    center = Array.of_floats(map_.start)
    shape = Shape(Array.of(np.zeros((len(map_.start), 1), int), 0), 2.0**-24)
    own, through_ball = (site_model(x, (center, shape)) for x in (map_, Plain(map_)))
    assert own.jacobian == pytest.approx(map_.local_model(center).matrix(), abs=1e-9)
    assert own.jacobian == pytest.approx(through_ball.jacobian, abs=1e-9) and own.value == through_ball.value


def test_only_paths_that_write_different_tokens_count():
    pairs = [(0, 0), (0, 1), (1, 0), (0, 2), (2, 0)]
    assert graphs.words([7, 8, 9], pairs).radius == pytest.approx(2)
    assert graphs.words([7, 8, 8], pairs).radius == pytest.approx((1 + 5**0.5) / 2)
    assert graphs.words([7, 8, None], pairs).radius == pytest.approx((1 + 5**0.5) / 2)
    assert graphs.words([7, 7, 7], pairs) is None
