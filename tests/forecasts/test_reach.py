import collections
import itertools
import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from prover import BadInput, MarkovChain, NotProved, Prompt, Result, certify_reach, sample_steered
from prover.enclosure import descent, transitions
from prover.model.setting import resolve
from prover.search.floats import FloatMap
from prover.theorems.reach import ONE, lowered
from scripts.simulate_reach import simulate
from tests import cases
from tests.commands import run
from tests.forecasts import examples
from tests.forecasts.examples import holds


@pytest.fixture(scope="module")
def problem(tmp_path_factory):
    return examples.problem(tmp_path_factory.mktemp("reach"))


@st.composite
def chains(draw):
    size = draw(st.integers(1, 5))
    row = st.lists(st.integers(0, 4), min_size=size, max_size=size).filter(any)
    rows = [[Fraction(w, sum(weights)) for w in weights] for weights in (draw(row) for _ in range(size))]
    state = st.integers(0, size - 1)
    return rows, draw(state), sorted(draw(st.sets(state, min_size=1, max_size=2))), draw(st.integers(1, 4))


def hitting_paths(rows, start, goals, steps):
    """Every path that ends at its first goal, with its probability, by enumeration."""
    others = [state for state in range(len(rows)) if state not in goals]
    paths = [
        (*way, goal) for n in range(steps) for way in itertools.product(others, repeat=n) for goal in goals
    ]
    return {path: math.prod(rows[s][t] for s, t in itertools.pairwise((start, *path))) for path in paths}


def walk(size):
    """A walk that drifts away from its last state."""
    return [{max(s - 1, 0): Fraction(2, 3), min(s + 1, size - 1): Fraction(1, 3)} for s in range(size)]


@given(chains(), st.integers(1, 6))
def test_every_statement_holds_the_exact_rational_at_any_budget(case, budget):
    rows, start, goals, steps = case
    result = certify_reach(MarkovChain(rows, start), goals, steps, width=1e-9, budget=budget)
    facts, paths = result.facts, hitting_paths(*case)
    exact = sum(paths.values())
    assert holds(facts.probability, exact)
    assert result.proved == (facts.probability[1] - facts.probability[0] <= 1e-9)
    assert result.proved or budget < len(rows)
    for state in facts.states:
        for n, bounds in enumerate(state.field, 1):
            assert holds(bounds, sum(hitting_paths(rows, state.token_id, goals, n).values()))
    for step in facts.steered_step:
        assert holds(
            step.probability, sum(p for path, p in paths.items() if path[0] == step.token_id) / exact
        )
    listed = [paths[tuple(path.token_ids)] for path in facts.paths]
    assert all(0.999 * p < path.probability_floor <= p for path, p in zip(facts.paths, listed, strict=True))
    if budget >= len(rows):
        assert listed == sorted(filter(None, paths.values()), reverse=True)[:5]


@given(chains(), st.integers(1, 6))
def test_the_steered_chain_always_arrives(case, budget):
    rows, start, goals, steps = case
    result = certify_reach(MarkovChain(rows, start), goals, steps, width=1e-9, budget=budget)
    if result.facts.probability[0] == 0:
        with pytest.raises(NotProved, match="no path"):
            sample_steered(result)
    else:
        paths = hitting_paths(*case)
        assert all(paths[tuple(sample.token_ids)] > 0 for sample in sample_steered(result, 50, seed=0))


def test_steering_follows_the_conditioned_law_however_rare_the_goal():
    rows = [[row.get(t, 0) for t in range(4)] for row in walk(4)]
    paths, result = hitting_paths(rows, 0, [3], 6), certify_reach(MarkovChain(rows), [3], 6, width=1e-9)
    counts = collections.Counter(tuple(sample.token_ids) for sample in sample_steered(result, 4000, seed=1))
    assert sum(abs(counts[path] / 4000 - p / sum(paths.values())) for path, p in paths.items()) / 2 < 0.04
    assert result.facts.sampler_distance < 1e-9

    rare = certify_reach(MarkovChain(walk(41)), [40], 40, width=1e-30)
    assert 0.999999 * 3.0**-40 < rare.facts.probability[0] <= Fraction(1, 3**40)
    assert sample_steered(rare)[0].token_ids == list(range(1, 41))
    assert not rare.proved and "no state is left" in rare.reason


def test_work_narrows_the_interval_and_a_spent_budget_is_not_a_proof_of_the_width():
    results = [certify_reach(MarkovChain(walk(9), 4), [8], 12, width=1e-6, budget=n) for n in (1, 3, 5, 8)]
    assert [result.proved for result in results] == [False, False, False, True]
    assert "budget of 3 states" in results[1].reason
    for wide, narrow in itertools.pairwise(result.facts.probability for result in results):
        assert wide[0] <= narrow[0] <= narrow[1] <= wide[1] and wide != narrow


def test_a_loose_width_leaves_states_unexpanded():
    assert len(certify_reach(MarkovChain(walk(60)), [59], 100, width=0.01).facts.states) < 20


def test_floats_are_read_exactly_and_normalized():
    chain = MarkovChain(np.array([[0.1, 0.2, 0.7]] * 3))
    assert chain.rows[0][0] == Fraction(0.1) / sum(map(Fraction, (0.1, 0.2, 0.7)))
    assert all(floor <= chain.rows[0][t] for t, floor in enumerate(chain.row(0, [1]).floors.tolist()))


@given(st.floats(0, 1))
def test_saved_floors_leave_the_documented_slack_and_little_more(p):
    [n] = lowered(np.array([p]))
    assert n == 0 or 0 < n <= (1 - Fraction(1, 2**40)) * Fraction(p) * ONE - 1
    assert n >= (1 - Fraction(1, 2**38)) * Fraction(p) * ONE - 4


def assert_holds_the_floats(result, problem):
    claim, floats = result.archive.claim, FloatMap(resolve(problem))
    rows = floats.forward.probabilities(floats.logits(floats.network.embedding.astype(float)))
    assert (claim.floors.floats() <= rows[np.ix_(claim.states, claim.goals + claim.states)]).all()
    field = np.zeros(len(rows))
    for _ in range(claim.steps):
        field[claim.goals] = 1
        field = rows @ field
    assert holds(result.facts.probability, field[floats.subject.token_ids[-1]])


@pytest.mark.parametrize("architecture", cases.ARCHITECTURES)
def test_a_language_model_with_its_variants_is_enclosed_tightly(tmp_path, architecture):
    problem = cases.problem(tmp_path, architecture, ("steering", "logit_bias", "blend", "adapter"))
    result = certify_reach(problem, ["e", 7, 7], 4, width=1e-9)
    assert result.proved and result.facts.goal_texts == ["c", "e"]
    assert_holds_the_floats(result, problem)


def test_the_start_is_not_a_hit(problem):
    problem = problem.replace(prompt=Prompt(text="hello"))
    result = certify_reach(problem, ["o"], 3)
    assert result.facts.probability[1] < 0.5
    assert_holds_the_floats(result, problem)
    assert all(sample.text.endswith("o") for sample in sample_steered(result, 20))


def test_dropped_successors_and_low_precision_only_widen_the_interval(tmp_path, monkeypatch):
    monkeypatch.setattr(transitions, "KEPT", 3)
    monkeypatch.setattr(descent, "LOSS_PER_BLOCK", -7)
    problem = examples.problem(tmp_path, layers=4, seed=4)
    result = certify_reach(problem, ["e"], 3)
    assert "no state is left" in result.reason
    assert_holds_the_floats(result, problem)


@pytest.mark.parametrize("temperature", [1e-12, 1e12])
def test_extreme_temperatures(problem, temperature):
    low, high = certify_reach(
        problem.replace(temperature=temperature), ["w"], 2, width=1e-9
    ).facts.probability
    assert high - low < 1e-9 and abs(low - (1 - (31 / 32) ** 2 if temperature > 1 else 1)) < 1e-9


def test_a_simulation_agrees(problem):
    low, high = certify_reach(problem, ["e"], 5, width=1e-6).facts.probability
    assert low - 0.005 < simulate(problem, 9, 5, 100_000) / 100_000 < high + 0.005


@pytest.mark.parametrize(
    ("changes", "arguments", "message"),
    [
        ({"memory": 0.5}, {}, "`memory`"),
        ({"window": 2}, {}, "`window`"),
        ({}, {"goals": ["ab"]}, r'"ab" is not one token: it is read as "a" \(5\), "b" \(6\)'),
        ({}, {"goals": [""]}, "read as nothing"),
        ({}, {"goals": ["a!"]}, "not one token"),
        ({}, {"goals": [32]}, "from 0 to 31"),
        ({}, {"goals": [-1]}, "from 0 to 31"),
        ({}, {"goals": [1.0]}, "number of a state"),
        ({}, {"goals": []}, "1 to 256 goals"),
        ({}, {"goals": "e"}, "a list"),
        ({}, {"steps": 0}, "steps"),
        ({}, {"steps": 257}, "steps"),
        ({}, {"width": 0}, "width"),
        ({}, {"width": math.nan}, "width"),
        ({}, {"budget": 2049}, "budget"),
    ],
)
def test_bad_input_is_named(problem, changes, arguments, message):
    with pytest.raises(BadInput, match=message):
        certify_reach(problem.replace(**changes), **{"goals": ["e"], "steps": 2} | arguments)


@pytest.mark.parametrize(
    "rows",
    [[], [[0.5]], [[1, 0]], [[2, -1], [0, 1]], [[math.nan]], [[math.inf]], [["1"]], [{1: 1}], [{}], [1]],
)
def test_what_is_not_a_chain_is_refused(rows):
    with pytest.raises(BadInput):
        MarkovChain(rows)


def test_show_refuses_arrays_that_do_not_fit(tmp_path):
    archive = certify_reach(MarkovChain(walk(3)), [2], 3).archive
    stray = [replace(archive.claim.paths[0], token_ids=[7])]
    for change in {"steps": 4}, {"labels": ["a"]}, {"paths": stray}, {"goals": [2, 5]}:
        Result(replace(archive, claim=replace(archive.claim, **change))).save(tmp_path / "a.zip")
        assert run("show", tmp_path / "a.zip").exit_code == 2
