"""The shipped certificates, and the main job on the real model."""

import json
import re
import shlex

import pytest

import audits
from prover import show
from tests.commands import run
from tests.manual import ROOT, examples

CERTIFICATES = ROOT / "certificates"


@pytest.mark.parametrize("path", sorted(CERTIFICATES.glob("*.zip")), ids=lambda path: path.stem)
def test_every_certificate_is_consistent_and_listed(path):
    assert audits.audit(path, witnesses_only=True).verdict == "consistent"
    assert f"`{path.name}`" in (CERTIFICATES / "README.md").read_text()


@pytest.mark.real
@pytest.mark.parametrize("name", ["steered-fixed", "pythia"])
def test_a_certificate_is_verified_in_full(name):
    assert audits.audit(CERTIFICATES / f"{name}.zip").verdict == "verified"


def without_bounds(text):
    """Their digits depend on the machine."""
    return re.sub(r"\d+\.\d+(e-\d+)?|2\^-\d+", "#", text)


@pytest.mark.real
def test_the_readme_proves_the_five_cycle_as_printed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    proof, audit = [line for line in examples(ROOT / "README.md") if line.text.startswith("orbitproof")][:2]
    done = run(*shlex.split(proof.text)[1:])
    assert (done.exit_code, without_bounds(done.stdout)) == (0, without_bounds(proof.output))

    archive, shipped = show("france.zip"), show(CERTIFICATES / "france.zip")
    assert archive.subject() == shipped.subject()
    assert audit.output.startswith(f"france.zip: verified: {archive.facts.title()}\n")
    expected = json.loads((ROOT / "problems/smollm2/expected.json").read_text())["france"]
    (orbit,) = archive.facts.orbits
    assert (orbit.period, orbit.stability) == (5, "attracting")
    assert expected["text"] in 2 * orbit.text
    assert expected["leading_multiplier"] <= orbit.multiplier_bound <= 0.01
    assert 0 <= expected["min_margin"] - orbit.min_margin <= 1e-4
    assert min(orbit.box_radius_log2, orbit.basin_radius_log2) >= -27
    assert orbit.logit_tolerance > 5e-5


def test_the_tutorial_quotes_its_theorem():
    theorem = without_bounds(show(CERTIFICATES / "france.zip").words())
    assert theorem in without_bounds((ROOT / "docs/tutorial.md").read_text())


@pytest.mark.parametrize("name", ["france", "france-fate", "france-window", "chaos"])
def test_the_readme_quotes_the_certificates(name):
    assert show(CERTIFICATES / f"{name}.zip").words().splitlines()[0] in (ROOT / "README.md").read_text()


@pytest.mark.parametrize("name", ["flip-three", "flip-six", "fold"])
def test_a_shipped_bifurcation_is_where_floats_put_it(name):
    expected = json.loads((ROOT / "problems/smollm2/expected.json").read_text())[name]
    facts = show(CERTIFICATES / f"{name}.zip").facts
    low, high = facts.parameter_interval
    assert (
        high - low <= 1e-6 and low - 1e-7 <= expected.get("flip_at", expected.get("fold_at")) <= high + 1e-7
    )
    assert {(orbit.period, orbit.stability) for orbit in facts.orbits} == {
        (expected["period"], stability) for stability in ("attracting", "unstable")
    }


def test_the_shipped_cusp_is_where_trace_puts_it():
    facts = show(CERTIFICATES / "cusp.zip").facts
    for (low, high), traced in zip(facts.parameter_box, (-0.03793791, 0.01003873), strict=True):
        assert traced - 1e-8 <= low <= high <= traced + 1e-8
    assert facts.coefficients["c"] == pytest.approx((-11.62, -11.62), abs=0.005)
