"""Forged sizes and tubes are rejected, at the first level if that can see the fault."""

import json
import tracemalloc

import numpy as np
import pytest
from msgspec.structs import replace

import audits
from prover import certify_fate, certify_orbit
from tests import cases
from tests.audits.mutants import get, put, scaled
from tests.maps import logistic
from witnesses.archive import MANIFEST, ArchiveError, decode, write
from witnesses.numbers import Array, Dyadic
from witnesses.records.claims import Orbits
from witnesses.statements.orbits import OrbitsFacts

BASIN = "claim", "orbits", 0, "stability"
TUBES = {  # the archive, and the place in it
    "orbit": ("orbit", (*BASIN, "tube")),
    "fate's orbit": ("fate", ("claim", "orbit", "stability", "tube")),
    "fate": ("fate", ("claim", "tube")),
}


@pytest.fixture(scope="module")
def proofs(tmp_path_factory):
    """An orbit of period 2, a fate of a few steps into it, and the audit of any changed copy."""
    folder = tmp_path_factory.mktemp("tubes")
    problem = cases.problem(folder, "llama", (), 4, 0.3, width=8, layers=1, inner=6)
    orbit = certify_orbit(problem)
    fate = certify_fate(problem, start=orbit.centers()[0][0] + 2.0**-13)
    inside = certify_fate(problem, start=orbit.centers()[0][0])  # also in the basin that needs no tube
    assert len(orbit.archive.models) == 2 and 2 <= len(fate.archive.claim.models) <= 4

    def audited(archive, **options):
        write(archive, folder / "forged.zip")
        return audits.audit(folder / "forged.zip", model=folder / "model", **options)

    return {"orbit": orbit.archive, "fate": fate.archive, "inside": inside.archive}, audited


def changed(archive, path, change):
    return put(archive, path, change(get(archive, path)))


def by(bits):
    return lambda x: scaled(x, bits) if isinstance(x, Dyadic) else Array.of(x.integers(), x.exponent + bits)


def negated(x):
    return Dyadic(-x.mantissa, x.exponent)


def zero(_):
    return Dyadic(0, 0)


def entries(change):
    return lambda array: Array.of(change(array.integers()), array.exponent)


def test_the_honest_archives_are_verified(proofs):
    archives, audited = proofs
    assert [audited(archive).verdict for archive in archives.values()] == ["verified"] * 3


@pytest.mark.parametrize(
    ("path", "change", "reason"),
    [
        ((), lambda x: x[:1], "sizes, not 2"),
        ((), lambda x: x * 2, "sizes, not 2"),
        ((), lambda x: list(map(by(20), x)), "s ≤ R"),
        ((), lambda x: list(map(by(-1), x)), "κ r_t ≤ s"),
        ((0,), negated, "positive"),
        ((1,), zero, "positive"),
        ((0,), by(-3), "κ r_t ≤ s"),
        ((1,), by(-3), "≤ s′"),
    ],
)
def test_forged_sizes(proofs, path, change, reason):
    archives, audited = proofs
    assert reason in audited(changed(archives["orbit"], (*BASIN, "sizes", *path), change)).reason


def test_the_last_size_must_lead_into_the_first(proofs):
    archives, audited = proofs
    forged = archives["orbit"]
    for field in "sizes", "radii":
        forged = changed(forged, (*BASIN, field, 0), by(-8))
    assert "phase 1: q s + κ′ gap ≤ s′" in audited(forged).reason


@pytest.mark.parametrize("tube", TUBES)
@pytest.mark.parametrize(
    ("path", "change", "reason"),
    [
        (("logit_tolerance",), zero, "positive"),
        (("logit_tolerance",), negated, "positive"),
        (("state_tolerance",), negated, "positive"),
        (("state_tolerance",), by(8), "η ≤ th"),
        (("sections",), lambda x: x[1:], "sections, not"),
        (("sections",), lambda x: x + x[:1], "sections, not"),
        (("sections", 0, "floor"), by(-12), "η ≤ the floor"),
        (("sections", -1, "floor"), by(-12), "η ≤ the floor"),
        (("sections", -1, "floor"), negated, "0 < the floor"),
        (("sections", -1, "axes"), entries(lambda x: x[1:]), "shape"),
        (("sections", -1, "axes"), entries(lambda x: x[None]), "shape"),
        (("sections", -1, "axes"), entries(lambda x: np.tile(x, 9)), "shape"),
        (("sections", -1, "shares"), lambda x: x[1:], "shares, not 4"),
        (("sections", -1, "shares", 2), negated, "positive"),
        (("sections", -1, "shares", 1), zero, "positive"),
        (("sections", 0, "shares", 3), lambda _: Dyadic(1, 0), "the shares ≤ 1"),
    ],
)
def test_forged_tubes_that_the_first_level_sees(proofs, tube, path, change, reason):
    (archives, audited), (name, place) = proofs, TUBES[tube]
    assert reason in audited(changed(archives[name], (*place, *path), change), witnesses_only=True).reason


@pytest.mark.parametrize("tube", ["orbit", "fate"])
@pytest.mark.parametrize(
    ("path", "change"),
    [
        (("sections", -1, "floor"), by(3)),
        (("sections", -1, "axes"), by(2)),
        (("sections", -1, "axes"), by(-1)),
        (("sections", -1, "axes"), entries(lambda x: x[::-1])),
        (("sections",), lambda x: x[::-1]),
        *((("sections", -1, "shares", part), by(-10)) for part in range(4)),
    ],
)
def test_forged_tubes_that_only_the_checkpoint_refutes(proofs, tube, path, change):
    (archives, audited), (name, place) = proofs, TUBES[tube]
    reason = audited(changed(archives[name], (*place, *path), change)).reason
    assert reason.startswith("local model") and ": the tube: " in reason


@pytest.mark.parametrize("field", ["logit_tolerance", "state_tolerance"])
def test_an_inflated_tolerance(proofs, field):
    """By a half. The fate's is inflated with its orbit's, and its first step is the first to be checked."""
    archives, audited = proofs

    def inflated(tube):
        tube = changed(tube, [field], lambda x: Dyadic.of(1.5 * float(x)))
        floors = (max(float(x.floor), float(tube.state_tolerance)) for x in tube.sections)
        return replace(
            tube,
            sections=[replace(x, floor=Dyadic.of(b)) for x, b in zip(tube.sections, floors, strict=True)],
        )

    forged = {name: archives[name] for name in ("orbit", "fate")}
    for name, place in TUBES.values():
        forged[name] = changed(forged[name], place, inflated)
    for archive in forged.values():
        assert audited(archive, witnesses_only=True).verdict == "consistent"
        assert "local model 0: the tube: the set's image" in audited(archive).reason


def test_only_a_closed_tube_needs_gaps_below_its_tolerance(proofs):
    archives, audited = proofs
    orbit, fate = (
        changed(archives[x], (*TUBES[x][1], "state_tolerance"), by(-60)) for x in ("orbit", "fate")
    )
    assert "gap < η" in audited(orbit, witnesses_only=True).reason
    assert audited(fate).verdict == "verified"


def test_a_fate_leans_on_the_tube_of_its_orbit(proofs):
    archives, audited = proofs
    fate, closed = archives["fate"], TUBES["fate's orbit"][1]
    for forged, reason in [
        (put(archives["inside"], closed, None), "the orbit has no tube"),
        (changed(fate, (*closed, "logit_tolerance"), by(-8)), "ε ≤ that of the orbit"),
        (changed(fate, (*closed, "state_tolerance"), by(-8)), "η ≤ that of the orbit"),
        (changed(fate, (*closed, "logit_tolerance"), by(1)), "the tube: the set's image"),
        (changed(fate, ("claim", "phase"), lambda phase: 1 - phase), ""),
    ]:
        assert reason in audited(forged).reason


def test_one_local_model_carries_one_section(proofs):
    """The last section would otherwise replace an earlier one, which then no task confirms."""
    archives, audited = proofs
    claim = archives["fate"].claim
    again, closed = [claim.orbit.models[claim.phase - i] for i in (0, 1)], claim.orbit.stability.tube
    sections = claim.tube.sections + [closed.sections[claim.phase - i] for i in (0, 1)]
    longer = replace(
        claim,
        models=claim.models + again,
        rates=claim.rates + claim.rates[-2:],
        tube=replace(claim.tube, sections=sections),
    )
    wider = [replace(model, radius=scaled(model.radius, 10)) for model in archives["fate"].models]
    assert "already has a section" in audited(replace(archives["fate"], claim=longer, models=wider)).reason


def test_a_map_without_logits_has_no_tube(proofs):
    archives, audited = proofs
    archive, tube = certify_orbit(logistic(3.2)).archive, get(archives["orbit"], (*BASIN, "tube"))
    assert "logits" in audited(put(archive, (*BASIN, "tube"), tube), witnesses_only=True).reason


def test_points_are_placed_in_a_section_just_if_they_lie_in_it(proofs, tmp_path):
    archive = proofs[0]["orbit"]
    write(archive, tmp_path / "orbit.zip")
    section, center = get(archive, (*BASIN, "tube", "sections", 1)), archive.models[1].center.floats()
    axes = section.axes.floats()
    root = np.linalg.cholesky(axes @ axes.T + np.eye(len(axes)) * float(section.floor) ** 2)
    for share in 0.999, 1.001:
        places = audits.basin(tmp_path / "orbit.zip", center + share * root.T).points
        assert {(place.inside, place.phase) for place in places} == {(share < 1, 1)}


def test_the_orbit_lies_in_the_box_in_which_it_is_said_to_be_the_only_one(tmp_path):
    """The center is moved off the fixed point along one coordinate, and the radii are cut to the least."""
    problem = cases.problem(tmp_path, "llama", (), 4, 1000.0, width=16, layers=1, inner=6)
    archive, miss = certify_orbit(problem, tolerance=False).archive, 2.0**-26
    model, (orbit,) = archive.models[0], archive.claim.orbits
    center = Array.of_floats(model.center.floats() + np.eye(16)[0] * miss)
    loose = {
        "value_error": Dyadic.of(miss / 16),
        "jacobian_error": Dyadic(1, -10),
        "token": replace(model.token, margin=Dyadic(1, -20)),
    }
    basin = replace(orbit.stability, radii=[Dyadic(1, -60)], contraction=Dyadic(15, -4))
    near = Dyadic.of(3 * miss)
    orbit = replace(orbit, radius=near, offset=near, stability=basin, multiplier_bound=Dyadic(1, -1))
    forged = replace(archive, models=[replace(model, center=center, **loose)], claim=Orbits([orbit]))
    write(forged, tmp_path / "forged.zip")
    audit = audits.audit(tmp_path / "forged.zip", model=tmp_path / "model")
    assert audit.verdict == "verified" and OrbitsFacts.of(forged).orbits[0].box_radius_log2 is None
    assert not any("only" in line for line in OrbitsFacts.of(forged).words())


def test_a_small_manifest_of_version_1_stays_small():
    """Its one size is repeated for each radius."""
    stability = {"kind": "attracting", "size": "x" * 2**13, "radii": [0] * 2**13}
    manifest = json.dumps({"version": 1, "claim": {"orbit": {"stability": stability}}}).encode()
    tracemalloc.start()
    try:
        with pytest.raises(ArchiveError):
            decode({MANIFEST: manifest})
        assert tracemalloc.get_traced_memory()[1] < 100 * len(manifest)
    finally:
        tracemalloc.stop()
