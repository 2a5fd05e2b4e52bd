"""The auditor rejects each change to a generic event that makes it false or unfounded."""

import tracemalloc

import numpy as np
import pytest
from msgspec.structs import replace

import audits
import prover
from audits.first_level import generic
from audits.outcomes.failures import Rejected
from audits.verdicts.audit import derive
from tests.audits.mutants import get, mutations, put, rewritten, scaled
from tests.generic.test_known_events import gallas, henon
from tests.intervals import cases
from witnesses.archive import write
from witnesses.numbers import Array, Dyadic


@pytest.fixture(scope="module")
def archives():
    return {
        "flip": prover.certify_flip(henon(0.9), period=2, generic=True).archive,
        "fold": prover.certify_fold(cases.logistic(3.835), period=3, generic=True).archive,
        "cusp": prover.certify_cusp(gallas()).archive,
    }


def times(bits):
    return lambda number: scaled(number, bits)


def plus(index, bits):
    """Adds 2^bits to some entries."""

    def change(array):
        finer = max(array.exponent - bits, 0)
        integers = array.integers().astype(object) << finer
        integers[index] += 1 << bits - array.exponent + finer
        return Array.of(integers, array.exponent - finer)

    return change


def changed(archive, path, change):
    return put(archive, ("claim", *path), change(get(archive.claim, path)))


COMMON = [
    (("radius",), lambda _: Dyadic(1, -400), "d_0 < R"),
    (("radius",), lambda _: Dyadic(1, -6), "q_t ≤ rest"),
    (("bounds", 0), lambda _: Dyadic(1, -1), "1 ≤ K_m"),
    (("bounds", -1), times(200), "Lemma G"),
    (("errors", 0, 0), times(60), "≤ r"),
    (("errors", 0, 1), times(40), "Newton's step"),
    (("errors", 0, 2), lambda _: Dyadic(1, -20), "Lemma G"),
    (("offset",), times(-8), "Newton's step"),
    (("box",), times(-40), "≤ r"),
    (("rest",), times(-1), "q_t ≤ rest"),
    (("rest",), lambda _: Dyadic(1, 0), "rest < 1"),
    (("reduced",), plus((0, 0), -60), "Newton's step"),
    (("terms", 0), plus(np.s_[:, 0, 0], -30), "‖v‖"),
    (("terms", 0), plus((1, 1, 0), -30), "ℓᵀx_j"),
    (("reader",), lambda x: Array.of(x.integers() * 0, 0), "orthogonal"),
    (("models", 0, "jacobian_error"), lambda _: Dyadic(1, 2), "q_t ≤ rest"),
    (("varied",), lambda varied: ("memory", *varied[1:]), "no such parameter"),
    (("coefficients",), lambda given: {key: ends[::-1] for key, ends in given.items()}, "end of"),
    (("coefficients",), lambda given: dict.fromkeys(given, (Dyadic(-1, 20), Dyadic(1, 20))), "holds 0"),
]
OWN = [
    ("fold", ("reduced",), plus((1, 0), -20), "end of a"),
    ("fold", ("reduced",), plus((0, 1), -20), "end of b"),
    ("flip", ("reduced",), plus((2, 2), -20), "end of speed"),
    ("flip", ("reduced",), plus(np.s_[:, 2], -20), "end of c"),
    ("cusp", ("reduced",), plus((4, 1), -20), "end of determinant"),
    ("cusp", ("reduced",), plus((0, 1), -60), "Newton's step"),
    ("cusp", ("varied",), lambda _: (None, None), "twice"),
    ("flip", ("errors", 2, 3), lambda _: Dyadic(1, -30), "end of speed"),
    ("flip", ("terms", 1), plus((2, 0, 1), -200), "part too early"),
    ("flip", ("models",), lambda models: [models[0]] * 2, "Lemma 11"),
]


@pytest.mark.parametrize(
    ("name", "path", "change", "reason"), [(n, *x) for n in ("flip", "fold", "cusp") for x in COMMON] + OWN
)
def test_the_first_level_rejects(archives, name, path, change, reason):
    with pytest.raises(Rejected, match=reason):
        derive(changed(archives[name], path, change))


def test_a_flip_needs_room_for_its_branch(archives):
    archive = prover.certify_flip(
        prover.FormulaFamily(lambda r, x: [8 * r - x * x], [0.3], "fast", 0.09)
    ).archive
    with pytest.raises(Rejected, match="g_m"):
        derive(put(archive, ("claim", "box"), archive.claim.offset))


@pytest.mark.parametrize("name", ["flip", "cusp"])
def test_every_mutant_gets_a_verdict(archives, name):
    """One that passes still encloses the true coefficients."""
    archive = archives[name]
    true = derive(archive)[0].facts.coefficients
    for path, value in mutations(archive.claim, (-12, 12), ("claim",)):
        if mutant := rewritten(put(archive, path, value)):
            try:
                found = derive(mutant)[0].facts.coefficients
            except Rejected:
                continue
            assert all(found[key][0] <= np.mean(true[key]) <= found[key][1] for key in true), path


@pytest.fixture(scope="module")
def flip(tmp_path_factory):
    return cases.event(tmp_path_factory.mktemp("flip"), "flip", generic=True).archive


@pytest.fixture(scope="module")
def steered(tmp_path_factory):
    return cases.event(tmp_path_factory.mktemp("steered"), "steered fold", generic=True).archive


@pytest.mark.parametrize(
    ("path", "change", "reason"),
    [
        (("parameters",), plus(0, -300), "disturbance"),
        (("models", 0, "center"), plus(3, -300), "disturbance"),
        (("reduced",), plus((1, 1), -70), "line 1, the disturbance"),
        (("terms", 0), lambda x: Array.of(x.integers() >> 400, x.exponent + 400), "Lemma G4"),
        (("bounds", 0), times(-7), "K′_1"),
        (("bounds", 2), times(-36), "K′_3"),
        (("models", 0, "jacobian_error"), times(-10), "≤ ρ"),
        (("models", 0, "token", "margin"), times(1), "lead"),
        (("varied",), lambda _: (1,), "phase 0"),
        (("models", 0, "left"), plus((1, 2), -16), "≤ ρ"),
        (("models", 0, "carry"), lambda _: Dyadic(1, -16), "≤ ρ"),
        (("varied",), lambda _: (2,), "no steering vector"),
    ],
)
def test_the_second_level_rejects(steered, tmp_path, path, change, reason):
    write(changed(steered, path, change), tmp_path / "mutant.zip")
    assert reason in audits.audit(tmp_path / "mutant.zip").reason


@pytest.mark.parametrize(("line", "order"), [(0, 2), (1, 2), (2, 3)])
def test_each_line_of_a_flip_is_followed(flip, tmp_path, line, order):
    write(changed(flip, ("reduced",), plus((line, order - 1), -56)), tmp_path / "mutant.zip")
    assert f"on line {line}, the disturbance ≤ ε_{order}" in audits.audit(tmp_path / "mutant.zip").reason


def test_the_unconfirmed_fields_of_a_model_play_no_part(archives):
    archive = honest = archives["flip"]
    for field in "radius", "value_error", "growth":
        archive = put(archive, ("claim", "models", 0, field), Dyadic(1, 9))
    archive = changed(archive, ("models", 0, "value"), plus(0, 3))
    assert derive(archive)[0].json() == derive(honest)[0].json()


def test_the_subjects_own_value_plays_no_part(steered, tmp_path):
    first, second = steered.subject.steering
    for steering, verdict in (
        ([replace(first, alpha=Dyadic(1, 0)), second], "verified"),
        ([first, replace(second, alpha=Dyadic.of(-0.05 + 1e-16))], "rejected"),
    ):
        write(put(steered, ("subject", "steering"), steering), tmp_path / "a.zip")
        assert audits.audit(tmp_path / "a.zip").verdict == verdict


def test_the_jets_are_unpacked_one_phase_at_a_time(archives):
    """One array may serve all phases, so a small archive can hold far more terms than fit in memory."""
    terms = Array.of(np.full((7, 3, 256), 3), -2)
    tracemalloc.start()
    spread = generic._spread(replace(archives["cusp"].claim, terms=[terms] * 32), [1, 1])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert spread[1] == 2 * (3 + 12) and peak < 2**20


def test_a_generic_fold_has_the_keys_of_any_fold(archives):
    weaker = prover.certify_fold(cases.logistic(3.835), period=3, generic=False).archive
    keys, stated = (derive(archive)[0].json() for archive in (weaker, archives["fold"]))
    assert keys.keys() == stated.keys() and stated["outer"] is None


@pytest.mark.parametrize("name", ["flip", "fold", "cusp"])
def test_the_printed_interval_is_not_said_to_hold_one_event_only(archives, name):
    """It is rounded outward, far beyond the box in which the event is unique."""
    assert f"generic {name} at some " in derive(archives[name])[0].facts.words()[0]
