"""Each rule of Lemmas 7 to 9 in a case that nearly attains it, so that no term or factor can get lost."""

from typing import NamedTuple

import numpy as np
import pytest

from audits.arithmetic.matrices import FINE
from audits.planning import precision
from audits.second_level.points import head as their_head
from prover.enclosure import head
from prover.model.setting import resolve
from tests.enclosure import handmade
from tests.enclosure.handmade import FLAT
from tests.enclosure.sides import Auditor, Prover, Set, Truth

SMALL = 2.0**-7
ZERO = (0, 0, 0, 0)


class Case(NamedTuple):
    """On the segment ±`along` about x, the worst case fills at least the share `least` of the bound."""

    part: int | str
    weights: dict
    along: tuple
    least: float = 0.9
    x: tuple = ZERO
    architecture: str = "llama"
    keys: tuple = ()
    floor: float = 2.0**-30

    def made(self, folder):
        x = np.reshape(self.x, (-1, 4)).astype(float)
        problem = handmade.problem(folder, self.architecture, self.weights, window=len(x), **dict(self.keys))
        thin = np.array(self.along, float).reshape(-1, x.size).T
        return resolve(problem), Set(x, thin, self.floor)


def gated(g, u, up=None, **keys):
    """Neuron 0 reads coordinate 0 in its gate and `up` in its factor, and writes coordinate 3."""
    weights = {"gate_proj.weight": {(0, 0): 1}, "gate_proj.bias": {0: g}, "up_proj.bias": {0: u}}
    weights |= {"up_proj.weight": up or {}, "down_proj.weight": {(3, 0): 1}}
    return Case(1, weights, **{"along": (SMALL, SMALL, 0, 0)} | keys)


def ungated(g, size, least):
    weights = {"c_fc.weight": {(0, 0): 1}, "c_fc.bias": {0: g}, "mlp.c_proj.weight": {(0, 3): 1}}
    return Case(1, weights, (size, -size, 0, 0), least, architecture="gpt2")


def norm(read, along, least=0.9, x=(2, 0, 0, 0)):
    """Attention with equal scores is linear, and passes on one coordinate of the norm before it."""
    weights = {"v_proj.weight": {(0, read): 1}, "o_proj.weight": {(3, 0): 1}}
    return Case(0, weights, along, least, x, keys=[("flat", False)])


def layer_norm(read, along):
    weights = {"c_attn.weight": {(i, 8): c for i, c in enumerate(read)}, "attn.c_proj.weight": {(0, 3): 1}}
    return Case(0, weights, along, 0.9, (4, 2, 4, 2), "gpt2", [("flat", False)])


def attention(weights, along, least=0.9, **keys):
    """Coordinate 3 of the values goes to the output. The prefix's tokens are the vectors e₂ and e₃."""
    common = {"embed_tokens.weight": {(1, 2): 1, (2, 3): 1}, "o_proj.weight": {(3, 3): 1}}
    return Case(0, common | weights, along, least, **keys)


def rare_key(size, least):
    """The query moves the score of the first token, which has little weight and alone has a value."""
    weights = {"q_proj.weight": {(1, 0): 2}, "q_proj.bias": {1: -20}, "k_proj.weight": {(1, 2): 1}}
    return attention(weights | {"v_proj.weight": {(3, 2): 1}}, (size, 0, 0, 0), least)


def normed_scores(moving):
    """Only the norm on the queries or on the keys bends. It is far from flat, since its input is huge."""
    huge, other = FLAT * 2**10, {"q": "k", "k": "q"}[moving]
    weights = {f"{moving}_proj.weight": {(1, 0): huge, (3, 1): huge}, f"{other}_proj.weight": {(1, 2): huge}}
    weights |= {f"{name}_norm.weight": {...: 1} for name in "qk"}
    if moving == "q":  # the first token has a key and a value
        x, weights = (1, 0, 0, 0), weights | {"v_proj.weight": {(3, 2): 1}, "k_norm.weight": {...: -3}}
    else:  # the state's position has them
        x, weights = (1, 0, 1, 0), weights | {"v_proj.weight": {(3, 0): 1}, "q_norm.weight": {...: -3}}
    return attention(weights, (0, SMALL, 0, 0), 0.9, x=x, architecture="olmo2")


def rare_token(size, least, part="head", **keys):
    """Token 1 is unlikely, and its logit is coordinate 0."""
    weights = {"embed_tokens.weight": {(1, 3): 1}, "lm_head.weight": {(1, 0): 1}}
    keys = {"temperature": 0.5, "logit_bias": [0, -5, -30, -30]} | keys
    return Case(part, weights, (size / 2, 0, 0, 0), least, keys=keys.items())


def after_norm(read, along, least):
    """Token 0 leads, and the logit of token 1 falls with one coordinate of the final norm."""
    weights = {"embed_tokens.weight": {(1, 3): 1}, "lm_head.weight": {(1, read): -1}}
    keys = {"flat": False, "temperature": 4.0, "logit_bias": [0, -20, -99, -99]}
    return Case("head", weights, along, least, (2, 0, 0, 0), keys=keys.items())


def rivals(slopes, bias, temperature):
    """The logits are `bias` plus coordinate 0 times the `slopes`."""
    weights = {"embed_tokens.weight": {(1, 3): 1}, "lm_head.weight": {(..., 0): slopes}}
    keys = {"temperature": temperature, "logit_bias": bias}
    return Case("head", weights, (0.125, 0, 0, 0), keys=keys.items())


def chained(size, least, second):
    """A neuron bends coordinate 1. The next MLP is linear in that, or bends it again; the head reads on."""
    weights = {"0.mlp.gate_proj.weight": {(0, 0): 1}, "0.mlp.up_proj.weight": {(0, 0): 1}}
    weights |= {"0.mlp.down_proj.weight": {(1, 0): 1}, "1.mlp.down_proj.weight": {(2, 0): 1}} | second
    weights |= {"embed_tokens.weight": {(1, 3): 1}, "lm_head.weight": {(1, 2): 1}}
    return Case("whole", weights, (size, 0, 0, 0), least, keys=[("layers", 2)])


POST_NORM = {"gate_proj.weight": {(0, 0): 32, (1, 0): 32}, "up_proj.weight": {(0, 0): FLAT, (1, 1): FLAT}}
POST_NORM |= {"down_proj.weight": {(0, 0): 32, (1, 1): 32}, "feedforward_layernorm.weight": {...: 1}}
SQUARE = {f"{name}_proj.weight": {(0, 0): 1} for name in ("gate", "up", "down")}
STRETCH = {"0.mlp.gate_proj.weight": {}, "0.mlp.gate_proj.bias": {0: 16}}
OWN_SCORE = {"q_proj.weight": {(0, 0): 1}, "k_proj.weight": {(0, 0): 1}}

BENDS = {
    "norm, along its output": norm(0, (0, SMALL, 0, 0)),
    "norm, along the image": norm(1, (SMALL, SMALL, 0, 0)),
    "norm, halfway to the origin": norm(1, (1, SMALL, 0, 0), 0.45),
    "norm, at two positions": norm(0, (0, SMALL, 0, 0, *ZERO), 0.8, (2, 0, 0, 0, 3, 0, 0, 0)),
    "norm, at two positions, along the image": norm(
        1, (*ZERO, SMALL, SMALL, 0, 0), 0.6, (3, 0, 0, 0, 2, 0, 0, 0)
    ),
    "LayerNorm, along its output": layer_norm((1, -1, 1, -1), SMALL * np.array([1, 1, -1, -1])),
    "LayerNorm, along the image": layer_norm((1, 1, -1, -1), SMALL * np.array([1, 0, 0, -1])),
    "norm after a body": Case(1, POST_NORM, (0, SMALL, 0, 0), 0.9, (1, 0, 0, 0), "olmo2"),
    "neuron before a norm": Case(1, SQUARE, (SMALL, 0, 0, 0), architecture="olmo2"),
    "gated, by f″": gated(0, 3),
    "gated, on a ball": gated(0, 3, along=ZERO, floor=SMALL),
    "gated, by f′": gated(3, 0, {(0, 1): 1}),
    "gated, by both": gated(0, 2, {(0, 1): 1}),
    "gated, where f′ is 0": gated(-1.2784645, 0, {(0, 1): 1}, least=0.45),
    "gated, where f″ is 0": gated(2.3993573, 1, least=0.1),
    "gated, at two positions": gated(0, 3, along=(SMALL, 0, 0, 0) * 2, x=ZERO * 2),
    "three neurons": Case(
        1,
        {
            "gate_proj.weight": {(0, 0): 1, (1, 0): 2, (2, 0): -3},
            "up_proj.bias": {0: 9, 1: 2.25, 2: 1},
            "down_proj.weight": {3: 1},
        },
        (SMALL, 0, 0, 0),
    ),
    "ungated, by f″": ungated(0, SMALL, 0.9),
    "ungated, in the tail": ungated(-4, SMALL, 0.9),
    "ungated, where f″ is 0": ungated(1.4185, SMALL, 0.15),
    "attention, by a weight": rare_key(SMALL, 0.9),
    "attention, by a weight that grows": rare_key(1, 0.55),
    "attention, by query times key": attention(
        OWN_SCORE | {"v_proj.weight": {(3, 2): 1, (3, 3): 1}}, (SMALL, 0, 0, 0)
    ),
    "attention, by a moving value": attention(
        {"q_proj.bias": {1: 2}, "k_proj.weight": {(1, 0): 1}, "v_proj.weight": {(3, 0): 1}}, (SMALL, 0, 0, 0)
    ),
    "attention, by a value whose weight stands still": attention(
        {
            "q_proj.weight": {(1, 0): 2},
            "q_proj.bias": {3: -8},
            "k_proj.weight": {(1, 2): 1, (1, 3): -1, (3, 2): 1, (3, 3): 1},
            "v_proj.weight": {(3, 0): 1},
        },
        (SMALL, 0, 0, 0),
        0.7,
    ),
    "attention, by an earlier position's key": attention(
        {"q_proj.weight": {(1, 1): 1}, "k_proj.weight": {(1, 0): 1}, "v_proj.weight": {(3, 2): 1}},
        (SMALL, 0, 0, 0, 0, SMALL, 0, 0),
        x=(0, 0, -1, 0, *ZERO),
    ),
    "attention, in two heads": attention(
        {f"{name}_proj.weight": {(0, 0): 1, (2, 0): 1} for name in "qk"}
        | {
            "v_proj.weight": {(i, j): 1 for i in (1, 3) for j in (2, 3)},
            "o_proj.weight": {(3, 1): 1, (3, 3): 1},
        },
        (SMALL, 0, 0, 0),
        keys=[("heads", 2)],
    ),
    "attention, by the norm on the queries": normed_scores("q"),
    "attention, by the norm on the keys": normed_scores("k"),
    "head": rare_token(SMALL, 0.9),
    "head, by a weight that grows": rare_token(1, 0.55),
    "head, by the final norm": after_norm(0, (0, SMALL, 0, 0), 0.9),
    "head, at the last of two positions": rare_token(0, 0.9)._replace(
        x=ZERO * 2, along=(*ZERO, SMALL, 0, 0, 0)
    ),
    "chain, through a linear block": chained(
        SMALL, 0.9, {"1.mlp.gate_proj.bias": {0: 16}, "1.mlp.up_proj.weight": {(0, 1): 1}}
    ),
    "chain, after a block that stretches": chained(
        SMALL / 16,
        0.9,
        {"1.mlp.gate_proj.weight": {(0, 1): 1}, "1.mlp.up_proj.weight": {(0, 1): 1}} | STRETCH,
    ),
    "chain, a bend of a bend": chained(
        0.25, 0.02, {"1.mlp.gate_proj.weight": {(0, 1): 1}, "1.mlp.up_proj.weight": {(0, 1): 1}}
    ),
}
WIDE = {
    "gated": gated(2.4, 0, {(0, 1): 1}, along=(0.5, 0.5, 0, 0)),
    "norms on queries and keys": attention(
        {f"{name}_proj.weight": {(1, 0): FLAT**2, (3, 1): FLAT**2} for name in "qk"}
        | {f"{name}_norm.weight": {...: 0.125} for name in "qk"}
        | {"v_proj.weight": {(3, 2): 1}},
        (0, 0.25, 0, 0),
        x=(1, 0, 0, 0),
        architecture="olmo2",
    ),
}
NOISES = {  # with the logit error
    "small": (rare_token(SMALL, 0.9), 2.0**-10),
    "large": (rare_token(SMALL, 0.35), 0.25),
    "where the weight has grown": (rare_token(3, 0.9), 2.0**-10),
    "where the weight has grown to 1": (rare_token(10, 0.12), 2.0**-10),
}
LEADS = {
    "both logits move": rivals([1, -1, 0, 0], [0.5, 0, -99, -99], 4.0),
    "a faint token comes near": rivals([0, 0, 0, 16], [0, -1, -2, -2.5], 2.0**-5),
    "the norm bends towards a rival": after_norm(0, (0, 0.125, 0, 0), 0.1),
    "the norm steepens": after_norm(1, (0.25, 0.125, 0, 0), 0.6),
}


def both(setting):
    """The auditor as it is on its second try, which decides what it accepts."""
    return Prover(setting), Auditor(setting, FINE)


@pytest.mark.parametrize("name", BENDS)
def test_a_bend_is_nearly_attained(name, tmp_path):
    case = BENDS[name]
    setting, around = case.made(tmp_path)
    truth = Truth(setting)
    for side in both(setting):
        assert case.least < truth.bend(case.part, around, side.bounds(case.part, around).bend) <= 1


@pytest.mark.parametrize("case", WIDE.values(), ids=WIDE)
def test_both_sides_agree_on_products_of_bends(case, tmp_path):
    """No case attains these terms, but one side cannot lose one unnoticed."""
    setting, around = case.made(tmp_path)
    ours, theirs = (np.linalg.norm(side.bounds(case.part, around).bend, 2) for side in both(setting))
    assert ours == pytest.approx(theirs, 0.01)


@pytest.mark.parametrize("name", NOISES)
def test_the_noise_of_the_logits_is_nearly_attained(name, tmp_path):
    case, error = NOISES[name]
    setting, around = case.made(tmp_path)
    for side in both(setting):
        noise = side.bounds("head", around, error).noise
        assert case.least < Truth(setting).noise("head", around, noise, error) <= 1


def test_the_tokens_that_share_one_ball_count_in_full(tmp_path, monkeypatch):
    for module in head, their_head:
        monkeypatch.setattr(module, "LIKELY", 1)
    setting, around = rare_token(SMALL, 0.9).made(tmp_path)
    truth = Truth(setting)
    for side in both(setting):
        bounds = side.bounds("head", around, 2.0**-10)
        assert 0.9 < truth.bend("head", around, bounds.bend) <= 1
        assert 0.65 < truth.noise("head", around, bounds.noise, 2.0**-10) <= 1


@pytest.mark.parametrize("name", LEADS)
def test_a_lead_is_nearly_attained(name, tmp_path, monkeypatch):
    monkeypatch.setattr(head, "HEAD_ROWS", 3)
    monkeypatch.setattr(precision, "ROWS", 1)  # so that faint tokens get as few bits as a large model's
    setting, around = LEADS[name].made(tmp_path)
    central, least = Truth(setting).lead("head", around)
    for side in *both(setting), Auditor(setting):
        assert LEADS[name].least < (central - least) / (central - side.bounds("head", around).lead) <= 1
