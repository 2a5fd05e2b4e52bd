"""Lemma 3a on both sides. A set holds another if its support function is larger, and segments attain it."""

import numpy as np
import pytest
from flint import arb
from gmpy2 import mpq

from audits.arithmetic import ellipsoids as theirs
from audits.arithmetic.matrices import FINE, NORMAL
from audits.arithmetic.matrices import Matrix as TheirMatrix
from audits.arithmetic.sizes import Sizes
from audits.network.tensors import as_matrix
from audits.outcomes.failures import Rejected
from prover.arithmetic import ellipsoids as ours
from prover.arithmetic.balls import precise
from prover.arithmetic.matrices import Matrix
from prover.runtime.errors import NotProved
from tests.enclosure.sides import middle

DIRECTION = np.array([2.0, -1, 2]) / 3


class Prover:
    axes = staticmethod(Matrix)
    of = staticmethod(ours.Ellipsoid.of)
    sum = staticmethod(ours.Ellipsoid.sum)
    joined = staticmethod(ours.joined)
    segments = staticmethod(ours.Ellipsoid.of_segments)
    is_positive = staticmethod(ours.is_positive)

    def product(self, parts):
        return ours.Blocks.product(parts).image(Matrix(np.eye(3 * len(parts))))

    def image(self, matrix, axes):
        return self.of(axes).image(matrix)

    def scaled(self, ellipsoid, factor):
        return ellipsoid * arb(factor)

    def measured(self, ellipsoid):
        return ellipsoid.axes.mid, float(ellipsoid.reach)


class Auditor:
    sum = staticmethod(theirs.Ellipsoid.sum)
    joined = staticmethod(theirs.joined)
    product = staticmethod(theirs.Ellipsoid.beside)

    def __init__(self, bits):
        self.bits = bits

    def axes(self, mid, radius=0.0):
        exact = as_matrix(mid)
        return TheirMatrix(exact.mid, exact.exponent, exact.radius + mpq(radius))

    def of(self, axes):
        return theirs.Ellipsoid.of(axes, self.bits)

    def segments(self, directions, lengths):
        return theirs.segments(directions, Sizes(np.array(lengths, float)), self.bits)

    def is_positive(self, square):
        try:
            theirs.require_positive(square, "positive")
        except Rejected:
            return False
        return True

    def image(self, matrix, axes):
        return self.of(theirs.image(matrix, axes, self.bits))

    def scaled(self, ellipsoid, factor):
        return ellipsoid.scaled(mpq(factor))

    def measured(self, ellipsoid):
        return middle(ellipsoid.axes(self.bits)), float(ellipsoid.reach())


@pytest.fixture(params=[Prover(), Auditor(NORMAL), Auditor(FINE)], ids=["prover", "auditor", "fine"])
def side(request):
    return request.param


def fill(side, ellipsoid, support, direction=DIRECTION):
    """How much of the set's extent along the direction, and of its reach, a true extent takes."""
    axes, reach = side.measured(ellipsoid)
    assert support <= reach
    return support / np.linalg.norm(direction @ axes)


def segment(side, length, radius=0.0):
    return side.axes(DIRECTION[:, None] * length, radius)


@pytest.mark.parametrize("radius", [0.0, 0.5])
@pytest.mark.parametrize("unit", [2.0**-40, 1.0, 2.0**40])
@precise
def test_each_rule_is_nearly_attained_by_parallel_segments(side, radius, unit):
    """A radius adds a ball to the set of its axes."""
    least, r = 0.55 if radius else 0.999, radius * unit
    first, second = segment(side, unit, r), segment(side, -3 * unit, r)
    parts = side.of(first), side.of(second)
    assert least < fill(side, parts[0], unit + r) <= 1
    assert least < fill(side, side.scaled(parts[0], 3.0), 3 * (unit + r)) <= 1
    assert least < fill(side, side.sum(parts), 4 * unit + 2 * r) <= 1
    assert least < fill(side, side.of(side.joined(first, second)), 4 * unit + 2 * r) <= 1
    both = np.tile(DIRECTION, 2) / 2**0.5
    assert least < fill(side, side.product(parts), (4 * unit + 2 * r) / 2**0.5, both) <= 1
    stretch = side.axes(np.outer(DIRECTION, DIRECTION) * 2, radius)
    assert least < fill(side, side.image(stretch, first), (2 + radius) * (unit + r)) <= 1
    rows = side.axes(np.outer([1, -2, 0], DIRECTION) * unit, r)
    assert least < fill(side, side.segments(rows, np.array([5.0, 0.25, 0])), 5.5 * unit + 5 * r) <= 1


@pytest.mark.parametrize("seed", range(4))
@precise
def test_the_rules_hold_in_general_position(side, seed):
    random = np.random.default_rng(seed)
    a, b, m = random.normal(size=(3, 3, 3)) * 4.0 ** random.integers(-4, 4, (3, 1, 3))
    w, lengths = random.normal(size=(200, 3)), random.random(3)
    first, second = side.axes(a), side.axes(b)

    def support(axes, directions=w):
        return np.linalg.norm(directions @ axes, axis=1)

    for ellipsoid, true in [
        (side.sum([side.of(first), side.of(second)]), support(a) + support(b)),
        (side.of(side.joined(first, second)), support(a) + support(b)),
        (side.image(side.axes(m), first), support(m @ a)),
        (side.segments(side.axes(m), lengths), np.abs(w @ m.T) @ lengths),
    ]:
        assert (true <= support(side.measured(ellipsoid)[0]) * (1 + 1e-15)).all()
    product = side.measured(side.product([side.of(first), side.of(second)]))[0]
    assert (support(a) + support(b, w[::-1]) <= support(product, np.hstack([w, w[::-1]]))).all()


@precise
def test_a_single_point_has_axes(side):
    axes, reach = side.measured(side.of(side.axes(np.zeros((3, 1)))))
    assert np.abs(axes).max() < 2.0**-64 and reach < 2.0**-64


@precise
def test_a_matrix_is_positive_only_if_all_its_members_are(side):
    singular = np.array([[1.0, 3], [3, 9]])
    assert side.is_positive(side.axes(singular + np.eye(2) * 2.0**-30))
    assert not side.is_positive(side.axes(singular - np.eye(2) * 2.0**-46))
    assert side.is_positive(side.axes(np.eye(2), 0.25))
    assert not side.is_positive(side.axes(np.eye(2), 1.001))


@pytest.mark.parametrize("factor", [0.0, 0.5, 2.0])
@precise
def test_a_wrong_factorization_proves_nothing(side, factor, monkeypatch):
    ellipsoid, indefinite = side.of(side.axes(np.eye(3))), side.axes(np.diag([1.0, 1, -1]))
    monkeypatch.setattr(
        np.linalg, "cholesky", lambda x: np.diag(np.abs(x.diagonal()) ** 0.5 * [1, 1, factor])
    )
    assert not side.is_positive(indefinite)
    with pytest.raises((NotProved, Rejected)):
        side.measured(ellipsoid)


@pytest.mark.parametrize("mid", [np.nan, np.inf, 1e200, 1.0])
@precise
def test_what_is_not_finite_makes_no_set(mid):
    axes = Matrix(np.full((2, 2), mid), 1e200 if mid == 1 else 0)
    for make in (ours.Ellipsoid.of, lambda x: ours.Ellipsoid.of(ours.joined(x, x))):
        with pytest.raises(NotProved):
            _ = make(axes).axes
