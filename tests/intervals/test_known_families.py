"""Windows, flips and folds whose answers are known."""

import math
import re
from contextlib import nullcontext
from fractions import Fraction

import numpy as np
import pytest
from flint import arb, ctx

import prover
from prover import BadInput, FormulaFamily
from prover.certify.branches import Effort
from prover.runtime import workers
from tests.intervals import cases
from tests.intervals.cases import logistic


def holds(interval, number):
    return arb(interval[0]) < number < arb(interval[1]) and interval[1] - interval[0] < 1e-6


@pytest.mark.parametrize(("value", "period", "true"), [(2.9, 1, arb(3)), (3.4, 2, 1 + arb(6).sqrt())])
def test_the_logistic_flips(value, period, true):
    facts = cases.flip(logistic(value), period=period).facts
    assert holds(facts.parameter_interval, true)
    assert [(orbit.period, orbit.stability) for orbit in facts.orbits] == [
        (period, "attracting"),
        (period, "unstable"),
    ]
    for r, (low, high) in zip(map(Fraction, facts.branch_interval), facts.critical_multipliers, strict=True):
        assert low < (2 - r if period == 1 else 4 + 2 * r - r * r) < high


def test_every_bar_has_a_total_and_keeps_within_it(monkeypatch):
    seen = []
    monkeypatch.setattr(workers, "progress", lambda: nullcontext(lambda *event: seen.append(event)))
    cases.flip(logistic(2.9), period=1, progress=True)
    prover.certify_flip(logistic(3.4), progress=True)
    prover.certify_window(logistic(2.5), low=2.4, high=2.6, period=1, progress=True)
    assert all(total and 0 <= done <= total + 1e-9 for _, done, total in seen)
    assert {"Following the branch", "Fitting the branch"} <= {name for name, done, _ in seen if done}


def test_the_logistic_fold():
    facts = cases.fold(logistic(3.835), period=3).facts
    assert holds(facts.parameter_interval, 1 + arb(8).sqrt()) and facts.turn == "least"
    assert 1 + arb(8).sqrt() < facts.two_orbits_interval[0] < facts.two_orbits_interval[1]
    assert {orbit.stability for orbit in facts.orbits} == {"attracting", "unstable"}


def test_the_henon_flip_and_fold():
    henon = FormulaFamily(lambda a, x, y: [1 - a * x**2 + y, 0.3 * x], [0.1, 0.1], "Hénon", 0.3)
    square = (1 - arb(0.3)) ** 2
    assert holds(cases.flip(henon).facts.parameter_interval, 3 * square / 4)
    henon.value = -0.05
    assert holds(cases.fold(henon).facts.parameter_interval, -square / 4)


def test_a_window_holds_the_true_orbit_and_multiplier():
    result = prover.certify_window(logistic(2.7), low=2.9, high=1.5)
    assert result.proved and result.facts.parameter_interval == (1.5, 2.9)
    assert 0.9 < result.facts.orbits[0].multiplier_bound < 1
    assert np.allclose(np.ravel(result.centers()), [1 - 1 / 1.5, 1 - 1 / 2.9], rtol=1e-14)


def test_a_window_near_a_branch_point_is_split():
    result = prover.certify_window(logistic(3.2), low=3.008, high=3.4)
    assert result.proved and result.facts.pieces > 1 and result.facts.orbits[0].period == 2


def test_a_window_without_ends_is_one_piece_about_the_value():
    facts = prover.certify_window(logistic(3.2)).facts
    assert facts.pieces == 1 and 3 < facts.parameter_interval[0] < 3.15 < 3.25 < facts.parameter_interval[1]


@pytest.mark.parametrize(
    ("value", "asked", "edge", "obstacle"),
    [
        (2.9, (2.8, 3.1), 3, "at 3 the orbit has a flip"),
        (3.835, (3.8, 3.84), 1 + 8**0.5, "at 3.82842712 the orbit has a fold"),
    ],
)
def test_a_window_across_a_bifurcation_is_refused_or_keeps_the_part_before_it(value, asked, edge, obstacle):
    refusal = prover.certify_window(logistic(value), low=asked[0], high=asked[1], partial=False)
    assert refusal.archive is None and obstacle in refusal.reason
    low, high = map(float, re.search(r"`--from (\S+) --to (\S+)`", refusal.reason).groups())
    assert {low, high} & {*asked} and prover.certify_window(logistic(value), low=low, high=high).proved

    result = prover.certify_window(logistic(value), low=asked[0], high=asked[1])
    low, high = result.facts.parameter_interval
    assert result.json()["verdict"] == "not proved" and f"[{low}, {high}]" in result.reason
    assert obstacle in result.reason
    assert low < value < high and not low <= edge <= high and min(abs(low - edge), abs(high - edge)) < 0.01


def test_a_bifurcation_that_the_search_steps_over_stops_the_proof():
    """The multiplier leaves the unit circle only within 0.01 of 0.3."""
    spike = FormulaFamily(lambda r, x: [1.1 * x / (1 + 1000 * (r - 0.3) ** 2)], [0.1], "spike", 0.0)
    result = prover.certify_window(spike, low=0, high=1)
    assert not result.proved and result.facts.parameter_interval[1] < 0.29


@pytest.mark.parametrize(
    ("certify", "family", "reason"),
    [
        (prover.certify_flip, logistic(2.5), "no flip"),
        (prover.certify_fold, logistic(2.95), "no fold"),
        (prover.certify_fold, logistic(1.05), ""),  # transcritical
        (prover.certify_fold, logistic(3.05), ""),  # the 2-cycle merges with the fixed point
        (prover.certify_window, logistic(3.9), "does not settle"),
    ],
)
def test_what_is_not_there_is_not_proved(certify, family, reason):
    result = certify(family)
    assert result.archive is None and reason in result.reason


def test_an_unstable_orbit_has_no_window():
    result = prover.certify_window(logistic(3.2), low=3.1, high=3.3, centers=[[0.69]])
    assert result.archive is None and "needs an attracting orbit" in result.reason


@pytest.mark.parametrize(
    "options",
    [
        {"low": 2.5},
        {"low": 2.5, "high": 2.5},
        {"low": 2, "high": np.nan},
        {"low": 0, "high": 1e300},
        {"low": "a", "high": 1},
        {"vary": "alpha"},
        {"period": 0},
    ],
)
def test_bad_arguments_are_refused(options):
    with pytest.raises(BadInput):
        prover.certify_window(logistic(2.5), **options)


def test_one_of_two_parameters_is_varied_by_its_name():
    henon = FormulaFamily(
        lambda a, b, x, y: [1 - a * x**2 + y, b * x], [0.1, 0.1], "Hénon", {"a": 0.15, "b": 0.5}
    )
    low, high = cases.flip(henon, "a").facts.parameter_interval
    assert low <= 3 * 0.5**2 / 4 <= high
    assert henon.along("b", "a").step(np.ones((1, 2)), np.array([[3.0, 5.0]])).tolist() == [[-3, 3]]
    for vary in None, "c":
        with pytest.raises(BadInput, match="vary"):
            cases.flip(henon, vary)


@pytest.mark.parametrize("formula", [lambda r, x: [x / 2], lambda r, x: [x / 2 + r]])
def test_a_straight_branch(formula):
    assert prover.certify_window(FormulaFamily(formula, [0.3], "line", 0.0), low=-1, high=1).proved


@pytest.mark.parametrize(
    "ends", [(2.418590626589472, 2.4285906265894717), (2.449543508709194, 2.449543508709195), (0.0, 1e-300)]
)
def test_the_printed_window_holds_the_one_asked_for(ends):
    low, high = prover.certify_window(logistic(ends[0]), low=ends[0], high=ends[1]).facts.parameter_interval
    assert low <= ends[0] < ends[1] <= high


def test_a_search_that_stops_short_in_silence_proves_only_a_part(monkeypatch):
    monkeypatch.setattr("prover.search.marching.Walker.reach", lambda _, goal, __: (min(goal, 2.5), None))
    assert "only the part [2.4, 2.5]" in prover.certify_window(logistic(2.5), low=2.4, high=2.6).reason


def test_a_steep_fold_prints_a_true_interval():
    turn = 1 + 1e-12
    steep = FormulaFamily(lambda r, x: [x + 1e7 * (r - turn) - x * x], [0.3], "steep", turn + 2e-9)
    low, high = cases.fold(steep).facts.two_orbits_interval
    assert turn < low <= high


def test_too_little_effort_is_raised(monkeypatch):
    monkeypatch.setattr("prover.certify.window.EFFORT", Effort(24, 36))
    family = FormulaFamily(lambda r, x: [r * np.cos(x)], [0.3], "cosine", 0.8)
    (piece,) = prover.certify_window(family, low=0.7, high=0.9).archive.claim.pieces
    assert piece.phases[0].hints.value_bits > 24


@pytest.mark.parametrize(
    ("flips", "gain"),
    [
        ((0.955, 0.956, 1), 1),  # the multiplier moves so slowly that the interval is widened
        ((0.955, 0.956, 1), 1e4),
        ((0.955, 0.95501, 1), 1e4),
        ((0.9501, 0.9502, 0.9503), 1e5),
        ((0.94, 0.939, 0.9605), 1e3),
    ],
)
def test_the_nearest_of_close_flips_is_taken(flips, gain):
    def formula(r, x):
        return [r + (-1 + gain * math.prod(flip - r for flip in flips)) * (x - r) + (x - r) ** 2]

    low, high = cases.flip(FormulaFamily(formula, [0.95], "close", 0.95)).facts.parameter_interval
    assert [flip for flip in flips if low <= flip <= high] == [flips[0]]


def test_the_nearest_of_close_folds_is_taken():
    """The branch r = φ(x) has a fold at each zero of φ′."""
    curve = np.polynomial.Polynomial.fromroots([0.2, 0.199, 0.1]).integ() * 100

    def formula(r, x):
        return [x + r - sum(float(term) * x**power for power, term in enumerate(curve.coef) if power)]

    family = FormulaFamily(formula, [0.3], "close", curve(0.3))
    assert cases.fold(family).facts.parameter_interval == pytest.approx([curve(0.2)] * 2, abs=1e-10)


def test_a_fold_next_to_a_cusp():
    """The other fold is at −λ, and the multiplier between them is at most 1.004."""
    cubic = FormulaFamily(lambda r, x: [x + r + x / 256 - x**3], [0.3], "cubic", 0.01)
    with ctx.workprec(100):
        true = -2 * (1 / arb(768)) ** 1.5
    assert holds(cases.fold(cubic).facts.parameter_interval, true)
