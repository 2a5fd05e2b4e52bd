"""Euclidean errors hold for displaced rows, are nearly attained, and lose fewer bits than radii."""

import random

import numpy as np
import pytest
from gmpy2 import mpq, mpz

from audits.arithmetic.balls import Balls
from audits.arithmetic.elementary import logistic
from audits.arithmetic.products import long_product
from audits.arithmetic.rationals import power
from audits.network.activations import GELU_FAST, GELU_TANH, SILU, _coefficients
from audits.network.tensors import as_balls
from audits.network.values import Values, consecutive
from audits.second_level.lengths import Blurred, Lengths
from tests import tiny
from tests.audits.networks import network

BITS, ROWS, DELTA = 128, 14, 2.0**-40


def floats(x):
    return x.mid.astype(float) * 2.0**-x.bits


def radii(x):
    return x.rad.astype(float) * 2.0**-x.bits


def blurred(x):
    column = np.zeros((len(x), 1), object)
    return Blurred(as_balls(x, BITS), Balls(column, column + int(DELTA * 2**BITS), BITS))


def displaced(x, directions):
    unit = directions / np.linalg.norm(directions, axis=-1, keepdims=True)
    return as_balls(x, BITS) + as_balls(unit * DELTA * (1 - 1e-12), BITS)


@pytest.mark.parametrize("seed", range(6))
def test_long_products_and_their_radii(seed):
    rng = random.Random(seed)
    bits, inner = rng.choice([3, 40, 200]), rng.choice([1, 7, 70])

    def integers(rows, size):
        entries = [
            mpz(rng.choice([rng.getrandbits(size), 2**size - 1]) * rng.choice([1, 1, -1]))
            for _ in range(rows * inner)
        ]
        return np.array(entries, object).reshape(1, rows, inner)

    a, b = (Balls(integers(n, bits + rng.randrange(40)), abs(integers(n, 30)), bits) for n in (13, 5))
    assert abs((long_product(a.mid[0], b.mid[0], bits) << bits) - a.mid[0] @ b.mid[0].T).max() < 2 << bits
    for left in a, a[:, :2]:
        found, worst = (
            abs(left).dots(abs(b)),
            (abs(left.mid) + left.rad) @ (abs(b.mid) + b.rad).swapaxes(1, 2),
        )
        moved = worst * power(-bits) - found.mid
        assert (moved <= found.rad).all() and found.rad.max() <= moved.max() * mpq(101, 100) + 8


@pytest.mark.parametrize("architecture", tiny.ARCHITECTURES)
def test_blocks_hold_displaced_rows_in_their_results_and_traces(tmp_path, architecture):
    model = tiny.checkpoint(tmp_path / "model", architecture)
    net, rng = network(model, tiny.adapter(tmp_path / "adapter", model)), np.random.default_rng(0)
    x, paths = rng.normal(size=(ROWS, 16)), consecutive(0, ROWS)
    for block in net.blocks[:2]:
        own, true = Values(paths), Values(paths)
        found = Lengths(own).block(block, blurred(x))
        moved = true.block(block, displaced(x, rng.normal(size=x.shape)))
        distances = np.linalg.norm(floats(moved - found.balls.center), axis=1)
        assert (distances <= radii(found.errors())[:, 0]).all() and found.errors().accuracy() > 24
        pairs = list(zip(own.cache or (), true.cache or (), strict=True))
        for part, trace in own.traces.items():
            pairs += [(a, b) for a, b in zip(trace, true.traces[part], strict=True) if isinstance(a, Balls)]
        assert len(pairs) > 3 and all((abs(a.mid - b.mid) <= a.rad + b.rad).all() for a, b in pairs)


def test_each_rule_is_nearly_attained(tmp_path):
    block = network(tiny.checkpoint(tmp_path)).blocks[1]
    (mlp, gain), lengths = block.branches[0], Lengths(Values())
    gain, rng = gain or block.before.gain, np.random.default_rng(0)

    rows = mlp.gate.weight.read() * gain.weight.read()
    found = lengths.linear(mlp.gate, lengths.gain(gain, blurred(np.ones((1, 16))))).whole()
    assert np.allclose(radii(found)[0] / DELTA / np.linalg.norm(rows, axis=1), 1.001, atol=0.001)

    zero = np.zeros((1, 24), object)
    found = lengths.linear(mlp.down, Blurred(Balls(zero, zero + 2**64, BITS))).errors()
    assert 1 <= radii(found)[0, 0] * 2**64 / 24**0.5 / np.linalg.norm(mlp.down.weight.read(), 2) < 1.3

    x = rng.normal(size=(1, 16))
    across = np.roll(x, 1) - x * (x @ np.roll(x, 1).T) / (x @ x.T)
    found, moved = lengths.norm(block.before, blurred(x)), Values().norm(block.before, displaced(x, across))
    change = floats(moved - found.balls) / (found.gain.weight.read() if found.gain else 1)
    assert 0.999 < np.linalg.norm(change) / radii(found.blur)[0, 0] <= 1


def test_fewer_bits_are_lost_than_with_radii(tmp_path):
    net, paths = network(tiny.checkpoint(tmp_path, width=128, inner=256, layers=3)), consecutive(0, 3)
    plain = net.entered(net.embeddings([1, 2, 3], BITS), paths)
    h = Blurred.of(plain)
    for block in net.blocks:
        plain, h = Values(paths).block(block, plain), Lengths(Values(paths)).block(block, h)
    assert h.errors().accuracy() > plain.accuracy() + 4


@pytest.mark.parametrize("bits", [8, 30, BITS])
@pytest.mark.parametrize("activation", [GELU_TANH, GELU_FAST, SILU])
def test_a_switch_holds_the_ends_of_its_ball(activation, bits):
    mid = as_balls(np.linspace(-9, 9, 181), bits).mid
    for radius in 0, 3, 2 ** (bits - 5), 2 ** (bits + 1):
        found = activation.switch(Balls(mid, mid * 0 + radius, bits)).at(2 * BITS)
        for end in mid - radius, mid + radius:
            g = Balls.points(end, bits).at(2 * BITS)
            c1, c3 = _coefficients(activation, g.bits)
            true = logistic(g * (g * g * c3 + c1))
            assert (abs(true.mid - found.mid) <= found.rad).all()
