import itertools
import json

import numpy as np
import pandas as pd
import pytest

from prover import NotProved, certify_orbit, follow_orbit
from prover.model.setting import resolve
from prover.search.continuation import Tracer
from prover.search.correction import Aim, corrected
from prover.search.devices import Device
from prover.search.family import FloatFamily
from prover.search.lockstep import replier
from prover.search.orbits import find_cycle, refine_cycle, trajectory
from tests import cases
from tests.commands import run
from tests.scan.helpers import float_map, logistic, multipliers, plain, varied, write_problem


def henon(a):
    return lambda x: np.stack([1 - a * x[:, 0] ** 2 + x[:, 1], 0.3 * x[:, 0]], axis=1)


def test_the_cascade_of_the_logistic_map_has_feigenbaums_ratio():
    points = Tracer(logistic, np.array([[1 - 1 / 2.8]]), 2.8, 3.6, 8).points(5)
    flips = {len(point.states): point.value for point, event in points if event == "flip"}
    assert list(flips) == [1, 2, 4, 8, 16, 32]
    assert [flips[1], flips[2]] == pytest.approx([3, 1 + 6**0.5], abs=1e-8)
    assert (flips[16] - flips[8]) / (flips[32] - flips[16]) == pytest.approx(4.669, abs=2e-3)


@pytest.mark.parametrize(("last", "kind", "value"), [(0.5, "flip", 0.3675), (-0.5, "fold", -0.1225)])
def test_the_fixed_point_of_the_henon_map(last, kind, value):
    first = 0.1 if last > 0 else -0.1
    points = list(
        Tracer(henon, refine_cycle(henon(first), np.array([[1.2, 0.36]])), first, last, 4).points(0)
    )
    assert [(event, point.value) for point, event in points if event] == [
        (kind, pytest.approx(value, abs=1e-8))
    ]
    assert points[-1][0].value == pytest.approx(last if kind == "flip" else -0.1)
    assert abs(points[-1][0].multipliers[0]) > 1


@pytest.mark.parametrize("strides", [1, 8, 50, 125])
def test_a_doubled_cycle_ends_where_it_merges(strides):
    cycle = refine_cycle(logistic(3.2), np.array([[0.513], [0.799]]))
    with pytest.raises(NotProved, match=r"merges with one of period 1 near 3\.0"):
        for _, event in Tracer(logistic, cycle, 3.2, 2.8, strides).points(0):
            assert event is None


def test_a_cascade_of_a_network_from_the_command_line(tmp_path):
    problem = plain(tmp_path, 3).replace(log10_temperature=0.35)
    write_problem(tmp_path / "p.toml", problem)
    options = "--vary", "log10_temperature", "--to", 0.1, "--doublings", 2, "--json", "-o", tmp_path / "out"
    result = run("follow", tmp_path / "p.toml", *options)
    facts, table = json.loads(result.stdout), pd.read_csv(tmp_path / "out/branch.csv")
    assert (result.exit_code, facts["numerical"], facts["reason"]) == (0, True, None)
    assert [(e["kind"], e["period"]) for e in facts["events"][:3]] == [("flip", 1), ("fold", 2), ("flip", 2)]
    a, b, c = (event["value"] for event in facts["events"] if event["kind"] == "flip")
    assert facts["ratios"] == [pytest.approx((b - a) / (c - b))]
    for row in table.dropna(subset="numerical_event").itertuples():
        step = float_map(problem, log10_temperature=row.log10_temperature).step
        found = multipliers(step, np.load(tmp_path / "out" / row.centers))
        assert abs(found - {"flip": -1, "fold": 1}[row.numerical_event]).min() < 1e-5
    row = table[table.period == 4].sort_values("multiplier").iloc[0]
    there = problem.replace(log10_temperature=row.log10_temperature)
    assert certify_orbit(there, centers=[tmp_path / "out" / row.centers]).facts.orbits[0].period == 4
    assert {path.name for path in (tmp_path / "out").glob("*.png")} == {
        "branch.png",
        "branch-multipliers.png",
    }


def test_a_branch_can_stop_at_its_first_event(tmp_path):
    problem = plain(tmp_path, 0).replace(log10_temperature=0.3)
    branch = follow_orbit(problem, "temperature", 0.8, first_event=True)
    assert [orbit.event for orbit in branch.events] == [branch.orbits[-1].event] == ["fold"]
    assert branch.orbits[-1].value == min(orbit.value for orbit in branch.orbits)


@pytest.mark.parametrize(("name", "to"), [("alpha2", 0.0), ("memory", 0.0), ("blend", 0.5)])
def test_every_point_is_an_orbit_of_its_own_map(tmp_path, name, to):
    problem = varied(tmp_path).replace(log10_temperature=0.6)
    branch = follow_orbit(problem, name, to, strides=2)
    assert (branch.ending, branch.orbits[-1].value) == (None, pytest.approx(to, abs=1e-9))
    for orbit in branch.orbits:
        own = float_map(problem, **{name: orbit.value})
        np.testing.assert_allclose(own.step(orbit.centers), np.roll(orbit.centers, -1, axis=0), atol=1e-9)
        assert own.logits(orbit.centers).argmax(axis=1).tolist() == orbit.token_ids


def test_a_wide_branch_with_memory_has_the_flip_that_the_plain_multiplier_gives(tmp_path):
    """With memory β a fixed point's multiplier μ becomes (1 − β)μ + β."""
    problem = cases.problem(tmp_path, "gpt2", seed=4, temperature=1.0, width=64, vocabulary=300, inner=96)
    branch = follow_orbit(problem.replace(memory=0.5), "log10_temperature", -0.7)
    (flip,) = branch.events
    assert (branch.ending, flip.event) == (None, "flip")
    found = multipliers(float_map(problem, log10_temperature=flip.value).step, flip.centers)
    assert abs(found + 3).min() < 1e-5


def test_a_flip_of_the_second_multiplier_is_located_as_well_as_one_of_the_first(tmp_path):
    problem = plain(tmp_path, 1, width=64, vocabulary=300, inner=96).replace(log10_temperature=0.45)
    flip = follow_orbit(problem, "log10_temperature", 0.29).events[2]
    found = multipliers(float_map(problem, log10_temperature=flip.value).step, flip.centers)
    assert flip.event == "flip" and abs(found[0]) > 2 and abs(found + 1).min() < 1e-6


@pytest.mark.parametrize(("temperature", "memory"), [(0.05, 0.0), (0.4, 0.0), (0.4, 0.5)])
def test_a_rough_cycle_is_corrected_with_its_multiplier(tmp_path, temperature, memory):
    own = float_map(plain(tmp_path), log10_temperature=temperature, memory=memory)
    cycle = find_cycle(own.step, trajectory(own.step, own.start))
    rough = cycle + 1e-4 * np.random.RandomState(0).normal(size=cycle.shape)
    found = corrected(lambda _: replier(own.step), rough, 0.0, None, Aim(1e-4), 1.0)
    np.testing.assert_allclose(found.states, cycle, atol=1e-10)
    assert abs(found.resolved[0]) == pytest.approx(abs(multipliers(own.step, cycle)[0]), rel=1e-3)
    assert corrected(lambda _: replier(own.step), rough, 0.0, None, Aim(1e-4), 1e-6) is None


def test_a_branch_does_not_retrace_its_way(tmp_path):
    """A long stride ends just before a fold, where the states have turned."""
    problem = varied(tmp_path).replace(log10_temperature=0.6)
    family = FloatFamily(setting := resolve(problem), ["log10_temperature"], Device(), 1)
    cycle = find_cycle(step := family.at((0.6,)), trajectory(step, setting.start))
    points = Tracer(lambda value: family.at((value,)), cycle, 0.6, -0.3, 8).points(0)
    values = [*itertools.islice((round(point.value, 7) for point, event in points if event), 15)]
    assert values[-2] == -0.1407225 and len(set(values)) == 15


def test_a_search_ends_as_soon_as_its_cycle_is_plain():
    states = trajectory(step := logistic(2.97), np.array([0.3]))
    assert find_cycle(step, states) == pytest.approx(1 - 1 / 2.97, abs=1e-12)
    assert len(list(states)) > 450


def test_a_search_does_not_take_an_attractor_that_the_trajectory_leaves():
    """The start is near 1, which attracts, but beyond the unstable point at 1.002."""

    def step(x):
        return x - 2 * (x - 1) * (x - 1.002) * (x - 1.5)

    assert find_cycle(step, trajectory(step, np.array([1.01]))) == pytest.approx(1.5)


def test_a_multiplier_that_underflows_is_not_a_number(tmp_path):
    problem = cases.cycling(tmp_path, "llama").replace(log10_temperature=-6.0)
    branch = follow_orbit(problem, "log10_temperature", -5.5, strides=1, folder=tmp_path / "out")
    table = pd.read_csv(tmp_path / "out/branch.csv")
    assert table.multiplier.isna().all() and table.resolution.str.contains("below 1e-299").all()
    assert sum(branch.json()["unresolved"].values()) == len(table) and "Not resolved" in branch.words()


def test_no_orbit_to_follow_is_one_line_and_status_1(tmp_path):
    write_problem(tmp_path / "p.toml", plain(tmp_path, 2).replace(log10_temperature=-0.15))
    result = run("follow", tmp_path / "p.toml", "--vary", "memory", "--to", 0.5)
    assert (result.exit_code, result.stdout.count("\n")) == (1, 1)
    assert "does not settle" in result.stdout
