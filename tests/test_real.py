"""The shipped certificates, and the main job on the real model."""

import json
from pathlib import Path

import pytest

import audits
from prover import Problem, certify_orbit, show

ROOT = Path(__file__).parents[1]
CERTIFICATES = ROOT / "certificates"


@pytest.mark.parametrize("path", sorted(CERTIFICATES.glob("*.zip")), ids=lambda path: path.stem)
def test_every_certificate_is_consistent_and_listed(path):
    assert audits.audit(path, witnesses_only=True).verdict == "consistent"
    assert f"`{path.name}`" in (CERTIFICATES / "README.md").read_text()


@pytest.mark.real
@pytest.mark.parametrize("name", ["steered-fixed", "pythia"])
def test_a_certificate_is_verified_in_full(name):
    assert audits.audit(CERTIFICATES / f"{name}.zip").verdict == "verified"


@pytest.mark.real
def test_the_five_cycle_is_proved():
    expected = json.loads((ROOT / "problems/smollm2/expected.json").read_text())["france"]
    (orbit,) = certify_orbit(Problem.load(CERTIFICATES / "france.toml")).facts.orbits
    assert (orbit.period, orbit.stability) == (5, "attracting")
    assert expected["text"] in 2 * orbit.text
    assert expected["leading_multiplier"] <= orbit.multiplier_bound <= 0.01
    assert 0 <= expected["min_margin"] - orbit.min_margin <= 1e-4
    assert min(orbit.box_radius_log2, orbit.basin_radius_log2) >= -27
    assert orbit.logit_tolerance > 5e-5


@pytest.mark.parametrize("name", ["france", "france-fate", "france-window", "chaos"])
def test_the_readme_quotes_the_certificates(name):
    assert show(CERTIFICATES / f"{name}.zip").words().splitlines()[0] in (ROOT / "README.md").read_text()


@pytest.mark.parametrize("name", ["flip-three", "flip-six", "fold", "fold-generic"])
def test_a_shipped_bifurcation_is_where_floats_put_it(name):
    expected = json.loads((ROOT / "problems/smollm2/expected.json").read_text())[
        name.removesuffix("-generic")
    ]
    facts = show(CERTIFICATES / f"{name}.zip").facts
    low, high = facts.parameter_interval
    assert (
        high - low <= 1e-6 and low - 1e-7 <= expected.get("flip_at", expected.get("fold_at")) <= high + 1e-7
    )
    assert {(orbit.period, orbit.stability) for orbit in facts.orbits} == {
        (expected["period"], stability) for stability in ("attracting", "unstable")
    }
