"""Known answers for what `follow` says of an event."""

import json

import numpy as np
import pytest
import scipy.linalg

from prover import FormulaFamily, follow_orbit
from prover.search.passages import forecast
from tests import cases
from tests.commands import run
from tests.scan.helpers import float_map, line, plain, write_problem


def sigmoid(z):
    return 1 / (1 + np.exp(-z))


def toy(r, u):
    """The paper's, with r = 1 / T."""
    return [sigmoid(r * (10 * u * (1 - u) - 1))]


def test_the_logistic_map_has_its_superstable_points_and_a_supercritical_flip():
    branch = follow_orbit(line(lambda r, x: [r * x * (1 - x)], 1.5, 0.3), "r", 3.5, doublings=1)
    assert [(o.period, o.value) for o in branch.landmarks] == [
        (1, pytest.approx(2, abs=1e-8)),
        (2, pytest.approx(1 + 5**0.5, abs=1e-8)),
    ]
    first, second = branch.events
    assert first.form.values == pytest.approx({"speed": 1, "c": 9}, rel=1e-5)
    assert second.form.values["speed"] == pytest.approx(2 * 6**0.5, rel=1e-5)  # μ = 4 + 2r − r²
    assert "c = 9: supercritical, with the doubled orbit above" in branch.words()


def test_a_subcritical_flip():
    branch = follow_orbit(line(lambda r, x: [-r * x - 2 * x**3], 0.5, 0.1), "r", 1.5)
    assert branch.events[0].form.values == pytest.approx({"speed": 1, "c": -2}, rel=1e-5)
    assert "subcritical, with the doubled orbit below" in branch.words()


@pytest.mark.parametrize(
    ("formula", "vanishing"),
    [
        (lambda r, x: [-r * x], ["c"]),
        (lambda r, x: [r * x - x**3], ["a", "b"]),
        (lambda r, x: [r * x - x * x], ["a"]),
    ],
)
def test_a_linear_flip_a_pitchfork_and_a_transcritical_crossing_are_not_generic(formula, vanishing):
    branch = follow_orbit(line(formula, 0.6, 0.1), "r", 1.3, first_event=True)
    assert (branch.events[0].value, branch.events[0].form.vanishing) == (pytest.approx(1), vanishing)
    assert not branch.json()["events"][0]["generic"] and "not generic" in branch.words()


def test_the_toy_of_the_paper():
    def orbit(slope, offset):
        family = line(lambda r, u: [sigmoid(r * (slope * u + offset))], 1.0, 0.9)
        return sorted(follow_orbit(family, "r", 1.1, strides=1).orbits[0].centers.ravel())

    assert orbit(6, -2.5) == pytest.approx([0.9638430], abs=1e-7)
    assert orbit(-6, 3) == pytest.approx([0.0707202, 0.9292798], abs=1e-7)
    (flip,) = follow_orbit(line(toy, 0.5, 0.6), "r", 1.5).events
    (fold,) = follow_orbit(line(toy, 6.0, 0.0), "r", 4).events
    assert (flip.event, fold.event) == ("flip", "fold")
    assert [flip.value, fold.value] == pytest.approx([1.0898925, 4.8346801], abs=1e-7)


def test_the_delayed_logistic_map_has_a_neimark_sacker_point():
    branch = follow_orbit(line(lambda r, x, y: [r * x * (1 - y), x], 1.2, 0.2, 0.2), "r", 2.2)
    (found,) = branch.json()["landmarks"]
    assert (found["kind"], branch.events) == ("neimark-sacker", [])
    assert [found["value"], found["angle"]] == pytest.approx([2, np.pi / 3], abs=1e-8)


@pytest.mark.parametrize(
    "formula",
    [
        lambda r, x, y: [3 * x + y, (r - 1) * x + 0.5 * y],  # a complex pair outside the circle turns real
        lambda r, x, y: [2 * x, (0.8 + r / 4) * y],  # two real multipliers have the product 1
    ],
)
def test_what_is_no_neimark_sacker_point(formula):
    assert not follow_orbit(line(formula, -2.0, 0, 0), "r", 0.5, centers=[[0.0, 0.0]]).landmarks


def test_a_superstable_point_of_a_second_multiplier():
    (found,) = follow_orbit(line(lambda r, x, y: [0.5 * x + y, r * y], -0.3, 0, 0), "r", 0.4).landmarks
    assert (found.landmark, found.value) == ("superstable", pytest.approx(0, abs=1e-8))


def test_the_papers_passages_are_forecast_and_measured():
    distances, laps = [3e-6, 1e-5, 3e-5, 1e-4], [144, 71, 34, 14]
    assert [forecast(-4.834, -25.4285, distance) for distance in distances] == laps
    family = line(lambda r, u, y: [u - 4.834 * r - 25.4285 * u * u, y / 2 + u], -1e-3, 0.01, 0)
    branch = follow_orbit(family, "r", 1e-3, first_event=True, passages=distances)
    (fold,) = branch.json()["events"]
    assert fold["coefficients"]["a"] * fold["coefficients"]["b"] == pytest.approx(4.834 * 25.4285, rel=1e-5)
    assert [(own["forecast"], own["measured"]) for own in fold["passages"]] == [(n, n) for n in laps]
    assert [own["value"] for own in fold["passages"]] == pytest.approx(distances, abs=1e-10)
    assert "two orbits lie below" in branch.words() and "144 laps forecast, 144 measured" in branch.words()


def test_a_trajectory_that_settles_on_the_way_has_no_passage():
    family = line(lambda r, u: [u + r + 0.1 * u * u - u**3], -1e-5, -0.02)
    (fold,) = follow_orbit(family, "r", 1e-4, first_event=True, passages=[1e-3, 1e-12]).events
    assert [(bool(own.forecast), own.measured) for own in fold.passages] == [(True, None), (False, None)]


def test_memory_moves_a_flip_to_where_the_multiplier_says():
    """The multiplier is (1 − β)(2 − r) + β."""
    family = FormulaFamily(
        lambda r, m, x: [(1 - m) * r * x * (1 - x) + m * x], [0.6], "", {"r": 3.5, "m": 0.5}
    )
    branch = follow_orbit(family, "m", 0)
    assert [o.value for o in branch.events] == pytest.approx([0.2], abs=1e-8)
    assert branch.events[0].form.values["speed"] == pytest.approx(-2.5, rel=1e-5)


def dense_form(problem, name, orbit):
    """Kuznetsov's formulas, on differences of the return map."""

    def turn(x, shift=0.0):
        step = float_map(problem, **{name: orbit.value + shift}).step
        for _ in orbit.centers:
            x = step(x)
        return x

    def jacobian(x, shift=0.0):
        return (turn(x + 1e-5 * eye, shift) - turn(x - 1e-5 * eye, shift)).T / 2e-5

    x, eye, h = orbit.centers[0], np.eye(orbit.centers.shape[1]), 1e-4
    values, left, right = scipy.linalg.eig(m := jacobian(x), left=True)
    q = right[:, index := np.abs(values - (1 if orbit.event == "fold" else -1)).argmin()].real
    q *= np.sign(q[np.abs(q).argmax()])
    reader = left[:, index].real / (left[:, index].real @ q)
    slope, (below, above) = (turn(x, 1e-6) - turn(x, -1e-6)) / 2e-6, (jacobian(x + s * q) for s in (-h, h))
    bend = (above - below) / (2 * h)
    if orbit.event == "fold":
        return {"a": reader @ slope, "b": reader @ bend @ q / 2}
    second, drift = np.linalg.solve(eye - m, np.transpose([bend @ q / 2, slope])).T
    speed = -reader @ (bend @ drift + (jacobian(x, 1e-6) - jacobian(x, -1e-6)) @ q / 2e-6)
    return {"speed": speed, "c": reader @ (bend @ second + (above + below - 2 * m) @ q / (6 * h * h))}


def test_the_normal_forms_of_a_network_from_the_command_line(tmp_path):
    write_problem(tmp_path / "p.toml", problem := plain(tmp_path, 3).replace(log10_temperature=0.35))
    options = "--vary", "log10_temperature", "--to", 0.1, "--doublings", 1, "--passage", 1e-6, "--json"
    facts = json.loads(run("follow", tmp_path / "p.toml", *options).stdout)
    branch = follow_orbit(problem, "log10_temperature", 0.1, doublings=1, passages=[1e-6])
    assert facts == branch.json() and [o.event for o in branch.events] == ["flip", "fold", "flip"]
    for orbit in branch.events:
        assert orbit.form.values == pytest.approx(dense_form(problem, "log10_temperature", orbit), rel=2e-3)
    (passage,) = branch.events[1].passages
    assert passage.distance == 1e-6 and passage.forecast > 30


def test_a_normal_form_with_memory_needs_few_directions_of_a_wide_network(tmp_path):
    problem = cases.problem(tmp_path, "gpt2", seed=4, temperature=1.0, width=64, vocabulary=300, inner=96)
    (flip,) = follow_orbit(problem := problem.replace(memory=0.5), "log10_temperature", -0.7).events
    assert flip.form.values == pytest.approx(dense_form(problem, "log10_temperature", flip), rel=2e-3)
