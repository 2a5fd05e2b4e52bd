"""The rules for exact GELU, caps, norms on heads and after sums, ReLUs and experts, each nearly attained."""

import mpmath
import numpy as np
import pytest
from flint import arb
from msgspec.structs import replace
from safetensors.numpy import save_file

from prover import NotProved, Problem, Prompt, certify_orbit, certify_reach, certify_tipping
from prover.arithmetic.arcs import Arcs
from prover.arithmetic.balls import balls, midpoints, precise
from prover.enclosure import chain
from prover.enclosure.curves.slopes import OnArcs
from prover.enclosure.values import Balls
from prover.model.activations import ACTIVATIONS, TANH
from prover.model.setting import resolve
from prover.premises.local import Shape
from prover.theorems.tubes import TubeStep, holds
from tests import published
from tests.enclosure.handmade import FLAT
from tests.enclosure.sides import Prover, Set, Truth
from tests.model.helpers import editing_tensors
from witnesses.numbers import Array, Dyadic
from witnesses.records.claims import Section, Tube

pytest.importorskip("torch")

SMALL, ZERO, HUGE = 2.0**-7, (0, 0, 0, 0), FLAT * 2**10
SIZES = {"hidden_size": 4, "vocab_size": 4, "num_hidden_layers": 1, "num_attention_heads": 1, "head_dim": 4}
SIZES |= {"intermediate_size": 3, "ffn_dim": 3, "moe_intermediate_size": 3, "word_embed_proj_dim": 4}
SIZES |= {"num_key_value_heads": 1, "rms_norm_eps": FLAT**2, "layer_norm_eps": FLAT**2}
SIZES |= {"tie_word_embeddings": False, "query_pre_attn_scalar": 4}
PREFIX = {"embed_tokens.weight": {(1, 2): 1, (2, 3): 1}}


def problem(folder, name, weights, config=None, bias=None, **keys):
    """As `handmade.problem`: the norms are flat, and all weights 0 but for the given entries."""
    model = published.checkpoint(folder / "model", name, **SIZES | (config or {}))
    with editing_tensors(model / "model.safetensors") as stored:
        tensors = {key: np.zeros(tensor.shape, np.float32) for key, tensor in stored.items()}
    for key, tensor in tensors.items():
        if key.endswith("weight") and tensor.ndim == 1:
            tensor[:] = 1 if name.startswith("opt") else FLAT - name.startswith("gemma")
    for ending, entries in weights.items():
        (key,) = (key for key in tensors if key.endswith(ending))
        for index, value in entries.items():
            tensors[key][index] = value
    save_file(tensors, model / "model.safetensors", {"format": "pt"})
    if bias:
        np.save(folder / "bias.npy", np.array(bias, float))
        keys["logit_bias"] = folder / "bias.npy"
    return Problem(model=str(model), prompt=Prompt(token_ids=[1, 2]), **{"temperature": 1.0} | keys)


def neuron(g):
    return {"h_to_4h.weight": {(0, 0): 1}, "h_to_4h.bias": {0: g}, "4h_to_h.weight": {(3, 0): 1}}


def experts(router, gate, up):
    """Expert 0 writes coordinate 3. Coordinate 2 is 1 at the center, and stands in for biases."""
    weights = {"mlp.gate.weight": router | {(2, 2): -40, (3, 2): -50}, "0.down_proj.weight": {(3, 0): 1}}
    return weights | {"0.gate_proj.weight": gate, "0.up_proj.weight": up}


ACROSS, ALONG, BIASED = (SMALL, -SMALL, 0, 0), (SMALL, 0, 0, 0), (0, 0, 1, 0)
SEQUENTIAL = {"use_parallel_residual": False, "rotary_pct": 0.5}
BESIDE = neuron(0) | {"attention.dense.weight": {(3, 3): 1}, "embed_in.weight": {(1, 2): -1, (2, 2): -1}}
BESIDE |= {"query_key_value.weight": {(2, 0): 1, (6, 0): 1, (11, 2): 2}}
SCORE = PREFIX | {"o_proj.weight": {(3, 3): 1}, "v_proj.weight": {(3, 2): 1}, "k_proj.weight": {(1, 2): 1}}
HEAD = {"embed_tokens.weight": {(1, 3): 1}, "lm_head.weight": {(1, 0): 1}}
NORMED_QUERY = SCORE | {"q_proj.weight": {(1, 0): HUGE, (3, 1): HUGE}, "k_proj.weight": {(1, 2): HUGE}}
NORMED_QUERY |= {"q_norm.weight": {...: 1}, "k_norm.weight": {...: -0.75}}
GAIN = {"rope_type": "longrope", "short_factor": [1, 1], "long_factor": [1, 1], "attention_factor": 2.0}
TWO_HEADS = PREFIX | {"q_proj.weight": {(5, 0): HUGE, (7, 1): HUGE}, "k_proj.weight": {(1, 2): HUGE}}
TWO_HEADS |= {"q_norm.weight": {...: 1}, "k_norm.weight": {...: -3}, "v_proj.weight": {(3, 2): 1}}
TWO_HEADS["q_proj.weight"] |= {(1, 0): HUGE}
TWO_HEADS |= {"o_proj.weight": {(3, 7): 1}}
WEIGHT = experts({(0, 0): 1, (0, 2): -5}, {(0, 2): 16}, {(0, 2): 1})
VALUE = experts({(0, 0): 1}, {(0, 2): 16}, {(0, 0): 1})

# The model, its weights and further arguments; the part, a center and a segment; the share that is attained.
BENDS = {
    "GELU": (("pythia", neuron(0), SEQUENTIAL), 1, ZERO, ACROSS, 0.9),
    "GELU, in the tail": (("pythia", neuron(-4), SEQUENTIAL), 1, ZERO, ACROSS, 0.9),
    "GELU, where f″ is 0": (("pythia", neuron(2**0.5), SEQUENTIAL), 1, ZERO, ACROSS, 0.3),
    "parallel bodies": (("pythia", BESIDE, {"rotary_pct": 0.5}), 0, ZERO, ACROSS, 0.9),
    "a cap on the scores": (
        ("gemma-2", SCORE | {"q_proj.weight": {(1, 0): 1}}, {"attn_logit_softcapping": 2.0**-6}),
        *(0, (0.66 / 64, 0, 0, 0), (2.0**-14, 0, 0, 0), 0.9),
    ),
    "a cap on the logits": (
        ("gemma-2", HEAD, {"final_logit_softcapping": 2.0**-6}, [0, -5, -30, -30]),
        *("head", (0.66 / 64, 0, 0, 0), (2.0**-14, 0, 0, 0), 0.9),
    ),
    "the entry's factor": (("gemma-3-1b", HEAD, {}, [0, -5, -30, -30]), "whole", ZERO, ALONG, 0.9),
    "a norm on each head": (
        ("qwen3", TWO_HEADS, {"num_attention_heads": 2}),
        *(0, (1, 0, 0, 0), (0, SMALL, 0, 0), 0.4),
    ),
    "a rotation with a gain": (
        ("qwen3", NORMED_QUERY, {"rope_scaling": GAIN}),
        *(0, (1, 0, 0, 0), (0, SMALL, 0, 0), 0.9),
    ),
    "a norm after the sum": (("opt-350m", {}), 1, (4, 2, 4, 2), SMALL * np.array([1, 1, -1, -1]), 0.9),
    "experts, by a weight": (("olmoe", WEIGHT), 1, BIASED, ALONG, 0.9),
    "experts, by a renormalized weight": (("qwen3-moe", WEIGHT), 1, BIASED, ALONG, 0.9),
    "experts, by a moving value": (("olmoe", VALUE), 1, BIASED, ALONG, 0.9),
    "experts, by their own bend": (("olmoe", experts({}, {(0, 0): 1}, {(0, 2): 3})), 1, BIASED, ALONG, 0.9),
}


@pytest.mark.parametrize("name", BENDS)
def test_a_bend_is_nearly_attained(name, tmp_path):
    model, part, x, along, least = BENDS[name]
    weights = model[1]
    if model[0] == "olmoe" or model[0] == "qwen3-moe":  # the prefix must not tie either
        weights = weights | {"embed_tokens.weight": {(..., 2): 1}}
    setting = resolve(problem(tmp_path, model[0], weights, *model[2:]))
    around = Set(np.array([x], float), np.array([along], float).T, 2.0**-30)
    assert least < Truth(setting).bend(part, around, Prover(setting).bounds(part, around).bend) <= 1


def test_the_lead_of_capped_logits_is_nearly_attained(tmp_path):
    setting = resolve(problem(tmp_path, "gemma-2", HEAD, {"final_logit_softcapping": 1.0}, [0, -5, -30, -30]))
    around = Set(np.array([[-0.66, 0, 0, 0]]), np.array([[0.125, 0, 0, 0]]).T, 2.0**-30)
    central, least = Truth(setting).lead("head", around)
    assert 0.85 < (central - least) / (central - Prover(setting).bounds("head", around).lead) <= 1


def derivatives(function, points, order):
    with mpmath.workprec(200):
        return np.vectorize(lambda x: complex(mpmath.diff(function, mpmath.mpmathify(x), order)))(points)


def phi(x):
    return mpmath.erfc(-x / mpmath.sqrt(2)) / 2


def fast_gelu(x):
    return x / 2 * (1 + mpmath.tanh(x * 0.7978845608 * (1 + 0.044715 * x * x)))


@pytest.mark.parametrize(("name", "f"), [("gelu", lambda x: x * phi(x)), ("gelu_fast", fast_gelu)])
@precise
def test_the_derivatives_of_a_neuron(name, f):
    ops, rule, g, drift = Balls(), ACTIVATIONS[name], np.array([-8, -4, -1, 0, 0.5, 2, 8]), 1 / 16
    y = ops.apply(rule, x := balls(g))
    for order, found in enumerate([x * y, y + x * rule.slope(ops, x, y), rule.second(ops, x, y)]):
        np.testing.assert_allclose(midpoints(found), derivatives(f, g, order).real, 1e-12, 1e-40)
    true = np.abs(derivatives(f, g + np.linspace(-drift, drift, 3)[:, None], 3)).max(axis=0)
    assert 0.7 < (true / rule.third(ops, x, y, np.full(len(g), drift))).max() <= 1


@pytest.mark.parametrize(("rule", "f"), [(ACTIVATIONS["gelu"], phi), (TANH, mpmath.tanh)], ids=["Φ", "tanh"])
@precise
def test_values_and_slopes_on_arcs(rule, f):
    centers, radius = np.array([0, 0.05j, 1 + 0.5j, -3 - 1j, 100 + 1j]), 1 / 64
    y = OnArcs().apply(rule, x := Arcs([centers], radius))
    points = centers + radius * np.exp(2j * np.pi * np.arange(8) / 8)[:, None]
    assert 0.8 < (np.abs(derivatives(f, points, 0) - y.terms[0]) / y.spread).max() <= 1
    assert 0.9 < (np.abs(derivatives(f, points, 1)) / rule.slope_on_arcs(OnArcs(), x, y)).max() <= 1


@pytest.mark.parametrize("rule", [ACTIVATIONS["gelu"], ACTIVATIONS["relu"], TANH])
@precise
def test_arcs_far_from_the_real_axis_are_refused(rule):
    with pytest.raises(NotProved, match="analytic"):
        OnArcs().apply(rule, Arcs([np.array([3j])], 0.125))


def test_a_relu_of_a_ball_about_zero_holds_both_sides():
    x = np.array([arb(0.25, 1)])
    (y,) = x * Balls().apply(ACTIVATIONS["relu"], x)
    assert y.contains(0) and y.contains(1.25)


# At the state (d, 0, 1, 0), neuron 1 is at d and expert 1 leads expert 2 by d.
RIVALS = {"mlp.gate.weight": {(0, 2): 1, (1, 0): 1, (3, 2): -1}, "embed_tokens.weight": {(..., 2): 1}}
MARGINS = {
    "opt-125m": ({"fc1.weight": {(1, 0): 1, (1, 1): -1}}, "layer 0 the sign of neuron 1"),
    "olmoe": (RIVALS, "layer 0 the router's choice"),
}


def state(d):
    return Array.of_floats(np.array([d, 0, 1, 0.0]))


@pytest.mark.parametrize("name", MARGINS)
def test_a_ball_and_a_set_end_before_a_tie(name, tmp_path):
    weights, words = MARGINS[name]
    setting, d = resolve(problem(tmp_path, name, weights)), 2.0**-30
    distance = d / 2**0.5 if name == "opt-125m" else d  # to the nearest tie
    assert distance / 4 < chain.local_model(setting, state(d)).radius < distance
    assert chain.local_model(setting, state(0.5)).radius == chain.RADII[0]
    with pytest.raises(NotProved, match=words):
        chain.local_model(setting, state(0))

    shape = Shape(Array.of_floats(np.zeros((4, 1))), 8 * distance)
    found = chain.set_model(setting, state(d), shape, 2.0**-20)
    assert 0.5 / 8 < found.room < 1 / 8
    tube = Tube(Dyadic.of(0), Dyadic.of(0), [Section(shape.axes, Dyadic.of(shape.floor), [])])
    step = type("Step", (), {"record": replace(chain.local_model(setting, state(d)), token=None)})
    with pytest.raises(NotProved, match="exceeds its set model"):
        precise(holds)(tube, [TubeStep(found, 1 / 8, arb(0))], [step], tube.sections[0])


def test_a_tie_on_the_way_is_not_proved_by_any_theorem(tmp_path):
    """Every embedding ties the two experts."""
    given = problem(tmp_path, "olmoe", RIVALS, bias=[3, 0, 0, 0])
    results = certify_orbit(given), certify_reach(given, [1], 2), certify_tipping(given, [[1]], [[2]])
    assert all(
        result.archive is None and "layer 0 the router's choice" in result.reason for result in results
    )


def test_an_orbit_on_a_kink_names_the_neuron(tmp_path):
    weights = MARGINS["opt-125m"][0] | {"embed_tokens.weight": {(..., 2): 1}}
    assert "neuron 1" in certify_orbit(problem(tmp_path, "opt-125m", weights, bias=[3, 0, 0, 0])).reason


def test_a_pruned_neuron_may_sit_on_its_kink(tmp_path):
    model = published.checkpoint(tmp_path, "opt-125m", scale=0.5)
    with editing_tensors(model / "model.safetensors") as tensors:
        for part in "weight", "bias":
            tensors[f"model.decoder.layers.0.fc1.{part}"][3] = 0
    result = certify_orbit(Problem(model=model, prompt=Prompt(token_ids=[1, 2]), temperature=2.0))
    assert result.reason is None and result.facts.orbits[0].logit_tolerance
