"""Regions of known families lie inside their fold and flip curves, and boxes across those are refused."""

import itertools
import json
import re

import numpy as np
import pytest
from msgspec.structs import replace

import audits
import prover
from prover.arithmetic.balls import precise
from prover.certify import branches, region
from prover.runtime.errors import NotProved
from prover.theorems import window
from prover.theorems.branches import Phase
from tests.commands import run
from tests.intervals.cases import LOG_T, henon
from witnesses.numbers import Array, Dyadic


def gallas(a, b, start):
    return prover.FormulaFamily(lambda a, b, x: [(a - x * x) ** 2 - b], [start], "gallas", {"a": a, "b": b})


def consistent(result, folder):
    assert result.proved, result.reason
    result.save(folder / "region.zip")
    return audits.audit(folder / "region.zip", witnesses_only=True).verdict == "consistent"


def corners(result):
    return zip(itertools.product(*result.facts.parameter_box), result.centers(), strict=True)


def test_henons_fixed_point_between_its_folds_and_flips(tmp_path):
    """At b = 0.3 it folds at a = −0.1225 and flips at 0.3675."""
    result = prover.certify_region(henon(0.1, 0.3), [("a", -0.04, 0.25), ("b", 0.3, 0.25)])
    (orbit,) = result.facts.orbits
    assert consistent(result, tmp_path) and orbit.period == 1
    assert result.json()["parameter_box"] == [(-0.04, 0.25), (0.25, 0.3)]
    for (a, b), centers in corners(result):
        x = 2 / (1 - b + np.sqrt((1 - b) ** 2 + 4 * a))
        assert np.abs(centers - [x, b * x]).max() < 1e-9
        assert np.abs(np.roots([1, 2 * a * x, -b])).max() < orbit.multiplier_bound < 1


def test_both_fixed_points_in_the_wedge_of_gallass_cusp(tmp_path):
    """At a = b the map is a − x² twice, so they are that map's 2-cycle, (1 ± √(4a − 3)) / 2."""
    for sign in 1, -1:
        result = prover.certify_region(gallas(1, 1, (sign - 1) / 2), [("a", 0.98, 1.02), ("b", 0.98, 1.02)])
        assert consistent(result, tmp_path)
        for (a, b), ((x,),) in corners(result):
            assert abs((a - x * x) ** 2 - b - x) < 1e-9 and abs(4 * x * (a - x * x)) < 0.5
            assert a != b or abs(x + (1 - sign * np.sqrt(4 * a - 3)) / 2) < 1e-9


def test_a_fixed_point_with_memory(tmp_path):
    """The logistic map's has the multiplier (1 − β)(2 − r) + β, so memory keeps it attracting past r = 3."""
    family = prover.FormulaFamily(
        lambda r, m, x: [(1 - m) * r * x * (1 - x) + m * x], [0.6], "memory", {"r": 3.2, "memory": 0.4}
    )
    result = prover.certify_region(family, [("r", 3.1, 3.5), ("memory", 0.3, 0.6)])
    assert consistent(result, tmp_path) and 0.75 < result.facts.orbits[0].multiplier_bound < 1
    assert all(abs(x - 1 + 1 / r) < 1e-9 for (r, _), ((x,),) in corners(result))
    reason = prover.certify_region(family, [("r", 3.1, 3.5), ("memory", 0.1, 0.6)]).reason
    r, memory = map(float, re.search(r"r = (\S+), memory = (\S+) the orbit has a flip", reason).groups())
    assert abs((1 - memory) * (2 - r) + memory + 1) < 1e-7


@pytest.mark.parametrize(
    ("side", "event", "factor"), [((0, 0.45), "flip", 3 / 4), ((-0.2, 0.2), "fold", -1 / 4)]
)
def test_a_box_across_a_curve_is_refused_before_any_proof(side, event, factor, monkeypatch):
    with monkeypatch.context() as patch:
        patch.delattr(branches.FamilyJob, "proved")
        reason = prover.certify_region(henon(0.1, 0.3), [("a", *side), ("b", 0.28, 0.3)]).reason
    a, b = map(float, re.search(rf"at a = (\S+), b = (\S+) the orbit has a {event}", reason).groups())
    assert abs(a - factor * (1 - b) ** 2) < 1e-7
    part = [
        (name, float(low), float(high))
        for name, low, high in re.findall(r"--vary (.) (\S+) ([^ `]+)", reason)
    ]
    assert prover.certify_region(henon(0.1, 0.3), part).proved


def test_an_island_that_the_rays_miss_is_found_by_the_proof(monkeypatch):
    """The multiplier is below −1 about (0.5, 0) alone."""
    monkeypatch.setattr(region, "CUTS", 1)
    family = prover.FormulaFamily(
        lambda a, b, x: [x * (a * a / 4 - a / 4 + b * b / 2 - 0.96)], [0.1], "island", {"a": -1, "b": 1}
    )
    result = prover.certify_region(family, [("a", -1, 1), ("b", -1, 1)])
    assert result.archive is None and "multiplier" in result.reason


@pytest.fixture(scope="module")
def tile():
    return prover.certify_region(henon(0.1, 0.3), [("a", 0.1, 0.11), ("b", 0.29, 0.3)]).archive.claim.pieces[
        0
    ]


@pytest.mark.parametrize("term", [(0, 1), (1, 1), (0, 2)])
@precise
def test_a_multiplier_that_leaves_the_circle_along_the_second_axis(tile, term):
    core = np.zeros((2, 3, 2, 2))
    core[0, 0], core[term] = np.eye(2) / 2, np.eye(2) * -0.625 * (-1) ** term[0]
    with pytest.raises(NotProved, match="unit circle"):
        window.piece([Phase(replace(tile.phases[0], core=Array.of_floats(core)))], (0, 1), (0, 1))


@precise
def test_a_cell_that_is_too_long_is_halved_before_its_sweeps(tile, monkeypatch):
    """With large Jacobians each of the hundreds of sweeps of a diverging norm is dear."""
    core, identity, closed = np.zeros((2, 2, 12, 12)), Array.of(np.eye(12, dtype=np.int64), 0), []
    core[0, 0], core[1, 0], core[0, 1] = np.eye(12) / 2, np.eye(12) / 8, np.eye(12, k=1) / 8
    center, closure = Array.of_floats(np.zeros((1, 1, 12))), window.closure
    phase = replace(tile.phases[0], center=center, left=identity, core=Array.of_floats(core), right=identity)

    def counted(*arguments):
        closed.append(False)
        found, closed[-1] = closure(*arguments), True
        return found

    monkeypatch.setattr(window, "closure", counted)
    assert len(window.piece([Phase(phase)], (0, 1), (0, 1))[0].cells) > 1 and all(closed)


@precise
def test_tiles_that_do_not_join(tile):
    def made(first, second, lift=0.0):
        """The center is a + 4b."""
        (a, da), (b, db) = ((np.mean(side), np.ptp(side) / 2) for side in (first, second))
        center = Array.of_floats(np.array([[[a + 4 * b + lift], [4 * db]], [[da], [0]]]))
        sizes = {"radius": Dyadic.of(0.25), "offset": Dyadic.of(0.125)}
        return replace(
            tile,
            box=window.exactly([first, second]),
            phases=[replace(tile.phases[0], center=center)],
            **sizes,
        )

    others = [made((0, 1), (0, 3)), made((1, 2), (0, 1))]
    window.join([*others, made((1, 2), (1, 3), 0.1)])
    for last, reason in [
        (made((1, 2), (1, 3), 0.2), "same branch"),
        (made((1, 2), (2, 3)), "abut"),
        (made((1, 2), (0.5, 2.5)), "overlap"),
    ]:
        with pytest.raises(NotProved, match=reason):
            window.join([*others, last])


@pytest.mark.parametrize(
    ("family", "vary", "message"),
    [
        (henon(0.1, 0.3), [("a", 0, 1)], "two different"),
        (henon(0.1, 0.3), [("a", 0, 1), ("a", 0, 2)], "two different"),
        (henon(0.1, 0.3), [("a", 0, 1), ("c", 0, 1)], "but not a and c"),
        (henon(0.1, 0.3), [("a", 0, 1), ("b", 1, 1)], "are equal"),
        (henon(0.1, 0.3), [("a", 0, 1), ("b", 0, np.nan)], "must be a number"),
        (henon(0.1, 0.3), ["a", "b"], "a name and its two ends"),
        (henon, [("a", 0, 1), ("b", 0, 1)], "not a function"),
    ],
)
def test_bad_input(family, vary, message):
    with pytest.raises(prover.BadInput, match=message):
        prover.certify_region(family, vary)


@pytest.mark.parametrize("value", [{}, {1: 0.5}, {"a b": 0.5}, {"a": "0.5"}])
def test_bad_parameters_of_a_formula(value):
    with pytest.raises(prover.BadInput, match=r"needs a name|must be a number"):
        prover.FormulaFamily(lambda a, x: [a * x], [0.1], "line", value)


def test_the_commands(folder):
    command, cold = (
        ("certify", "region", "p.toml", "-o", "a.zip", "--json"),
        ("--vary", LOG_T, -0.5201, -0.52),
    )
    for second, message in [
        (("temperature", 0.3, 0.4), "two different"),
        (("memory", 0, 1), "below 1"),
        (("blend", 0, 1), "not `blend`"),
    ]:
        refusal = run(*command, *cold, "--vary", *second)
        assert refusal.exit_code == 2 and message in refusal.output
    proved = run(*command, *cold, "--vary", "memory", 0, 1e-5)
    report, shown = json.loads(proved.stdout), json.loads(run("show", "a.zip", "--json").stdout)
    assert (proved.exit_code, report["parameter_box"]) == (0, [[-0.5201, -0.52], [0, 1e-5]])
    assert shown["orbits"] == report["orbits"] and shown["subject"]["varies"] == [LOG_T, "memory"]
    assert "about many maps" in run("basin", "a.zip").stdout
