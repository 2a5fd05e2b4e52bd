"""Lemma 3c: each rule bounds the change of its operation, and is nearly attained somewhere."""

import contextlib
import weakref

import numpy as np
import pytest

from prover import Problem, Prompt
from prover.arithmetic.balls import precision
from prover.arithmetic.digits import Digits, moved
from prover.arithmetic.series import FAR_BITS
from prover.enclosure import prefix
from prover.enclosure.descent import descend
from prover.enclosure.long import FEW, Long
from prover.model.activations import ACTIVATIONS, SILU
from prover.model.network import Affine, Dense, Heads, Mlp
from prover.model.norms import Norm
from prover.model.rotary import LongRope, Rotary
from prover.model.setting import resolve
from prover.runtime.errors import NotProved, Widened
from prover.search.floats import FloatMap, Floats
from tests import tiny

PLACES, STEP = 4, 2.0**-24
STRETCHED = LongRope(
    short_factor=(1.0,),
    long_factor=(1.0,),
    original_max_position_embeddings=8,
    max_position_embeddings=8,
    attention_factor=3.0,
)


@pytest.fixture(autouse=True)
def fine():
    with precision(200):
        yield


def blurred(x, step=STEP):
    return Digits.of(x, PLACES).within(moved(step, PLACES), PLACES)


def share(operation, operands, moving, last=0):
    """The share of the bound for a row that a search attains, if the `moving` operands move by STEP."""
    found = operation(Long, *(blurred(x, STEP * (i in moving)) for i, x in enumerate(operands)))
    allowed, middle = (
        moved(found.errors[last, 0], -found.places),
        operation(lambda _, past=(): Floats(past), *operands),
    )

    def change(shifts):
        moved_operands = (x + STEP * shifts.get(i, 0) for i, x in enumerate(operands))
        return (operation(lambda _, past=(): Floats(past), *moved_operands) - middle)[last]

    units = {i: np.eye(operands[i].size).reshape(-1, *operands[i].shape) for i in moving}
    slopes = {i: np.array([change({i: unit}) for unit in units[i]]) for i in moving}
    direction = np.random.default_rng(0).normal(size=middle.shape[-1])
    for _ in range(8):
        pulls = {i: (slopes[i] @ direction).reshape(operands[i].shape) for i in moving}
        direction = change(
            {i: x / (np.linalg.norm(x, axis=-1, keepdims=True) + 1e-300) for i, x in pulls.items()}
        )
    return np.linalg.norm(direction) / allowed


def test_dense_layers_gains_and_norms():
    random = np.random.default_rng(0)
    x, gain = random.normal(size=(1, 6)), Affine(np.float32([1, -3, 0.5, 1, 1, 2]), plus_one=True)
    dense = Dense("", random.normal(size=(4, 6)).astype(np.float32), np.ones(4, np.float32), gain)
    assert 0.9 < share(lambda ops, x: ops(PLACES).linear(dense, x), [x], [0]) <= 1
    assert 0.99 < share(lambda ops, x: ops(PLACES).affine(gain, x), [x], [0]) <= 1
    assert 0.99 < share(lambda ops, x, y: x + y, [x, x], [0, 1]) <= 1
    for norm in Norm(1e-3), Norm(0.0, centered=True), Norm(1e-3, size=3):
        assert 0.9 < share(lambda ops, x, norm=norm: ops(PLACES).normalize(norm, x), [x / 50], [0]) <= 1


@pytest.mark.parametrize("name", ["silu", "gelu", "gelu_new", "relu"])
def test_neurons(name):
    mlp, g = Mlp(0, ACTIVATIONS[name], None, None, None), np.array([[-3, 0.5, 1.5, 2.5]])
    least = 0.6 if name == "gelu_new" else 0.79
    assert least < share(lambda ops, g: ops(PLACES).gate(mlp, g, None), [g], [0]) <= 1
    for moving in [0], [1], [0, 1]:
        assert (
            least
            < share(lambda ops, g, u: ops(PLACES).gate(mlp, g, u), [g, np.full((1, 4), -5.0)], moving)
            <= 1
        )


def attend(heads):
    def operation(ops, q, k, v, earlier_keys, earlier_values):
        past = [[x.reshape(heads.groups, -1, heads.size) for x in (earlier_keys, earlier_values)]]
        if isinstance(q, Digits):
            past = [
                [
                    x.center.within(y.errors.reshape(heads.groups, -1, 1), PLACES)
                    for x, y in zip(past[0], (earlier_keys, earlier_values), strict=True)
                ]
            ]
        return ops(PLACES, past).attend(0, heads, q, k, v)

    return operation


@pytest.mark.parametrize(
    "heads",
    [Heads(4, 2, 2, Rotary()), Heads(2, 2, 2, STRETCHED, lookback=2), Heads(2, 1, 2, cap=0.5, divisor=0.25)],
)
def test_attention_stays_within_its_bound(heads):
    random = np.random.default_rng(0)
    shapes = (2, 2 * heads.count), *[(2, 2 * heads.groups)] * 2, *[(3 * heads.groups, 2)] * 2
    operands = [random.normal(size=shape) for shape in shapes]
    for moving in [0], [1], [2], [3], [4], range(5):
        assert share(attend(heads), operands, moving) <= 1


@pytest.mark.parametrize(("moving", "least"), [([0], 0.95), ([1, 3], 0.95), ([2, 4], 0.95)])
@pytest.mark.parametrize("rotary", [None, STRETCHED])
def test_attention_between_two_opposite_positions_attains_its_bound(moving, least, rotary):
    turn = Floats([[np.zeros((1, 1, 2))]]).rotate(rotary, np.eye(2)[:, None])[:, 0]
    query, key, value = np.array([[[0.0, 2.0]], [[3.0, 0.0]], [[5.0, 0.0]]])
    assert (
        least < share(attend(Heads(1, 1, 2, rotary)), [query, key, value, -key @ turn, -value], moving) <= 1
    )


def test_what_the_jets_read_of_attention_holds_every_member():
    random, heads = np.random.default_rng(0), Heads(1, 1, 2, Rotary(), cap=0.5)
    operands = random.normal(size=(3, 2, 2))
    found = Long(PLACES).attention(0, heads, *map(blurred, operands))
    shifts = random.normal(size=(50, *operands.shape))
    for shift in shifts / np.linalg.norm(shifts, axis=-1, keepdims=True):
        for x, true in zip(found, Floats().attention(0, heads, *(operands + STEP * shift)), strict=True):
            assert (np.abs(x.floats - true) <= x.radii).all() and x.radii.max() < 100 * STEP


def test_errors_too_large_for_a_rule_are_refused():
    x = blurred(np.ones((2, 2)), 0.01)
    with pytest.raises(Widened):
        Long(PLACES).attention(0, Heads(1, 1, 2), x, x, x)
    with pytest.raises(Widened):
        Long(PLACES).normalize(Norm(0.0), x)


def test_long_arrays_of_huge_numbers_have_their_functions():
    ops, x = Long(PLACES), Digits.of(np.tile([2.0**150, 0.0], (FEW, 1)), PLACES) + 0.25
    with precision(400):
        assert np.allclose(ops.softmax(x).floats, [1, 0])
        assert np.allclose(ops.apply(SILU, x).floats, [1, 1 / (1 + np.exp(-0.25))])


def test_a_precision_that_was_used_may_be_asked_for_again():
    used = []
    for least in range(FAR_BITS - 30, FAR_BITS + 1):
        with contextlib.suppress(NotProved):
            used.append(descend(lambda descent: descent.bits, 1, 0, least))
    assert descend(lambda descent: descent.bits, 1, 0, max(used)) == max(used)


def test_a_common_beginning_is_enclosed_once(tmp_path, monkeypatch):
    monkeypatch.setenv("ORBITPROOF_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(prefix, "CHUNK", 4)
    model, layer, fresh = tiny.checkpoint(tmp_path / "model", "llama"), prefix._layer, []

    def counted(setting, descent, index, chunk, earlier):
        fresh.extend(range(chunk.rows.start, chunk.rows.stop) if index == 0 else ())
        return layer(setting, descent, index, chunk, earlier)

    monkeypatch.setattr(prefix, "_layer", counted)
    first = [*range(1, 11)]
    for ids, shared in (
        (first, 0),
        ([*first[:6], 3, 3], 6),
        ([*first[:6], 3, 4], 7),
        (first[:5], 5),
        ([*first, 2], 10),
    ):
        fresh.clear()
        setting = resolve(Problem(model=str(model), temperature=1.0, prompt=Prompt(token_ids=ids)))
        past = prefix.stored_prefix(setting)[1]
        assert fresh == [*range(shared, len(ids))]
        for pair, floats in zip(past, FloatMap(setting).past, strict=True):
            assert all(np.allclose(x.floats, y, 0, 1e-10) for x, y in zip(pair, floats, strict=True))


def test_the_slices_of_a_fused_layer_s_part_go_with_it():
    part = Dense("", np.ones((4, 2), np.float32)).part("query", np.array([0, 2]))
    Long(PLACES).linear(part, blurred(np.ones((1, 2))))
    weight = weakref.ref(part.weight)
    del part
    assert weight() is None
