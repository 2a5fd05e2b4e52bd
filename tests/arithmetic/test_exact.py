from fractions import Fraction

import numpy as np
import pytest
from flint import arb, ctx
from hypothesis import given
from hypothesis import strategies as st
from threadpoolctl import threadpool_limits

from prover.arithmetic import exact
from prover.arithmetic.balls import balls, radii
from prover.arithmetic.digits import Digits
from prover.runtime.errors import NotProved
from tests.exact import as_fractions, holds
from tests.tiny import DTYPES


@given(
    seed=st.integers(0, 10**6),
    shape=st.tuples(st.integers(1, 9), st.integers(1, 9)),
    dtype=st.sampled_from(sorted(DTYPES)),
    spread=st.sampled_from([1, 30, 150]),
    bits=st.sampled_from([2, 15, 16, 53, 300]),
    tile=st.integers(1, 9),
    blur=st.sampled_from([0, 2.0**-9]),
)
def test_products_contain_the_exact_ones(seed, shape, dtype, spread, bits, tile, blur):
    random = np.random.default_rng(seed)
    weight = np.ldexp(random.normal(size=shape), random.integers(-spread, 4, shape)).astype(DTYPES[dtype])
    x = np.ldexp(random.normal(size=(3, shape[1])), random.integers(-40, 40, (3, shape[1])))
    inside = as_fractions(x) + as_fractions(blur * random.choice([-1, 1], x.shape))
    with ctx.workprec(400):
        blurred = balls(x) + arb(0, blur)
    with ctx.workprec(bits):
        product = exact.ExactWeights(weight, tile).on_balls(blurred)
    assert all(map(holds, product.flat, (inside @ as_fractions(weight).T).flat))


@pytest.mark.parametrize("threads", [1, 2])
def test_the_largest_sums_are_exact_and_tight(threads):
    weight = np.full((70, 3 * exact.TERMS + 1), 1 - 2.0**-24, np.float32)
    with ctx.workprec(200), threadpool_limits(threads):
        x = np.full((8, weight.shape[1]), arb(2**150 - 1), object)
        product = exact.ExactWeights(weight).on_balls(x)
    assert all(holds(y, weight.shape[1] * (1 - Fraction(1, 2**24)) * (2**150 - 1)) for y in product.flat)
    assert radii(product).max() < 2.0**-30


def test_a_wrong_product_is_noticed():
    weights = exact.ExactWeights(np.ones((4, 4), np.float32))
    weights.tiles[0][2].weight[2, 1] *= 0.5
    with pytest.raises(NotProved, match="wrong integer product"):
        weights.on_balls(balls(np.ones((1, 4))))


def test_a_wrong_product_of_digits_is_noticed(monkeypatch):
    matmul, x = np.matmul, Digits.of(np.ones((3, 3)), 2)
    monkeypatch.setattr(np, "matmul", lambda a, b, out: matmul(a + (a.dtype == float), b, out=out))
    with pytest.raises(NotProved, match="wrong integer product"):
        exact.matmul(x, x)


@pytest.mark.parametrize("dtype", sorted(DTYPES))
def test_the_few_smallest_weights_are_not_lost(dtype):
    random = np.random.default_rng(0)
    weight = random.normal(size=(40, 40))
    weight[[3, 3, 9], [1, 7, 2]] = 1e-6, -3e-7, 1e-38
    weights, x = exact.ExactWeights(weight := weight.astype(DTYPES[dtype])), random.normal(size=(2, 40))
    product = weights.apply(Digits.of(x, 4))
    assert weights.tiles[0][2].sparse or dtype == "f16"
    assert product.radius == 0 and all(
        map(holds, product.balls().flat, (as_fractions(x) @ as_fractions(weight).T).flat)
    )


def test_a_nan_is_refused():
    with pytest.raises(NotProved):
        exact.ExactWeights(np.ones((1, 1), np.float32)).on_balls(np.array([[arb("nan")]]))
