"""`trace`, and scans that follow an attractor."""

import json
import threading

import numpy as np
import pandas as pd
import pytest

from prover import Axis, BadInput, FormulaFamily, NotProved, follow_orbit, scan_parameters, trace_curve
from prover.files import outputs
from prover.scan.atlas import canonical
from prover.scan.edges import _event, cells_from
from prover.scan.system import System
from prover.search.derivatives import OwnMaps
from prover.search.devices import Device
from prover.search.family import FloatFamily
from prover.search.locus import Locus, nearest_cusp
from prover.search.orbits import trajectory
from tests import cases
from tests.commands import run
from tests.scan.helpers import (
    counted_batches,
    float_map,
    gallas,
    multipliers,
    plain,
    snapshot,
    varied,
    write_problem,
)

HENON = FormulaFamily(lambda a, b, x, y: [1 - a * x * x + y, b * x], [0, 0], "Hénon", {"a": 0.1, "b": 0.3})


@pytest.mark.parametrize(
    ("family", "low", "high"), [(gallas(), 0, 1.5), (gallas(0.752, 0.752, -0.545), 0.748, 0.753)]
)
def test_the_cusp_of_the_map_of_gallas(family, low, high):
    curve = trace_curve(family, "fold", [("a", low, high), ("b", low, high)])
    assert curve.cusps == [pytest.approx([0.75, 0.75], abs=1e-9)] and not curve.endings
    (cusp,) = (orbit for orbit in curve.orbits if orbit.c)
    assert [cusp.centers[0, 0], cusp.c] == pytest.approx([-0.5, -2], abs=1e-5)
    assert sorted(np.argmax(curve.points[:: len(curve.points) - 1], axis=1)) == [0, 1]
    assert np.abs(np.diff(curve.points, axis=0)).max() < (high - low) / 12
    assert "two attracting orbits and a saddle" in curve.words()


@pytest.mark.parametrize(("event", "share"), [("flip", 3 / 4), ("fold", -1 / 4)])
def test_the_curves_of_the_henon_map(event, share):
    curve = trace_curve(HENON, event, [("a", -2, 4), ("b", -1.2, 0.6)], strides=4)
    a, b = np.transpose(curve.points)
    assert np.abs(a - share * (1 - b) ** 2).max() < 1e-9
    assert (b.min(), b.max(), curve.cusps, curve.endings) == (-1.2, 0.6, [], [])
    assert [orbit.bounds_attractor for orbit in curve.orbits] == (np.abs(b) < 1).tolist()


def test_a_curve_that_turns_back_has_no_cusp_and_one_that_closes_ends():
    family = FormulaFamily(lambda a, b, x: [x + x * x + 0.25 - a * a - b * b], [0], "", {"a": 0.7, "b": 0.0})
    curve = trace_curve(family, "fold", [("a", -1, 1), ("b", -1, 1)], strides=8)
    assert (curve.closed, curve.cusps, curve.points[0]) == (
        True,
        [],
        pytest.approx(curve.points[-1], abs=1e-3),
    )
    assert np.linalg.norm(curve.points, axis=1) == pytest.approx(0.5) and np.min(curve.points) < -0.49


@pytest.mark.parametrize("sharpness", [30, 1000])
def test_a_curve_is_followed_round_a_sharp_bend(sharpness):
    def formula(a, b, x):
        return [-(1 + a - 0.9 * b * np.tanh(sharpness * b)) * x + x**3]

    family = FormulaFamily(formula, [0], "", {"a": 0.4, "b": 0.5})
    curve = trace_curve(family, "flip", [("a", -0.2, 1), ("b", -1, 1)], strides=4)
    a, b = np.transpose(curve.points)
    assert np.abs(a - 0.9 * b * np.tanh(sharpness * b)).max() < 1e-8
    assert (b[0], b[-1], curve.endings) == (-1, 1, []) and (np.diff(b) > 0).all()


def test_a_side_can_end_where_it_is_far_from_bounding_an_attractor():
    maps, box = OwnMaps(HENON.step), np.array([(-2, 40), (-6, 0.6)])
    cycle = np.array([[0.875, 0.2625]])
    point, event, values = _event(System(HENON, "ab", Device()), cycle, np.array([0.2, 0.3]), 0, 0.5)
    locus = Locus(maps, event, box, 16, unstable=4)
    others = [mark.point.others for _, mark in locus.marks(point, values)]
    assert sum(other > 4 for other in others) == 1 and "bounds no attractor" in locus.endings[0]


def test_a_fold_of_a_doubled_orbit_ends_at_the_flip_from_which_it_comes():
    family = FormulaFamily(lambda a, b, x: [-(1 + a) * x - b * x**3 + x**5], [0.7], "", {"a": 0.0, "b": 0.5})
    curve = trace_curve(family, "fold", [("a", -0.2, 0.1), ("b", -0.2, 0.6)], centers=[[0.7], [-0.7]])
    a, b = np.transpose(curve.points)
    assert np.abs(a + b * b / 4).max() < 1e-9 and not curve.cusps
    assert b.min() < 0.05 and len(curve.endings) == 1


@pytest.mark.parametrize(("values", "x"), [((0.75, 0.75), -0.5), ((0.76, 0.74), -0.4), ((0.77, 0.77), -0.5)])
def test_the_cusp_next_to_a_rough_cycle(values, x):
    form = nearest_cusp(OwnMaps(gallas().step), np.array([[x]]), values)
    assert form.site.values == pytest.approx((0.75, 0.75), abs=1e-9)
    assert [form.site.states[0, 0], *form.a, form.b, form.c] == pytest.approx([-0.5, 1, -1, 0, -2], abs=1e-5)


def test_a_straight_fold_has_no_cusp():
    with pytest.raises(NotProved, match="no cusp"):
        nearest_cusp(OwnMaps(lambda x, p: x + x * x + p[:, :1] - p[:, 1:]), np.array([[-0.01]]), (0.0, 1e-4))


def check_events(problem, curve, orbits):
    for orbit in orbits:
        own = float_map(problem, **dict(zip(curve.parameters, orbit.values, strict=True)))
        np.testing.assert_allclose(own.step(orbit.centers), np.roll(orbit.centers, -1, axis=0), atol=1e-9)
        assert abs(multipliers(own.step, orbit.centers) - {"flip": -1, "fold": 1}[curve.event]).min() < 1e-6
        assert own.logits(orbit.centers).argmax(axis=1).tolist() == orbit.token_ids


@pytest.mark.parametrize(
    "vary",
    [
        [("temperature", 2, 4), ("alpha", 0.09, 0.11)],
        [("log10_temperature", 0.3, 0.6), ("alpha2", -0.11, -0.09)],
        [("log10_temperature", 0.3, 0.6), ("blend", 0.247, 0.26)],
    ],
)
def test_every_parameter_can_be_traced(tmp_path, vary):
    problem = varied(tmp_path).replace(log10_temperature=0.5)
    curve = trace_curve(problem, "flip", vary, strides=2)
    assert sorted(b for _, b in curve.points)[:: len(curve.points) - 1] == list(vary[1][1:])
    check_events(problem, curve, curve.orbits[::3])


def test_the_flips_of_a_wide_network_lie_where_memory_puts_them(tmp_path):
    """With memory β a fixed point's multiplier μ becomes (1 − β)μ + β."""
    problem = cases.problem(tmp_path, "gpt2", seed=4, temperature=1.0, width=64, vocabulary=300, inner=96)
    vary = [("log10_temperature", -0.7, 0), ("memory", 0, 0.55)]
    curve = trace_curve(problem.replace(memory=0.5), "flip", vary, strides=3)
    assert not curve.endings and len(curve.orbits) > 4
    for orbit in curve.orbits[::2]:
        temperature, memory = orbit.values
        found = multipliers(float_map(problem, log10_temperature=temperature).step, orbit.centers)
        assert abs((1 - memory) * found + memory + 1).min() < 1e-6


def test_a_trace_from_the_command_line_resumes_and_keeps_an_earlier_curve(tmp_path, monkeypatch):
    write_problem(tmp_path / "p.toml", problem := plain(tmp_path, 1).replace(log10_temperature=0.3))
    words = "--event fold --vary log10_temperature 0.2 0.35 --vary memory 0 0.05 --strides 2 --json"
    command = "trace", tmp_path / "p.toml", *words.split(), "-o", tmp_path / "out"
    result = run(*command)
    facts, table = json.loads(result.stdout), pd.read_csv(tmp_path / "out/curve.csv")
    assert (result.exit_code, facts["numerical"], facts["period"], facts["reason"]) == (0, True, 2, None)
    np.testing.assert_allclose(table[facts["parameters"]], facts["points"])
    assert [pytest.approx(0.2482834029, abs=1e-9), 0] in facts["points"]
    first = snapshot(tmp_path / "out")
    with monkeypatch.context() as patch:
        patch.delattr(FloatFamily, "reply")
        assert run(*command).stdout == result.stdout and snapshot(tmp_path / "out") == first
    vary = [("log10_temperature", 0.2, 0.35), ("memory", 0, 0.01)]
    check_events(
        problem, curve := trace_curve(problem, "fold", vary, strides=1, folder=tmp_path / "out"), curve.orbits
    )
    assert snapshot(tmp_path / "out/curve.earlier-1") == first


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("trace --event fold --vary memory 0 0.5", 2, "two parameters"),
        ("trace --event fold --vary temperature 1 2 --vary log10_temperature 0 1", 2, "two different"),
        ("trace --event fold --vary temperature 1 2 --vary blend 0 1", 2, "but not `blend`"),
        ("trace --event fold --vary temperature 2 1 --vary memory 0 0.5", 2, "from low to high"),
        ("trace --event fold --vary temperature 1 2 --vary memory 0 1", 2, "below 1"),
        ("trace --event fold --vary temperature 1 nan --vary memory 0 0.5", 2, "must be a number"),
        ("trace --event fold --vary temperature 1 2 --vary memory 0 0.5 --strides 0", 2, "the strides"),
        ("trace --event flip --vary temperature 8 9 --vary memory 0 0.5", 1, "no flip"),
        ("follow --vary memory --to 0.5 --passage 0", 2, "positive distance"),
        ("scan --vary memory 0 0.5 3 --curves 1", 2, "two parameters"),
        ("scan --vary memory 0 0.5 3 --period 2", 2, "need `follow`"),
        ("scan --vary memory 0 0.5 3 --follow --starts 2", 2, "takes no starts"),
    ],
)
def test_what_cannot_be_done_is_one_line_and_writes_nothing(tmp_path, arguments, status, message):
    write_problem(tmp_path / "p.toml", plain(tmp_path))
    result = run(*arguments.split(), tmp_path / "p.toml", "-o", tmp_path / "out")
    said = result.stderr if status == 2 else result.stdout
    assert (result.exit_code, said.count("\n"), message in said) == (status, 1, True)
    assert not (tmp_path / "out").exists()


def test_a_formula_refuses_a_name_that_it_lacks():
    with pytest.raises(BadInput, match="can vary a and b"):
        trace_curve(HENON, "fold", [("a", 0, 1), ("c", 0, 1)])


def test_two_branches_that_are_saved_at_once_both_stay_whole(tmp_path, monkeypatch):
    first, second = (follow_orbit(HENON, "a", to, strides=1) for to in (0.2, 0.5))
    for name, branch in ("first", first), ("second", second):
        branch.save(tmp_path / name)
    write, made = outputs.write, {id(branch): branch.files("png") for branch in (first, second)}
    # Drawing would hide the race.
    monkeypatch.setattr(type(first), "files", lambda branch, _: made[id(branch)])
    rival = threading.Thread(target=second.save, args=[tmp_path / "out"])

    def disturbed(*arguments):
        write(*arguments)
        if not rival.ident:
            rival.start()
            rival.join(0.3)

    monkeypatch.setattr(outputs, "write", disturbed)
    first.save(tmp_path / "out")
    rival.join()
    assert snapshot(tmp_path / "out/branch.earlier-1") == snapshot(tmp_path / "first")
    assert snapshot(tmp_path / "second").items() <= snapshot(tmp_path / "out").items()


PLANE = [Axis("log10_temperature", 0.15, 0.36, 11), Axis("memory", 0, 0.4, 16)]


def test_a_followed_domain_ends_at_its_curves(tmp_path):
    problem = plain(tmp_path, 1).replace(log10_temperature=0.3)
    scan = scan_parameters(problem, PLANE, tmp_path / "out", follow=True)
    table, curves = (pd.read_csv(tmp_path / "out" / name) for name in ("scan.csv", "curves.csv"))
    assert set(table.numerical_label) == {"periodic", "lost", "unreached"}
    assert [canonical(loop.token_ids) for loop in scan.loops] == [(3, 24), (3, 24, 3, 24)]
    assert sorted(curve.event for curve in scan.curves) == ["flip", "fold"]
    assert len(curves) == sum(len(curve["points"]) for curve in scan.json()["curves"])
    cell, names = np.array([0.021, 0.4 / 15]), scan.grid.names
    for curve in scan.curves:
        check_events(problem, curve, curve.orbits[::4])
    (fold,) = (np.array(curve.points) / cell for curve in scan.curves if curve.event == "fold")
    (flip,) = (np.array(curve.points) / cell for curve in scan.curves if curve.event == "flip")
    coldest = table[table.period == 2].groupby("memory").first().reset_index()[names].to_numpy()
    assert max(cells_from(fold, own / cell) for own in coldest[:8]) < 1
    assert all(cells_from(flip, own / cell) < 1 for own in table[table.period == 4][names].to_numpy())
    for row in table[table.numerical_label == "lost"][::8].itertuples():
        own = float_map(problem, log10_temperature=row.log10_temperature, memory=row.memory)
        kept = next(other for other, _ in scan.grid.neighbours(row.run) if scan.labels[other].period)
        *_, x = trajectory(own.step, np.load(scan.folder / table.centers[kept])[0], 200)
        written = own.logits(np.array([*trajectory(own.step, x, 7)])).argmax(axis=1)
        assert canonical(written) != (3, 24) * 4


def test_an_interrupted_domain_resumes_and_repeats_nothing(tmp_path, undrawn, monkeypatch):
    problem, (calls, stop) = plain(tmp_path, 1).replace(log10_temperature=0.3), counted_batches(monkeypatch)

    def scan(name):
        axes = [Axis("log10_temperature", 0.22, 0.36, 5), Axis("memory", 0, 0.1, 3)]
        return scan_parameters(problem, axes, tmp_path / name, follow=True, curves=0, batch=2).labels

    whole = scan("whole")
    expected, calls[:], stop[:] = calls[:], [], [len(calls) // 2]
    with pytest.raises(KeyboardInterrupt):
        scan("cut")
    assert scan("cut") == whole and calls == expected


def test_an_orbit_that_repels_has_no_domain_and_leaves_the_folder_free(tmp_path, undrawn):
    problem, axes = (
        plain(tmp_path, 3).replace(log10_temperature=0.35),
        [Axis("log10_temperature", 0.2, 0.26, 3)],
    )
    saddle = follow_orbit(problem, "log10_temperature", 0.26).orbits[-1].centers
    with pytest.raises(NotProved, match="does not attract"):
        scan_parameters(problem, axes, tmp_path / "out", follow=True, centers=saddle)
    assert len(scan_parameters(problem, axes, tmp_path / "out", transient=0, measured=40).labels) == 3
