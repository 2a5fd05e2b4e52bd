"""Legs of language models, against float Jacobians, and the second level's verdict on their mutants."""

import json

import numpy as np
import pytest
from msgspec.structs import replace
from safetensors.numpy import load_file, save_file

import audits
import prover
from audits.second_level import legs as walking
from prover import Problem, Prompt, Result, certify_fate, certify_shadow
from prover.certify import tubes
from prover.enclosure import legs as stepping
from prover.enclosure.drift import Drift
from prover.model.forward import Forward
from prover.model.setting import resolve
from prover.search.tangents import Dual, Tangents
from tests import cases, published, tiny
from tests.audits.mutants import get, mutations, put, rewritten, scaled
from tests.commands import run
from tests.enclosure import test_rules as rules
from witnesses.numbers import Array, Dyadic


def reason(archive):
    return audits.audit(Result(archive)).reason


def float_tokens(floats, x, steps):
    tokens = []
    for _ in range(steps):
        tokens.append(int(floats.logits(x).argmax()))
        x = floats.step(x)
    return tokens


def true_gain(floats, x, steps):
    """‖DF^steps‖ by central differences."""
    product = np.eye(len(x))
    for _ in range(steps):
        h = 1e-6 * np.eye(len(x))
        product, x = (floats.step(x + h) - floats.step(x - h)).T / 2e-6 @ product, floats.step(x)
    return np.linalg.norm(product, 2)


@pytest.mark.parametrize(
    ("architecture", "variants"),
    [("llama", ()), ("gpt2", ("memory",)), ("olmo2", ("window",)), ("qwen2", cases.VARIANTS)],
)
def test_a_gain_is_true_and_neither_side_proves_less(architecture, variants, tmp_path):
    problem = cases.problem(tmp_path, architecture, variants, temperature=0.3)
    result, floats = certify_shadow(problem, 6), prover.float_map(problem)
    assert result.facts.token_ids == float_tokens(floats, floats.start, 6)
    assert result.facts.fixed_start and result.facts.distance < 1e-12 and reason(result.archive) is None
    leg = result.archive.claim.legs[0]
    gain = true_gain(floats, leg.center.floats(), leg.steps)
    assert gain <= float(leg.gain) / 16 <= 64 * max(gain, 1)  # the 16 is the room for a checker
    assert "K′ ≤ K" in reason(put(result.archive, ("claim", "legs", 0, "gain"), Dyadic.of(0.99 * gain)))


@pytest.mark.parametrize("name", ["pythia", "gemma-2", "opt-350m", "olmoe"])
def test_caps_entries_relus_and_experts(name, tmp_path):
    pytest.importorskip("torch")
    model = published.checkpoint(tmp_path, name, scale=1.5)
    problem = Problem(model=str(model), prompt=Prompt(token_ids=[3, 17, 5]), temperature=0.3)
    archive, floats = certify_shadow(problem, 2).archive, prover.float_map(problem)
    gain = true_gain(floats, floats.start, 1)
    assert gain <= float(archive.claim.legs[0].gain) / 4 and reason(archive) is None
    assert "K′ ≤ K" in reason(put(archive, ("claim", "legs", 0, "gain"), Dyadic.of(0.99 * gain)))


@pytest.fixture(scope="module")
def shadow(tmp_path_factory):
    problem = cases.problem(tmp_path_factory.mktemp("shadow"), "qwen2", temperature=0.3, layers=1)
    return certify_shadow(problem, 4).archive


def is_weaker(path, old, new):
    if path[-1] in ("radius", "gain", "defect", "distance"):
        return new.fraction > old.fraction
    return path[-1] in ("bits", "fixed_start") or (path[-1] == "margin" and new.fraction < old.fraction)


def test_every_mutant_is_rejected_or_says_less(shadow):
    rejected = set()
    changes = [
        *mutations(shadow.claim, (-40, 1), ("claim",)),
        *mutations(shadow.claim.legs[0], (-40,), ("claim", "legs", 0)),
    ]
    for path, value in changes:
        if mutant := rewritten(put(shadow, path, value)):
            if reason(mutant):
                rejected.add(path[-1])
            else:
                assert is_weaker(path, get(shadow, path), value), (path, value)
    fields = "run distance legs text center steps radius gain defect tokens id margin"
    assert rejected == set(fields.split())


def test_what_only_the_second_level_sees(shadow):
    def moved(array, index, bits):
        """By 2^-bits at one entry."""
        integers = array.integers().astype(object) << 200
        integers[index] += 1 << 200 - bits - array.exponent
        return Array.of(integers, array.exponent - 200)

    claim, first = shadow.claim, ("claim", "legs", 0)
    margin = claim.legs[0].tokens[1].margin
    for path, value, words in [
        (("claim", "run"), moved(claim.run, (1, 3), 30), "step 0: the distance from the run"),
        (("claim", "run"), moved(claim.run, (4, 3), 30), "step 3: the distance from the run"),
        (("claim", "run"), moved(claim.run, (0, 3), 100), "not the fixed start"),
        ((*first, "center"), moved(claim.legs[0].center, 0, 90), "e′ ≤ e"),
        ((*first, "defect"), scaled(claim.legs[0].defect, -30), "e′ ≤ e"),
        ((*first, "tokens", 1, "margin"), Dyadic.of(float(margin) * 1.0001), "step 1: margin ≤"),
    ]:
        mutant = Result(put(shadow, path, value))
        assert audits.audit(mutant, witnesses_only=True).verdict == "consistent"
        assert words in audits.audit(mutant).reason


def test_the_bounds_must_hold_on_the_whole_ball(shadow):
    wide = put(
        put(shadow, ("claim", "distance"), Dyadic(1, 0)), ("claim", "legs", 1, "radius"), Dyadic(1, -24)
    )
    assert "step 2: margin ≤" in reason(wide)


@pytest.mark.parametrize("side", ["prover", "auditor"])
def test_the_jacobians_hold_on_the_whole_ball(side, tmp_path, monkeypatch):
    """The first block's, on a ball so wide that the one at its center would not do."""
    problem, width, found = cases.problem(tmp_path, "llama", temperature=0.3, layers=1), 2.0**-20, []
    floats, archive = prover.float_map(problem), certify_shadow(problem, 1).archive
    if side == "prover":
        monkeypatch.setattr(stepping, "WIDTH", width)
        monkeypatch.setattr(Drift, "through", lambda _, a, *rest: found.append((a.mid, float(a.rad))))
        stepping.Stepper(resolve(problem), 192, 128).step(Drift(16), archive.claim.legs[0].center)
    else:

        def image(inputs, bits, real=walking.image):
            found.append((np.ldexp((a := inputs[0][0]).mid.astype(float), a.exponent), float(a.radius)))
            return real(inputs, bits)

        monkeypatch.setattr(walking, "image", image)
        archive = put(archive, ("claim", "legs", 0, "radius"), Dyadic.of(width))
        audits.audit(Result(put(archive, ("claim", "distance"), Dyadic(1, 0))))
    plain, (mid, radius) = floats.forward, found[1]
    forward = Forward(Tangents(plain.ops), plain.network, plain.subject)
    misses = [
        np.linalg.norm(forward.block(0, Dual(x[None], np.eye(16)[:, None])).tangent[:, 0].T - mid, 2)
        for x in floats.start + width * np.eye(16)
    ]
    assert width < max(misses) <= radius


def test_a_chaotic_transient_leaves_the_tolerances_to_the_orbit(tmp_path):
    problem = cases.problem(tmp_path, "llama", seed=26, temperature=0.2, layers=1)
    result, floats = certify_fate(problem), prover.float_map(problem)
    facts, archive = result.facts, result.archive
    assert reason(archive) is None and not archive.claim.models
    assert facts.logit_tolerance is None and facts.orbits[0].logit_tolerance
    assert facts.transient_token_ids[:30] == float_tokens(floats, floats.start, 30)
    tube = archive.claim.orbit.stability.tube
    assert "legs have no tube" in reason(put(archive, ("claim", "tube"), tube))


def test_a_modest_tube_is_enclosed_once(tmp_path, monkeypatch):
    counts, enclosed = [], tubes.Tubes._enclosed
    monkeypatch.setattr(tubes, "MODEST", np.inf)
    monkeypatch.setattr(
        tubes.Tubes, "_enclosed", lambda *x: counts.append((len(x[2]), len(x[4]))) or enclosed(*x)
    )
    result = certify_fate(cases.cycling(tmp_path, "llama"))
    steps = len(result.archive.claim.models)
    assert [chosen for chosen, total in counts if total == steps] == [steps]
    assert result.facts.state_tolerance and reason(result.archive) is None


def test_a_fate_prints_its_shortest_statement(tmp_path):
    result = certify_fate(cases.cycling(tmp_path, "llama"), tolerance=False)
    facts, archive = result.facts, result.archive
    assert len(facts.transient_token_ids) > 10 and (facts.opening_text, facts.loop_text) == ("qsq", "pi")
    assert '"qsq" (tokens [21, 23, 21]),\n  and then "pi" (tokens [20, 13]) forever.' in result.words()
    assert result.words().count("tokens [") == 2 and '"pi"' in facts.title()
    for field in "opening", "loop":
        assert "read" in reason(put(archive, ("claim", "shortest", field), "ip"))
    assert (
        facts.transient_text.replace("\n", "\\n") in Result(put(archive, ("claim", "shortest"), None)).words()
    )
    other = replace(
        archive.claim, phase=1 - archive.claim.phase, cycle_text=facts.cycle_text[::-1], shortest=None
    )
    assert "e′ ≤ e" in reason(replace(archive, claim=other))
    prover.plot_archive(result, tmp_path / "fate.svg")
    assert "lead of the token" in (tmp_path / "fate.svg").read_text()


def test_a_tie_names_its_step(tmp_path):
    model = tiny.checkpoint(tmp_path / "model", dtype="f32")
    tensors = load_file(model / "model.safetensors")
    tensors["model.embed_tokens.weight"][16:] = tensors["model.embed_tokens.weight"][:16]
    save_file(tensors, model / "model.safetensors")
    result = certify_shadow(Problem(model=str(model), temperature=2.0, prompt=Prompt(token_ids=[1, 2, 3])), 3)
    assert "at step 0" in result.reason and "tied" in result.reason and "try" in result.reason


def test_a_rough_run_that_writes_another_token_names_its_step(tmp_path):
    """State 2 is moved just across the boundary between two tokens."""
    problem = cases.problem(tmp_path, "qwen2", temperature=3.0, layers=1)
    floats = prover.float_map(problem)
    states = [floats.start]
    for _ in range(4):
        states.append(floats.step(states[-1]))
    exact, directions = floats.logits(states[2]).argmax(), np.random.default_rng(0).normal(size=(64, 16))
    candidates = np.concatenate([states[2] + size * directions for size in (0.003, 0.01, 0.03)])
    states[2] = candidates[(floats.logits(candidates).argmax(-1) != exact).argmax()]
    assert "at step 2 the run writes token" in certify_shadow(problem, run=states, within=1).reason


@pytest.mark.parametrize(
    ("name", "own", "theirs"),
    [("opt-125m", "ReLU of layer 0", "neuron 1"), ("olmoe", "layer 0 the router", "router may tie")],
)
def test_neither_side_follows_a_trajectory_through_a_switch(name, own, theirs, tmp_path):
    problem = rules.problem(
        tmp_path,
        name,
        rules.MARGINS[name][0] | {"embed_tokens.weight": {(..., 0): 0.25, (..., 2): 1}},
        bias=[3, 0, 0, 0],
    )
    assert own in certify_fate(problem, start=[0, 0, 1, 0], tolerance=False).reason
    archive = certify_fate(problem, start=[2.0**-40, 0, 1, 0], tolerance=False).archive
    assert reason(archive) is None
    assert theirs in reason(put(archive, ("claim", "legs", 0, "radius"), Dyadic(1, -39)))


def test_the_command_takes_a_float32_run_and_can_be_remade(folder):
    floats = prover.float_map(Problem.load("p.toml"))
    states = [floats.start]
    for _ in range(4):
        states.append(floats.step(states[-1]).astype(np.float32))
    np.save("run.npy", np.array(states, np.float32))
    facts = json.loads(run("certify", "shadow", "p.toml", "--run", "run.npy", "-o", "a.zip", "--json").stdout)
    assert (facts["verdict"], facts["steps"]) == ("proved", 4) and 1e-9 < facts["distance"] < 1e-6
    assert json.loads(run("audit", "a.zip", "--json").stdout)["token_ids"] == facts["token_ids"]
    assert (
        run("certify", "shadow", "p.toml", "--run", "run.npy", "--within", 1e-12, "-o", "b.zip").exit_code
        == 1
    )
    assert run("certify", "shadow", "p.toml", "-o", "b.zip").exit_code == 2
    assert run("replay", "a.zip").exit_code == 2 and run("basin", "a.zip").exit_code == 1
    assert run("publish", "a.zip", "-o", "referee").exit_code == 0
    assert "--run=run.npy" in (folder / "referee/README.md").read_text()
