"""The float32 products of Lemma 1 against exact ones."""

from fractions import Fraction

import numpy as np
import pytest

from prover.arithmetic import rows
from prover.arithmetic.balls import precise
from prover.arithmetic.matrices import Matrix, row_norms, sum_norms
from prover.arithmetic.rows import Rows
from prover.runtime.errors import NotProved
from tests.exact import as_fractions, rational


def used(found, matrix, axes):
    """For each row, the share of its error bound that the true error takes."""
    miss = as_fractions(matrix) @ as_fractions(axes) - as_fractions(found.mid)
    return np.sqrt(((miss * miss).sum(1) / as_fractions(found.errors) ** 2).astype(float))


@pytest.mark.parametrize("exponents", [(0, 0), (-190, -190), (400, -100), (-600, 300), (450, 450)])
@precise
def test_each_row_is_within_its_error_whatever_the_scales(exponents):
    """Some rows and columns underflow in float32, or would overflow."""
    random = np.random.default_rng(0)
    matrix = np.ldexp(random.normal(size=(5, 7)), exponents[0] - np.array([[0, 20, 100, 135, 160]]).T)
    axes = np.ldexp(random.normal(size=(7, 3)), exponents[1] - np.array([0, 30, 140]))
    assert (used(Rows.of(Matrix(matrix), Matrix(axes)), matrix, axes) <= 1).all()


@pytest.mark.parametrize("terms", [1, 256])
@precise
def test_the_rounding_is_nearly_attained_by_the_worst_arithmetic_allowed(terms, monkeypatch):
    """Each operation rounds towards 0, and each sum after the first loses almost a unit."""

    def chopped(x):
        near = x.astype(np.float32)
        return np.where(np.abs(near) > np.abs(x), np.nextafter(near, np.float32(0)), near)

    class Worst(np.ndarray):
        def __matmul__(self, other):
            total = np.zeros((len(self), other.shape[1]), np.float32)
            for column, row in zip(np.array(self.T, float), np.array(other, float), strict=True):
                total = chopped(total + chopped(np.outer(column, row)).astype(float))
            return total

    def single(x):
        scale = original(x)[1]
        return chopped(x / scale).view(Worst), scale

    original = rows._single
    monkeypatch.setattr(rows, "_single", single)
    x = np.full((1, terms), 0.999 * 2.0**-11.5)
    x[0, 0] = 1 + 2.0**-12 + 2.0**-23 * 1.999
    assert 0.6 < used(Rows.of(Matrix(x), Matrix(x.T)), x, x.T)[0] <= 1
    gram, exact = rows._gram(Matrix(x.T)), (as_fractions(x) ** 2).sum()
    assert 0.6 < (exact - Fraction(gram.mid[0, 0])) / rational(gram.rad) <= 1


@precise
def test_radii_sums_and_reaches_are_attained():
    def parallel(sizes, radius, axes_radius):
        return Rows.of(
            Matrix(np.outer(sizes, [0.6, 0.8]), radius), Matrix(np.array([[1.2], [1.6]]), axes_radius)
        )

    def attained(true, bound):
        return (true <= np.array(bound, float)).all() and (np.array(bound, float) < 1.001 * true).all()

    first, second = parallel([3.0, -4], 0.5, 0.25), parallel([1.0, 2], 1, 0.25)
    assert attained(np.array([3.5, 4.5]) * 2.25, first.sizes)
    assert attained(3.5**2, rows._gram(Matrix(np.array([[3.0]]), 0.5)).size - 0.25)
    own, its = np.array([2.0, 1]), np.array([3.0, -0.5])
    assert attained(np.array([2 * 3.5 + 3 * 2, 4.5 + 0.5 * 3]) * 2.25, first.combined(own, second, its))
    assert attained(np.hypot(3 * 2, 4 * 0.5) * 2.25, parallel([3.0, -4], 0, 0.25).reach(np.array([2, 0.5])))


@precise
def test_a_sum_that_cancels_keeps_the_errors_of_its_coefficients():
    one = Rows(np.ones((1, 1)), np.zeros(1))
    assert one.combined(np.ones(1), one, -np.ones(1))[0] >= 4 * 2.0**-52


@pytest.mark.parametrize("entry", [np.nan, np.inf, 1e200])
@precise
def test_overflow_is_not_proved(entry):
    with pytest.raises(NotProved):
        Rows.of(Matrix(np.full((2, 2), entry)), Matrix(np.eye(2)))


def test_a_sum_that_nearly_cancels_is_held_whatever_the_dot_product_rounds():
    x = np.random.default_rng(0).normal(size=(64, 999))
    y = x * -(1 + 2.0**-40)
    a, b, dots = row_norms(x), row_norms(y), np.einsum("ij,ij->i", x, y)
    found = sum_norms(a, b, dots - 2.0**-27 * a * b)
    assert (np.linalg.norm(x + y, axis=1) <= found).all() and (found < a / 256).all()
