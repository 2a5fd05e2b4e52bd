"""The first level: a mutant passes only if the lemmas still give its claim."""

import math

import numpy as np
import pytest
from msgspec.structs import replace

from audits.outcomes.failures import Rejected
from audits.verdicts.audit import derive
from tests.audits.mutants import get, mutations, put, rewritten, scaled
from tests.audits.reference import excess
from witnesses.archive import read
from witnesses.numbers import Array, Dyadic
from witnesses.records.claims import HSet, Orbits, Undecided
from witnesses.records.subjects import Custom

UNCHECKED = {("producer",), ("subject", "name")}
CLOSE = 1e-6


def passes(archive):
    try:
        return archive is not None and bool(derive(archive))
    except Rejected:
        return False


def refuse(archive, reason):
    with pytest.raises(Rejected, match=reason):
        derive(archive)


@pytest.mark.parametrize("kind", ["attracting", "unstable", "pair", "fate", "chaos"])
def test_every_field_and_array(henon_archives, kind):
    archive = put(henon_archives[kind], ("subject",), Custom("Hénon"))  # the first level reads no formula
    assert passes(archive) and excess(archive) <= 0
    fields, guarded = set(), set()
    for path, value in mutations(archive, steps=(-150, -1, 1, 150)):
        if not path or (path[:2] == ("claim", "orbit") and len(path) > 3):  # the orbits' own cases go deeper
            continue
        mutant = rewritten(put(archive, path, value))
        fields.add(path)
        if passes(mutant):
            assert excess(mutant) < CLOSE, (path, value)
            continue
        guarded.add(path)
        if mutant and isinstance(value, Dyadic | Array):
            assert excess(mutant) > -CLOSE, (path, value)
    assert fields - guarded <= UNCHECKED


@pytest.mark.parametrize("name", ["plain", "varied"])
def test_low_rank_and_dense_norms_agree_with_the_reference(folder, name):
    archive = read(folder / f"{name}.zip")
    orbit = "claim", "orbits", 0
    for path in (*orbit, "multiplier_bound"), (*orbit, "offset"), (*orbit, "stability", "contraction"):
        low, high = float(get(archive, path)) * 2**-100, float(get(archive, path))
        while high > low * 1.00001:
            middle = math.sqrt(low * high)
            low, high = (middle, high) if excess(put(archive, path, Dyadic.of(middle))) > 0 else (low, middle)
        assert passes(put(archive, path, Dyadic.of(high * 1.001)))
        assert not passes(put(archive, path, Dyadic.of(low * 0.99999)))


def test_a_cycle_run_twice_is_not_primitive(henon_archives):
    archive = henon_archives["attracting"]
    orbit = archive.claim.orbits[0]
    norms = replace(orbit.norms, rates=orbit.norms.rates * 2)
    twice = replace(orbit, models=orbit.models * 2, norms=norms, stability=Undecided())
    twice = replace(twice, radius=scaled(orbit.radius, -3), offset=scaled(orbit.radius, -4))
    refuse(replace(archive, claim=Orbits([twice])), "Lemma 11")


def test_an_orbit_does_not_differ_from_itself_at_another_phase(henon_archives):
    archive = henon_archives["attracting"]
    orbit = replace(archive.claim.orbits[0], stability=Undecided(), multiplier_bound=Dyadic(1, 9))
    orbit = replace(orbit, radius=scaled(orbit.radius, -3), offset=scaled(orbit.radius, -4))
    orbit = replace(orbit, norms=replace(orbit.norms, rates=[Dyadic(4, 0)] * 2, ceiling=Dyadic(4, 0)))
    turned = replace(orbit, models=orbit.models[::-1])
    assert passes(replace(archive, claim=Orbits([turned])))
    refuse(replace(archive, claim=Orbits([orbit, turned])), "orbits 0 and 1.*Lemma 11")


def test_stability_cannot_be_swapped(henon_archives):
    path = "claim", "orbits", 0, "stability"
    sink, saddle = henon_archives["attracting"], henon_archives["unstable"]
    refuse(put(sink, path, get(saddle, path)), "instability")
    refuse(put(saddle, path, get(sink, path)), "basin")
    refuse(put(henon_archives["fate"], ("claim", "orbit", "stability"), Undecided()), "attract")
    refuse(put(henon_archives["chaos"], ("claim", "orbit", "stability"), Undecided()), "unstable")


def without_step(archive, position, lists):
    """The step and its local model are taken out, and all lengths and indices agree again."""
    claim, gone = archive.claim, archive.claim.models[position]
    cut = {name: getattr(claim, name)[:position] + getattr(claim, name)[position + 1 :] for name in lists}
    cut["models"] = [index - (index > gone) for index in claim.models if index != gone]
    cut["orbit"] = replace(claim.orbit, models=[index - (index > gone) for index in claim.orbit.models])
    return replace(
        archive, models=archive.models[:gone] + archive.models[gone + 1 :], claim=replace(claim, **cut)
    )


def test_a_step_removed(henon_archives):
    refuse(without_step(henon_archives["fate"], 3, ["rates"]), "Lemma 16")
    chaos = henon_archives["chaos"]
    count = len(chaos.claim.models)
    shorter = [without_step(chaos, position, ["rates", "frames", "sets"]) for position in range(count)]
    for mutant in shorter[: count // 2 : 2]:
        refuse(mutant, "Lemma 18a")
    for mutant in shorter[-6:]:  # next to the saddle, a step may be spare
        assert passes(mutant) == (excess(mutant) <= 0)


def negated(array):
    return Array.of(-array.integers(), array.exponent)


def test_flipped_faces(henon_archives):
    """Which end is which does not matter to a covering. Which faces are the exits does."""
    archive = henon_archives["chaos"]
    path = "claim", "frames", 5
    frame, sizes = get(archive, path), archive.claim.sets[5]
    assert passes(put(archive, path, replace(frame, exits=negated(frame.exits))))
    across = (
        Array.of(x.integers()[::-1] * np.array([[1], [-1]]), x.exponent) for x in (frame.readers, frame.exits)
    )
    refuse(put(archive, path, type(frame)(*across)), "Lemma 18a")
    refuse(
        put(
            archive,
            ("claim", "sets", 5),
            HSet(Dyadic(-sizes.exit.mantissa, sizes.exit.exponent), sizes.entry),
        ),
        "positive",
    )


def test_a_loop_run_backward(henon_archives):
    claim = henon_archives["chaos"].claim
    turned = {name: getattr(claim, name)[::-1] for name in ("models", "frames", "sets", "rates")}
    turned["separator"] = len(claim.models) - 1 - claim.separator
    refuse(replace(henon_archives["chaos"], claim=replace(claim, **turned)), "Lemma 18a")


def test_overlapping_sets(henon_archives):
    """Both forged long loops consist of true coverings, but they make no new itinerary."""
    archive = henon_archives["chaos"]
    claim, saddle = archive.claim, archive.claim.orbit.stability
    home = {"models": claim.orbit.models, "frames": saddle.frames, "sets": claim.orbit_sets}
    idle = replace(claim, **home, rates=saddle.norms.rates * 2, separator=0)
    refuse(replace(archive, claim=idle), "separator")
    doubled = {name: getattr(claim, name) + part + getattr(claim, name) for name, part in home.items()}
    refuse(replace(archive, claim=replace(claim, **doubled, rates=claim.rates * 2)), "separator")


def test_the_entropy_is_bounded_by_the_lengths_of_the_loops(henon_archives):
    archive = henon_archives["chaos"]
    length = len(archive.claim.models) + 1
    most = math.log(np.roots([1, -1, *[0] * (length - 2), -1]).real.max())
    assert passes(put(archive, ("claim", "entropy"), Dyadic.of(most * (1 - 1e-9))))
    refuse(put(archive, ("claim", "entropy"), Dyadic.of(most * (1 + 1e-9))), "Lemma 18a")


def test_an_unused_local_model(henon_archives):
    archive = henon_archives["attracting"]
    refuse(replace(archive, models=archive.models * 2), "local model 2 is not used")
