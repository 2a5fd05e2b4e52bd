"""Every enclosure holds the exact result, at precisions low enough for a lost unit to show, and is tight."""

import operator
import pickle
import random

import mpmath
import numpy as np
import pytest
from gmpy2 import mpq, mpz

from audits.arithmetic import elementary, ellipsoids, logarithms, products, rationals
from audits.arithmetic.balls import Balls
from audits.arithmetic.matrices import FINE, LONG, NORMAL, SHORT, Matrix
from audits.arithmetic.rationals import power
from audits.arithmetic.sizes import Sizes
from audits.first_level.frames import inverse, least_eigenvalue
from audits.network.tensors import as_matrix, as_rationals, transform
from audits.outcomes.failures import Imprecise, Rejected, Unavailable
from audits.planning.precision import rough_inverse

SEEDS = range(25)


def integers(rng, shape, bits):
    flat = [mpz(rng.randint(-(2**bits), 2**bits)) for _ in range(int(np.prod(shape)))]
    return np.array(flat, object).reshape(shape)


def ball_and_member(rng, shape, bits, size=3, spread=3):
    """Random balls, and a member with most entries on their boundary."""
    mid, rad = integers(rng, shape, bits + size), np.abs(integers(rng, shape, spread))
    sides = np.array([rng.choice([-1, 1, 1, -1, mpq(1, 3)]) for _ in range(mid.size)], object).reshape(shape)
    return Balls(mid, rad, bits), (mid + sides * rad) * power(-bits)


def holds(balls, exact):
    return bool((np.abs(exact * power(balls.bits) - balls.mid) <= balls.rad).all())


def oracle(function, numbers, bits=400):
    def one(x):
        value = function(mpmath.mpf(int(x.numerator)) / int(x.denominator))
        return mpq(int(mpmath.ldexp(value, bits + 100))) * power(-bits - 100)

    with mpmath.workprec(bits + 500):
        return np.frompyfunc(one, 1, 1)(np.array(numbers, object, ndmin=1))


@pytest.mark.parametrize("seed", SEEDS)
def test_scalars_round_outward(seed):
    rng = random.Random(seed)
    x = mpq(rng.getrandbits(200) + 1, rng.getrandbits(150) + 1) * power(rng.randint(-3000, 3000))
    close = 1 + power(-90)
    assert x / close < rationals.down(x) <= x <= rationals.up(x) < x * close
    assert x / close < rationals.root_below(x) ** 2 <= x <= rationals.root(x) ** 2 < x * close


def test_comparisons_name_the_inequality_and_are_exact():
    rationals.at_most(mpq(1), mpq(1), "a ≤ b")
    with pytest.raises(Rejected, match="a < b fails"):
        rationals.less(mpq(1), mpq(1), "a < b")
    with pytest.raises(Rejected, match="a ≤ b fails"):
        rationals.at_most(power(100_000) + 1, power(100_000), "a ≤ b")


@pytest.mark.parametrize("seed", SEEDS)
def test_ball_operations(seed):
    rng = random.Random(seed)
    (a, x), (b, y) = (ball_and_member(rng, (2, 4, 4), rng.randint(1, 12)) for _ in range(2))
    for operation in operator.add, operator.sub, operator.mul, operator.matmul:
        assert holds(operation(a, b), operation(x, y))
    assert holds(a * mpq(-7, 3) + mpq(1, 7), x * mpq(-7, 3) + mpq(1, 7))
    assert holds(abs(-a).sum(), np.abs(x).sum(-1, keepdims=True))
    assert holds(Balls.join([a, b], 1).at(rng.randint(0, 20)), np.concatenate([x, y], 1))
    assert holds(pickle.loads(pickle.dumps(a)), x)
    assert a.lower() <= x.min() and x.max() <= a.upper() and (x * x).sum() <= a.norm() ** 2
    assert ((x - a.mid * power(-a.bits)) ** 2).sum() <= a.spread() ** 2
    lifted, z = abs(a) + 9 * power(-a.bits), np.abs(x) + 9 * power(-a.bits)
    assert holds(lifted.reciprocal(), 1 / z)
    assert holds(lifted.sqrt(), oracle(mpmath.sqrt, z))


def test_a_ball_that_reaches_zero_has_no_root_or_reciprocal():
    ball = Balls(np.array([mpz(4)]), np.array([4], object), 8)
    for operation in Balls.sqrt, Balls.reciprocal:
        with pytest.raises(Imprecise):
            operation(ball)


@pytest.mark.parametrize("bits", [4, 9, 39, 40, 176, 1030])
def test_elementary_functions(bits):
    rng = random.Random(bits)
    for size in -2, 2, 7, 13:
        a, x = ball_and_member(rng, (20,), bits, size, spread=size % 2)
        cos, sin = elementary.cos_sin(a)
        cases = [
            (elementary.exp(-abs(a)), lambda t: mpmath.exp(-abs(t))),
            (elementary.logistic(a), lambda t: 1 / (1 + mpmath.exp(-t))),
            (cos, mpmath.cos),
            (sin, mpmath.sin),
        ]
        for result, function in cases:
            assert holds(result, oracle(function, x, bits))
            assert bits < 30 or result.accuracy() > bits - 16
    a, x = ball_and_member(rng, (3, 5), bits + 8)
    weights = oracle(mpmath.exp, x, bits)
    assert holds(elementary.softmax(a), weights / weights.sum(1, keepdims=True))


def ratios(sizes, exact):
    return as_rationals(sizes.floats) / exact


@pytest.mark.parametrize("seed", SEEDS)
def test_sizes_are_upper_bounds_and_close(seed):
    rng = random.Random(seed)
    scales = np.array([power(rng.randint(-99, -60)) / 7 for _ in range(18)]).reshape(2, 9)
    x, y = np.abs(integers(rng, (2, 9), 70)) * scales
    a, b = Sizes.of(Balls.of(-x, 176)), Sizes.of(y)
    x, y = as_rationals(a.floats), as_rationals(b.floats)  # so that each operation's own rounding shows
    first, second = a.balanced(b)
    for found in ratios(a * b, x * y), ratios(a + b, x + y), ratios(first * second, x), a.sum() / x.sum():
        assert np.min(found) >= 1 and np.max(found) < 1 + power(-22)
    assert (middle(a.matrix()) >= x).all() and (a.balls(5).mid >= 32 * x).all() and a.upper() == x.max()
    for number in mpz(2**80 + 1), 2**80 + 1, mpq(2**80 + 1, 2**99), power(-2000):
        assert Sizes.of(number).upper() >= number
    assert Sizes.of(Balls(np.array([mpz(-4)]), np.array([3], object), 2)).upper() >= mpq(7, 4)


@pytest.mark.parametrize("top", [-40, -3, -1, 0, 1, 4, 8, 10])
@pytest.mark.parametrize("p", [2.0**-400, 2.0**-30, 0.75])
def test_the_upper_bounds_on_exp_hold_and_are_close(top, p):
    x = Sizes(np.random.default_rng(0).random(8) * 2.0**top)
    exact = np.minimum(oracle(mpmath.expm1, as_rationals(x.floats)) * mpq(p), 1)
    found = ratios(Sizes(np.array([p])).rise(x), np.maximum(exact, power(-400)))
    assert found.min() >= 1 and found.max() < 1.04


def test_a_size_out_of_range_or_a_wrong_guess_proves_nothing(monkeypatch):
    for huge in power(402), power(5000), Balls.of(power(900), 176):
        with pytest.raises(Rejected, match="exceeds"):
            Sizes.of(huge)
    monkeypatch.setattr(np, "sqrt", np.ones_like)
    assert Sizes.row_norms(Matrix(np.array([[3, 4]]), 0)).upper() >= 5


@pytest.mark.parametrize("bits", [2, 9, 96])
def test_logarithms(bits):
    near_powers = [power(k) * (1 + mpq(side, 2**40)) for k in (-2500, -1, 0, 1, 7) for side in (-1, 0, 1)]
    numbers = np.array([*near_powers, *(mpq(n, 7) for n in range(1, 30))], object)
    found = Balls.join([logarithms.log(x, bits) for x in numbers])
    assert holds(found, oracle(mpmath.log, numbers)) and found.accuracy() >= bits - 14
    with pytest.raises(Rejected):
        logarithms.log(mpq(0), bits)


@pytest.mark.parametrize("bits", [3, 64, 700])
def test_constants(bits):
    cases = [(elementary.pi(bits), oracle(lambda _: +mpmath.pi, mpq(0), bits))]
    cases.append(
        (elementary.nth_root(mpq(3, 7), 5, bits), oracle(lambda t: mpmath.root(t, 5), mpq(3, 7), bits))
    )
    for x in mpq(-0.15), mpq(0.7), mpq(-99), mpq(61, 2):
        cases.append((elementary.power_of_ten(x, bits), oracle(lambda t: 10**t, x, bits)))
    for result, exact in cases:
        assert holds(result, exact) and result.accuracy() > bits - 8


@pytest.mark.parametrize("seed", SEEDS)
def test_weights_of_any_range_act_exactly(seed):
    rng, floats = random.Random(seed), np.random.default_rng(seed)
    shape = rng.randint(1, 6), rng.choice([1, 5, 70])
    weights = np.ldexp(floats.normal(size=shape), floats.integers(-140, 4, shape) * (seed % 3) // 2)
    weights = weights.astype(np.float32).astype(float) * (seed > 0)
    a, x = ball_and_member(rng, (3, shape[1]), rng.choice([2, 12, 13, 300]), spread=rng.choice([0, 30]))
    assert holds(transform(weights, a), x @ as_rationals(weights).T)
    assert transform(weights, a.center).accuracy() > a.bits - 12
    assert encloses(as_matrix(weights), as_rationals(weights))


def test_the_largest_limbs_do_not_overflow():
    for k in 2048, 2049:
        weights, x = np.full((2, k), 1 - 2.0**-40), np.full((1, k), mpz(2**159 - 1), object)
        assert holds(transform(weights, Balls.points(x, 100)), x * power(-100) @ as_rationals(weights).T)
        for size in 21, 22, 43, 44, 58:
            a = np.full((1, k), 1 - 2**size, np.int64)
            terms = products.product_terms(a, size, a.T, size)
            assert sum(int(term[0, 0]) << shift for term, shift in terms) == k * (1 - 2**size) ** 2


def test_short_rows_multiply_exactly():
    """Rows at the limit of Lemma 3's last paragraph, whose products would round if they were longer."""
    for k in 1, 3, 2049:
        for top in 2**40 - 1, *(int(2**40.5 / k**0.5 * share) for share in (0.998, 1 - 1e-9, 1.001)):
            short = Matrix(np.full((2, k), top) - np.arange(k) * 2**14, 0).shortened()
            exact = short.mid.astype(object) @ short.mid.T
            assert 2**50 < exact.max() <= 2**53 and (products.gram(short.mid) == exact).all()


def test_a_wrong_blas_product_is_noticed(monkeypatch):
    def faulty(a, b):
        result = a @ b
        result[1, 2] += 2**40
        return result

    monkeypatch.setattr(products, "_blas", faulty)
    with pytest.raises(Unavailable, match="BLAS"):
        products.product(np.ones((3, 3), np.int64), np.ones((3, 3), np.int64))
    with pytest.raises(Unavailable, match="BLAS"):
        products.gram(np.ones((3, 3), np.int64))


def test_a_sparse_limb_multiplies_exactly(monkeypatch):
    monkeypatch.setattr(products, "LARGE", 1)
    monkeypatch.setattr(products, "_blas", None)
    floats = np.random.default_rng(0)
    a, b = np.zeros((9, 80), np.int64), floats.integers(-(2**25), 2**25, (80, 3))
    a[[0, 0, 0, 4, 8, 8], [0, 7, 79, 7, 1, 2]] = floats.integers(-(2**25), 2**25, 6)
    assert (products.products([(a, 0), (0 * a, 0)], [(b, 0)])[0][0] == a @ b).all()


def middle(matrix):
    return matrix.mid.astype(object) * power(matrix.exponent)


def semidefinite(matrix):
    """By exact elimination."""
    rest = matrix + matrix.T
    while rest.size:
        pivot, row = rest[0, 0], rest[0, 1:]
        if pivot < 0 or (pivot == 0 and row.any()):
            return False
        rest = rest[1:, 1:] - (np.outer(row, row) / pivot if pivot else 0)
    return True


def norm_at_most(matrix, bound):
    return semidefinite(np.eye(matrix.shape[1], dtype=int).astype(object) * bound**2 - matrix.T @ matrix)


def encloses(matrix, exact):
    return matrix.shape == exact.shape and norm_at_most(exact - middle(matrix), matrix.radius)


def matrix_and_member(rng, rows, columns):
    bits, exponent = rng.choice([2, 5, 21, SHORT, NORMAL, FINE]), rng.choice([-90, -3, 0, 40])
    mid = integers(rng, (rows, columns), rng.choice([0, bits])) * rng.choice([0, 1, 1, 1, 1])
    radius = rng.choice([0, 1, 9]) * power(exponent)
    member = mid * power(exponent)
    if member.size:
        member[rng.randrange(rows), rng.randrange(columns)] += rng.choice([-1, 1]) * radius
    return Matrix(mid.astype(np.int64), exponent, radius, bits), member


@pytest.mark.parametrize("seed", range(150))
def test_matrix_operations(seed):
    rng = random.Random(seed)
    m, k, n = rng.randint(1, 4), rng.randint(0, 4), rng.randint(1, 4)
    shapes = (m, k), (k, n), (m, n), (m, n), (m, 1), (1, n), (n, n)
    (a, x), (b, y), (c, z), (d, w), (column, u), (row, v), (square, s) = (
        matrix_and_member(rng, *shape) for shape in shapes
    )
    assert encloses(a @ b, x @ y)
    assert encloses(c - d, z - w)
    assert encloses(c * column, z * u) and encloses(c * row, z * v) and encloses(c * mpq(-1, 3), z / -3)
    assert encloses(Matrix.blocks([[c, column], [d, column]]), np.block([[z, u], [w, u]]))
    assert encloses(row.repeated(m), v.repeat(m, 0)) and encloses(c.T[:1].at(2), z.T[:1])
    assert encloses(Matrix.of(z / 7), z / 7)
    assert norm_at_most(z, c.norm) and norm_at_most(z, c.sharp_norm(seed % 3))
    for side, member in (c, z), (c.T, z.T), (c.T.center.T.widened(c.radius), z):
        assert (as_rationals(Sizes.row_norms(side).floats) ** 2 >= (member * member).sum(1)).all()
    assert not square.ceiling().radius and semidefinite(middle(square.ceiling()) - s)
    assert semidefinite(s - np.eye(n, dtype=int).astype(object) * least_eigenvalue(square))
    assert encloses(square.plus_identity(mpq(-5, 3)), s - np.eye(n, dtype=int).astype(object) * mpq(5, 3))
    assert encloses(c.times(mpq(-12345, 64)), z * mpq(-12345, 64))
    assert encloses(Matrix.diagonal([c, square]), np.block([[z, 0 * z], [0 * s, s]]))
    assert encloses(c.shortened(), z) and encloses(ellipsoids.image(a, b, NORMAL), x @ y)


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(("bits", "kept"), [(SHORT, 22), (NORMAL, 39), (FINE, 53)])
def test_products_of_wide_midpoints_hold_what_their_slices_leave_out(seed, bits, kept):
    """The operands have no radius, and a small cancelled result leaves no room in its own rounding."""
    rng, k = random.Random(seed), 1 + seed % 4
    x, y = np.abs(integers(rng, (2, k), 57)) + 2**56, np.abs(integers(rng, (k, 2), 57)) + 2**56
    a, b = Matrix(x.astype(np.int64), 0, bits=bits), Matrix(y.astype(np.int64), 0)
    for ball, exact in (a @ b, x @ y), (a * b.T[:1], x * y.T[:1]), (a * b[:1].T, x * y[:1].T):
        assert encloses(ball, exact) and ball.radius < ball.norm * power(-kept)
    x, y = np.hstack([x, x + integers(rng, (2, k), 20)]), np.vstack([y, integers(rng, (k, 2), 20) - y])
    assert encloses(Matrix(x.astype(np.int64), 0, bits=bits) @ Matrix(y.astype(np.int64), 0), x @ y)


@pytest.mark.parametrize("seed", SEEDS)
def test_long_matrices_hold_the_exact_results_and_keep_their_bits(seed):
    rng = random.Random(seed)
    x, y = (integers(rng, (3, 3), 200) * power(rng.choice([-300, -200, 0])) / 7 for _ in range(2))
    a, b, (c, z) = Matrix.of(x, LONG), Matrix.of(y, LONG), matrix_and_member(rng, 3, 3)
    for ball, exact in (a @ b, x @ y), (a - b.T, x - y.T), (a * mpq(1, 3), x / 3), (a * b[:1], x * y[:1]):
        assert encloses(ball, exact) and ball.radius < ball.norm * power(-150)
        rounding = np.abs(exact - middle(ball)).max()
        assert ball.radius < 64 * rounding
    assert encloses(c @ a, z @ x) and encloses(a + c, x + z) and encloses(c.at(LONG) @ c, z @ z)
    assert encloses(a.at(NORMAL), x) and norm_at_most(x, a.norm) and norm_at_most(x, a.sharp_norm(1))
    assert not a.ceiling().radius and semidefinite(middle(a.ceiling()) - x)
    assert (middle(rough_inverse(a)) @ x - np.eye(3, dtype=int)).max() < power(-140)


def test_matrices_are_tight():
    floats = np.random.default_rng(0).normal(size=(40, 40))
    matrix = as_matrix(floats).at(NORMAL)
    assert (matrix @ matrix).radius < 2**-30
    assert np.linalg.norm(floats, 2) < matrix.sharp_norm(3) < 1.1 * np.linalg.norm(floats, 2)
    assert (inverse(matrix) @ matrix - Matrix.identity(40)).norm < 2**-15


def test_an_inverse_is_enclosed_and_a_singular_matrix_has_none():
    exact = np.array([[mpq(2), mpq(1, 3)], [mpq(5), mpq(1)]])
    assert encloses(inverse(Matrix.of(exact)), np.array([[mpq(3), mpq(-1)], [mpq(-15), mpq(6)]]))
    with pytest.raises(Rejected, match="inverse"):
        inverse(Matrix(np.ones((2, 2), np.int64), 0))


@pytest.mark.parametrize("join", [Matrix.stacked, Matrix.diagonal])
@pytest.mark.parametrize("bits", [SHORT, FINE, LONG])
def test_long_matrices_mix_with_all_others(join, bits):
    third = Matrix.of(mpq(-1, 3), LONG)
    both = join([third, third.at(bits)]).at(FINE)
    square = both @ both.T
    assert abs(int(square.mid[0, 0]) * power(square.exponent) - mpq(1, 9)) <= square.radius < power(-20)
