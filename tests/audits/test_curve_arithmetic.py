"""Curves, matrix curves and enclosures on arcs hold exact or mpmath references, and are tight."""

import operator
import random

import mpmath
import numpy as np
import pytest
from gmpy2 import mpq
from numpy.polynomial import chebyshev as reference

from audits.arithmetic import analytic, chebyshev, products
from audits.arithmetic.arcs import POWERS, Arcs, Operator
from audits.arithmetic.balls import Balls
from audits.arithmetic.logarithms import power_below, powers_of_ten
from audits.arithmetic.matrices import NORMAL, Matrix
from audits.arithmetic.rationals import power
from audits.outcomes.failures import Imprecise
from audits.second_level.curves import chains
from audits.second_level.curves.chains import Samples, Sized
from tests.audits.test_arithmetic import ball_and_member, holds, integers, oracle

SEEDS = range(6)
EPSILONS = ((-1, 1), (0.375, -0.5), (1, 1))


@pytest.fixture(autouse=True)
def precise():
    with mpmath.workprec(200):
        yield


def real(x):
    return mpmath.mpf(int(x.numerator)) / int(x.denominator)


def exactly(matrix):
    return matrix.mid.astype(object) * power(matrix.exponent)


def norm(rationals):
    return np.linalg.norm(rationals.astype(float), 2)


def arcs(rng, shape, scales=(-20, 20), wobble=26, count=6):
    """Random enclosures whose later terms are 2^(wobble − 28) of the first."""
    parts = [
        rng.integers(-(2**bits), 2**bits, shape)
        for bits in (28, 28, *[wobble] * min(count, 4), *[max(wobble - 2, 0)] * 6)[:count]
    ]
    return Arcs(parts, rng.integers(0, 2 ** max(wobble - 4, 0), shape), rng.integers(*scales, shape) - 28)


def middle(x, epsilon):
    """At ε, or at a pair (ε, ξ)."""
    epsilon, xi = epsilon if isinstance(epsilon, tuple) else (epsilon, 0)
    unit = np.frompyfunc(lambda e: mpmath.ldexp(1, e), 1, 1)(x.exponent.astype(object))
    terms = (
        part.astype(object)
        * (mpmath.mpc(1j ** (k % 2)) * epsilon ** POWERS[k // 2][0] * xi ** POWERS[k // 2][1])
        for k, part in enumerate(x.parts)
    )
    return sum(terms, unit * 0) * unit, x.rad.astype(object) * unit


def member(rng, x, epsilon):
    """A value on the boundary of each entry."""
    center, radius = middle(x, epsilon)
    return center + radius * (1 - 2**-50) * np.frompyfunc(mpmath.expj, 1, 1)(rng.uniform(0, 7, x.shape))


def encloses(x, epsilon, values):
    center, radius = middle(x, epsilon)
    return x.shape == np.shape(values) and bool((np.abs(values - center) <= radius).all())


def relative_radius(x):
    return (x.rad / abs(x).rad).max()


@pytest.mark.parametrize("seed", SEEDS)
def test_long_products_are_exact(seed, monkeypatch):
    rng = random.Random(seed)
    monkeypatch.setattr(chebyshev, "BATCH", 1)
    a, b = integers(rng, (3, 9), rng.randint(0, 300)), integers(rng, (9, 40), rng.randint(0, 300))
    assert (chebyshev.long_product(a, b) == a @ b).all()


@pytest.mark.parametrize("seed", SEEDS)
def test_products_with_a_sparse_limb_are_exact(seed, monkeypatch):
    monkeypatch.setattr(products, "LARGE", 1)
    monkeypatch.setattr(products, "SPARSE", 2)
    rng = random.Random(seed)
    a, b = integers(rng, (9, 7), 8) << 30, integers(rng, (7, 5), 42)
    a[1, :3], a[5, 6], a[8, 0] = a[1, :3] + 77, -1, 12345
    left = Matrix(a.astype(np.int64), 0, bits=NORMAL)
    left = left.on_grid(left.width - NORMAL)
    terms = products.product_terms(left.mid, left.width, b.astype(np.int64), 43)
    assert left.width == NORMAL
    assert (sum(term.astype(object) << shift for term, shift in terms) * power(left.exponent) == a @ b).all()


@pytest.mark.parametrize("count", [1, 2, 9, 24])
def test_interpolation_and_restriction(count):
    rng = random.Random(count)
    curve, terms = ball_and_member(rng, (count, 2), 60)
    nodes = oracle(lambda x: mpmath.cos(mpmath.pi * x), [mpq(2 * i + 1, 2 * count) for i in range(count)])
    values = chebyshev.at_nodes(curve, count)
    assert holds(values, reference.chebval(nodes, terms).T)
    again = chebyshev.interpolant(values)
    assert holds(again, terms) and again.accuracy() > 40
    assert (chebyshev.at_end(terms, -1) == reference.chebval(mpq(-1), terms)).all()
    s = mpq(2, 7)
    assert np.polyval(reference.cheb2poly(terms[:, 0])[::-1], s) == reference.chebval(s, terms[:, 0])
    restricted = chebyshev.combined(chebyshev.restrictor(mpq(-1, 4), mpq(1, 2), count), Balls.of(terms, 150))
    miss = reference.chebval(s, restricted.mid * power(-150)) - reference.chebval(
        mpq(1, 8) + s * 3 / 8, terms
    )
    assert np.abs(miss).max() <= restricted.rad.sum() * power(-150) < 2**-120


def test_the_constants_of_lemma_19():
    s = np.linspace(-1, 1, 2001)
    for count in 1, 2, 7, 40:
        nodes = np.cos((2 * np.arange(count) + 1) * np.pi / (2 * count))
        cardinal = reference.chebval(s, reference.chebfit(nodes, np.eye(count), count - 1))
        assert (
            np.abs(cardinal).sum(0).max() <= chebyshev.lebesgue(count) < np.abs(cardinal).sum(0).max() + 0.1
        )
    miss = np.abs(reference.chebval(s, reference.chebinterpolate(np.exp, 7)) - np.exp(s)).max()
    assert miss < chebyshev.tau([mpq(16)], (8,)) * np.exp(8 + 1 / 32) < 32 * miss
    assert chebyshev.aliasing([1, 2, 3], [5, 7, 11])[3] == 2 * (2 * 11 + 3 * 7 + 3 * 11)
    assert [power_below(mpq(x, 3)) for x in (1, 3, 5, 6)] == [mpq(1, 4), 1, 1, 2]


def test_powers_of_ten():
    x, value = ball_and_member(random.Random(0), (9,), 30, size=1, spread=20)
    assert holds(powers_of_ten(x), oracle(lambda y: 10**y, value))


@pytest.mark.parametrize("bits", [8, NORMAL])
def test_matrix_curves(bits, monkeypatch):
    monkeypatch.setattr(chains, "BATCH", 20)
    rng, count = random.Random(bits), 5
    terms = integers(rng, (count, 4, 4), 50) * power(-50)
    terms += terms.swapaxes(1, 2)
    nodes = oracle(lambda x: mpmath.cos(mpmath.pi * x), [mpq(2 * i + 1, 2 * count) for i in range(count)])
    values = [Matrix.of(reference.chebval(node, terms)) for node in nodes]
    near, error = Samples.near(values, (count,), bits)
    above = Samples.above(values, (count,), mpq(3), bits + 8)
    for s in mpq(-1), mpq(1, 3), mpq(1):
        own, lifted = (reference.chebval(s, np.array([exactly(x) for x in c.terms()])) for c in (near, above))
        true, radii = reference.chebval(s, terms), sum(term.radius for term in near.terms())
        assert norm(own - true) <= error + radii < 2 ** (8 - bits)
        assert 3 <= np.linalg.eigvalsh((lifted - true).astype(float))[0] < 3.1
    assert all(norm(term) <= size + error for term, size in zip(terms, Sized.of(near, 0).sizes, strict=True))
    others = oracle(lambda x: mpmath.cos(mpmath.pi * x), [mpq(2 * i + 1, 6) for i in range(3)])
    for node, own in zip(others, near.at_nodes((3,)), strict=True):
        assert norm(exactly(own) - reference.chebval(node, terms)) <= error + own.radius < 2 ** (8 - bits)


def test_a_lifted_curve_keeps_within_its_bits():
    values = [Matrix(np.eye(8, dtype=np.int64) * (2**40 - 1), -40)] * 3
    assert Samples.above(values, (3,), 1 - power(-40), 26).mid.max() <= 2**26


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("wobble", [0, 26])
def test_operations_on_arcs(seed, wobble):
    rng = np.random.default_rng(seed)
    a, b = (arcs(rng, (3, 3), wobble=wobble, count=n) for n in ((6, 12)[seed % 2], (6, 2, 1, 0, 12, 8)[seed]))
    weights = integers(random.Random(seed), (4, 3), (10, 50)[seed % 2])
    for epsilon in EPSILONS:
        x, y = member(rng, a, epsilon), member(rng, b, epsilon)
        for operation in operator.add, operator.sub, operator.mul, operator.matmul:
            assert encloses(operation(a, b), epsilon, operation(x, y))
        assert encloses(a.sum(0), epsilon, x.sum(0, keepdims=True))
        assert encloses(a * mpq(-1, 3), epsilon, x / -3)
        assert encloses(a.conjugate(), epsilon, x.conj())
        assert encloses(Arcs.join([a, b[:1]], 1), epsilon, np.hstack([x, y[[0, 0, 0]]]))
        assert encloses(a.norm(), epsilon, (np.abs(x) ** 2).sum(1, keepdims=True) ** 0.5)
        assert encloses(a.largest(), epsilon, np.abs(x).max(1, keepdims=True))
        assert encloses(a.least(b), epsilon, np.minimum(np.abs(x), np.abs(y)))
        assert np.abs(x).max() <= real(a.upper()) < 4 * np.abs(x).max()
        assert (np.abs(x) * 4 <= a.units(2)).all()
        linear = Operator(Matrix.of_integers(weights, -3))
        assert encloses(linear(a), epsilon, x @ np.frompyfunc(int, 1, 1)(weights).T / 8)
    if not wobble:
        assert relative_radius(a * a) < 2**-20 and relative_radius(linear(a)) < 2**-16


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("wobble", [0, 21])
@pytest.mark.parametrize(
    ("function", "true", "scales"),
    [
        (analytic.exp, mpmath.exp, (-20, 8)),
        (analytic.logistic, lambda z: 1 / (1 + mpmath.exp(-z)), (-20, 2)),
        (analytic.reciprocal, lambda z: 1 / z, (-90, 90)),
        (analytic.inverse_root, lambda z: 1 / mpmath.sqrt(z), (-90, 90)),
    ],
)
def test_functions_on_arcs(function, true, scales, wobble, seed):
    rng = np.random.default_rng(seed)
    x = arcs(rng, (12,), scales, wobble, (6, 12)[seed % 2])
    x = x[np.abs(x.parts[1]) > 2**26]
    result = function(x)
    for epsilon in EPSILONS:
        assert encloses(result, epsilon, np.frompyfunc(true, 1, 1)(member(rng, x, epsilon)))
    assert wobble or relative_radius(result) < 2**-16


def test_softmax_on_arcs():
    rng = np.random.default_rng(0)
    scores = arcs(rng, (2, 5), (-1, 1), 22) + Balls.of(np.array([900, 901, 902, -3000, 899]), 8)
    result = analytic.softmax(scores)
    for epsilon in EPSILONS:
        powers = np.frompyfunc(mpmath.exp, 1, 1)(member(rng, scores, epsilon))
        assert encloses(result, epsilon, powers / powers.sum(1, keepdims=True))
    assert relative_radius(result[:, :3]) < 2**-4


@pytest.mark.parametrize("ellipse", [mpq(1), mpq(9, 8), mpq(2**20)])
def test_curves_on_arcs(ellipse):
    curve, terms = ball_and_member(random.Random(1), (7, 2), 200)
    scales = np.array([[(4 * ellipse) ** -j] for j in range(7)])
    count, terms = 16, np.frompyfunc(real, 1, 1)(terms * scales)
    basis = analytic.basis(ellipse, count, 7)
    composed = Arcs.join(chebyshev.polynomials(basis[:, 1:2], 7), 1)
    for polynomials in basis, composed:
        result = analytic.evaluated(curve * scales, polynomials)
        for epsilon in EPSILONS:
            zetas = [
                real(ellipse) * mpmath.expjpi(mpmath.mpf(2 * i + 1 + epsilon[0]) / 32) for i in range(count)
            ]
            true = np.array([reference.chebval((z + 1 / z) / 2, terms) for z in zetas])
            assert encloses(result, epsilon, true)
        assert middle(result, 0)[1].max() < 2**-7


@pytest.mark.parametrize(("axis", "cell"), [(0, 0), (1, 5)])
def test_curves_on_a_face(axis, cell):
    curve, terms = ball_and_member(random.Random(axis), (5, 4, 2), 200)
    scales = mpq(1, 8) ** np.indices((5, 4, 1)).sum(0).astype(object)
    result = analytic.Part(mpq(2), 16, axis, cell, 8).along(curve * scales)
    terms = np.frompyfunc(real, 1, 1)(terms * scales).swapaxes(0, 1 - axis)
    for epsilon, xi in EPSILONS:
        zetas = [2 * mpmath.expjpi(mpmath.mpf(2 * i + 1 + epsilon) / 32) for i in range(16)]
        line = reference.chebval(mpmath.mpf(2 * cell + 1 + xi) / 8 - 1, terms)
        assert encloses(
            result, (epsilon, xi), np.array([reference.chebval((z + 1 / z) / 2, line) for z in zetas])
        )
    assert middle(result, 0)[1].max() < 2**-7


def test_matrix_curves_in_two_variables():
    terms = integers(random.Random(0), (4, 3, 2, 2), 50) * power(-50)

    def at(counts):
        places = [[mpq(2 * i + 1, 2 * n) for i in range(n)] for n in counts]
        first, second = (oracle(lambda x: mpmath.cos(mpmath.pi * x), own) for own in places)
        return [reference.chebval(t, reference.chebval(s, terms)) for s in first for t in second]

    near, error = Samples.near(list(map(Matrix.of, at((4, 3)))), (4, 3), 12)
    for own, true in zip(near.at_nodes((2, 7)), at((2, 7)), strict=True):
        assert norm(exactly(own) - true) <= error + own.radius < 2**-5
    sides = [chebyshev.waves(n, own, 96).matrix() for n, own in ((2, 4), (7, 3))]
    rows = chebyshev.applied_to_rows(sides, Matrix.of(terms.reshape(12, 4)).at(12))
    assert norm(exactly(rows) - np.reshape(at((2, 7)), (14, 4))) <= rows.radius < 1
    sized = Sized.of(near, 0)
    counts, aliased = sized.nodes_for(mpq(0), sized, 1)
    beyond = [(a, b) for a in np.ndindex(4, 3) for b in np.ndindex(4, 3) if (np.add(a, b) >= counts).any()]
    assert counts == (4, 3) and aliased >= 2 * sum(norm(terms[a]) * norm(terms[b]) for a, b in beyond)


@pytest.mark.parametrize(
    ("function", "value", "swing", "reason"),
    [
        (analytic.inverse_root, -4 + 0.01j, 0.02j, "square root may reach"),
        (analytic.inverse_root, 1, 1.5, "varies too much"),
        (analytic.normalizer, -4 + 0.01j, 0.02j, "softmax may reach"),
        (analytic.logistic, 0.01 + 6j, 0.02, "ray of its poles"),
        (analytic.logistic, 0.01 - 3.1j, 0.05 + 0.05j, "ray of its poles"),
        (analytic.exp, 2.0**30, 0, "too large"),
    ],
)
def test_the_conditions_of_lemma_20(function, value, swing, reason):
    center, slope = (Arcs.near(np.array([x], complex)) for x in (value, swing))
    with pytest.raises(Imprecise, match=reason):
        function(center + slope * analytic.EPSILON)
