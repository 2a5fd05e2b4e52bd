"""Shadows and chaotic transients of small maps, against their trajectories in mpmath."""

from fractions import Fraction

import mpmath
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import audits
from audits.outcomes.failures import Rejected
from audits.verdicts.audit import derive
from prover import BadInput, FormulaMap, certify_fate, certify_shadow
from prover.certify import legs
from tests.audits.mutants import mutations, put, rewritten
from tests.maps import henon, logistic
from witnesses.statements.fate import shortest


def trajectory(map_, start, steps):
    """From an array of the archive, with bits to spare."""
    with mpmath.workprec(2500):
        states = [[mpmath.ldexp(int(n), start.exponent) for n in start.integers()]]
        for _ in range(steps):
            states.append(map_.formula(*states[-1]))
        return states


def farthest(states, run):
    with mpmath.workprec(200):
        return max(
            mpmath.norm([a - b for a, b in zip(*pair, strict=True)]) for pair in zip(states, run, strict=True)
        )


def float_run(map_, steps, dtype=float):
    states = [map_.start.astype(dtype)]
    for _ in range(steps):
        states.append(np.array(map_.formula(*states[-1]), dtype))
    return np.array(states)


def coupled(x, y, z, w):
    """Three directions expand."""
    x, y, z = (3.99 * u * (1 - u) for u in (x, y, z))
    return [0.99 * x + 0.01 * y, 0.99 * y + 0.01 * z, 0.99 * z + 0.01 * x, w / 2 + x]


@pytest.mark.parametrize(
    ("map_", "steps", "dtype", "most"),
    [
        (henon(1.4), 300, float, 1e-13),
        (henon(1.4), 200, np.float32, 1e-4),
        (logistic(4), 200, float, 1e-13),
        (logistic(3.2), 40, float, 1e-15),
        (FormulaMap(coupled, [0.3, 0.4, 0.7, 0], "coupled"), 100, float, 1e-12),
    ],
)
def test_the_distance_is_true_and_sharp(map_, steps, dtype, most):
    run = float_run(map_, steps, dtype)
    result = certify_shadow(map_, steps) if dtype is float else certify_shadow(map_, run=run)
    assert np.array_equal(result.centers()[0], run)
    distance = farthest(trajectory(map_, result.archive.claim.legs[0].center, steps), run.tolist())
    assert distance <= result.facts.distance <= min(1.02 * distance, most)
    assert audits.audit(result, witnesses_only=True).verdict == "consistent"
    assert f"within {result.facts.distance} of the run" in result.words()


def test_a_glitch_is_named_and_the_steps_before_it_are_proved():
    """State 21 lies above the largest value of the map, so no trajectory comes near it."""
    run = [0.5]
    for _ in range(20):
        run.insert(0, 0.5 + (0.25 - run[0] / 3.9) ** 0.5)
    run = np.concatenate(
        [np.array(run)[:, None], float_run(FormulaMap(logistic(3.9).formula, [0.975 + 1e-4], ""), 30)]
    )
    reason = certify_shadow(logistic(3.9), run=run, within=1e-5).reason
    assert "a glitch near step 21" in reason and "try at most 20 steps" in reason
    assert certify_shadow(logistic(3.9), 20, run=run, within=1e-5).facts.distance < 1e-14


def test_other_refusals_name_their_step():
    run = float_run(henon(1.4), 30)
    assert "within 1e-20 of the run" in certify_shadow(henon(1.4), run=run, within=1e-20).reason
    run[13] += 1
    assert "state 14 of the run" in certify_shadow(henon(1.4), run=run).reason
    reason = certify_shadow(logistic(4), 1500).reason
    assert "more than 1152 bits" in reason and 800 < int(reason.split()[2]) < 1040
    assert "infinity" in certify_shadow(henon(1.4), 30, start=[9, 9]).reason


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "give the number of steps"),
        ({"steps": 0}, "from 1 to 4096"),
        ({"steps": 2.5}, "from 1 to 4096"),
        ({"steps": 3, "within": 0}, "positive"),
        ({"steps": 3, "within": float("nan")}, "must be a number"),
        ({"run": [[0, 0]]}, "it has 1"),
        ({"run": np.zeros((3, 2)), "steps": 3}, "need 4 states"),
        ({"run": np.zeros((3, 3))}, "rows of 2 numbers"),
        ({"run": np.zeros((5000, 2))}, "at most 4096 steps"),
        ({"run": np.zeros((3, 2)), "start": [0, 0]}, "only one"),
        ({"steps": 3, "start": [Fraction(1, 10), 0]}, "binary64"),
    ],
)
def test_bad_input(arguments, message):
    with pytest.raises(BadInput, match=message):
        certify_shadow(henon(1.4), **arguments)


def test_a_map_with_local_models_alone_has_no_legs():
    class Plain:
        name, start, step, value, local_model = (
            getattr(logistic(3.2), key) for key in ("name", "start", "step", "value", "local_model")
        )

    assert certify_fate(Plain()).archive.claim.models
    for call in lambda: certify_shadow(Plain(), 5), lambda: certify_fate(Plain(), steps=50):
        with pytest.raises(BadInput, match="any precision"):
            call()


def test_too_few_bits_are_made_good(monkeypatch):
    monkeypatch.setattr(legs, "FORMULA", legs.FORMULA._replace(spare=-15))
    archive = certify_fate(logistic(3.835), start=[0.1]).archive
    assert follows(archive) and archive.claim.legs[0].bits > legs.BASE + 40


@pytest.mark.parametrize("start", [0.19, 0.21])
def test_a_chaotic_transient_ends_where_the_exact_trajectory_does(start):
    map_ = logistic(3.9607)
    result = certify_fate(map_, start=[start], steps=1000)
    claim, (cycle,) = result.archive.claim, result.centers()
    steps = len(result.facts.transient_token_ids)
    exact = np.array(trajectory(map_, claim.legs[0].center, steps + 400), float)
    assert exact[0, 0] == start and np.log2(np.abs(3.9607 * (1 - 2 * exact))).cumsum().max() > 100
    assert exact[-1] == pytest.approx(cycle[claim.phase], abs=1e-9)
    assert np.abs(float_run(FormulaMap(map_.formula, [start], ""), steps) - exact[: steps + 1]).max() > 0.5
    assert audits.audit(result, witnesses_only=True).verdict == "consistent"


def test_a_start_next_to_an_unstable_orbit_leaves_it():
    """Float64 takes the rounded fixed point for settled."""
    map_ = logistic(3.2)
    result = certify_fate(map_, start=[1 - 1 / 3.2])
    claim, (cycle,) = result.archive.claim, result.centers()
    steps = len(result.facts.transient_token_ids)
    exact = np.array(trajectory(map_, claim.legs[0].center, steps + 400), float)
    assert steps > 150 and len(cycle) == 2 and exact[-1] == pytest.approx(cycle[claim.phase], abs=1e-9)
    assert audits.audit(result).verdict == "verified"


def test_a_trajectory_that_never_settles_is_refused():
    assert "give --steps" in certify_fate(logistic(4)).reason
    assert "in 50 steps" in certify_fate(logistic(4), steps=50).reason
    assert "more than 1152 bits" in certify_fate(logistic(4), steps=4000).reason


def follows(archive):
    """Lemma S2 in Fractions, for a claim whose shapes fit."""
    claim, r, time = archive.claim, 0, 0
    shadow = hasattr(claim, "run")
    goal = claim.distance.fraction if shadow else claim.orbit.stability.radii[claim.phase].fraction
    for leg in claim.legs:
        radius, gain, defect = (x.fraction for x in (leg.radius, leg.gain, leg.defect))
        if r > radius or min(gain, defect) < 0:
            return False
        if shadow:
            x, c = (
                a.integers().astype(object) * Fraction(2) ** a.exponent
                for a in (claim.run.row(time), leg.center)
            )
            if radius > goal or ((x - c) ** 2).sum() > (goal - radius) ** 2:
                return False
        r, time = gain * r + defect, time + leg.steps
    return r <= goal


@pytest.mark.parametrize("kind", ["shadow", "fate"])
def test_the_first_level_passes_a_mutant_only_if_the_lemma_gives_its_claim(kind):
    result = (
        certify_shadow(henon(1.4), 100) if kind == "shadow" else certify_fate(logistic(3.835), start=[0.1])
    )
    archive, guarded = result.archive, set()
    changes = list(mutations(archive.claim, (-150, 1), ("claim",)))
    changes += mutations(archive.claim.legs[1], (-150, -1, 1, 150), ("claim", "legs", 1))
    for path, value in changes:
        if path[1:2] != ("orbit",) and (mutant := rewritten(put(archive, path, value))):
            try:
                derive(mutant)
            except Rejected:
                guarded.add(path[-1])
            else:
                assert follows(mutant), (path, value)
    own = {"run", "distance", "center", "steps"} if kind == "shadow" else {"center"}
    assert guarded >= own | {"legs", "radius", "gain", "defect", "fixed_start", "text"}


@given(
    st.lists(st.integers(0, 1), min_size=1, max_size=9), st.lists(st.integers(0, 1), min_size=1, max_size=6)
)
def test_the_shortest_statement_spells_the_same_output_and_none_is_shorter(transient, cycle):
    def spelled(opening, loop):
        return (opening + loop * 100)[:100]

    output, (opening, loop) = spelled(transient, cycle), shortest(transient, cycle)
    ways = [
        (i, q) for i in range(10) for q in range(1, 7) if spelled(output[:i], output[i : i + q]) == output
    ]
    assert spelled(opening, loop) == output and (len(opening), len(loop)) == min(ways)
