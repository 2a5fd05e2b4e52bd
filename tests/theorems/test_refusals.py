"""Each theorem, given local models of which its claim is false, refuses."""

import functools

import numpy as np
import pytest
from flint import arb
from msgspec.structs import replace

from prover import FormulaMap, NotProved
from prover.arithmetic.balls import precise
from prover.arithmetic.forms import Form
from prover.arithmetic.matrices import Matrix
from prover.certify.cycles import frames_of
from prover.certify.saving import Saver
from prover.search.spectra import Directions
from prover.theorems import orbits, stability
from prover.theorems.fate import arrival
from prover.theorems.norms import CycleNorms, sweep
from prover.theorems.steps import SavedJacobian, Step
from witnesses.numbers import Array, Dyadic

refused = functools.partial(pytest.raises, NotProved)


def steps(formula, *centers):
    map_ = FormulaMap(formula, centers[0], "test")
    return [Saver(map_.local_model(Array.of_floats(np.array(center, float)))).step(0) for center in centers]


def diagonal(first, second, *centers):
    return steps(lambda x, y: [first * x, second * y], *(centers or [[0, 0]]))


def axis(index):
    unit = np.eye(2)[:, [index]]
    return frames_of(Directions([unit], [unit], [1]))


@precise
def test_krawczyk_locates_an_orbit_and_refuses_where_there_is_none():
    located = orbits.krawczyk(steps(lambda x: [x * x - 0.25], [-0.2071]))
    assert abs(-0.2071 - (1 - 2**0.5) / 2) <= located.offset < 1e-5
    with refused(match="Y \\+ Z"):
        orbits.krawczyk(steps(lambda x: [x * x - 0.25], [-0.3]))
    with refused():
        orbits.krawczyk(steps(lambda x: [x * x + 0.25 + 1e-12], [0.5 + 1e-7]))
    with refused(match="a multiplier is within 0 of 1"):
        orbits.krawczyk(diagonal(1, 0.5))


@precise
def test_errors_that_grow_along_an_orbit_are_not_blamed_on_its_multipliers():
    (step,) = steps(lambda x, y: [0.5 * x + 1000 * y, 0.5 * y], [0, 0])
    with refused(match="no multiplier is near 1, but errors grow"):
        orbits.krawczyk([Step(replace(step.record, jacobian_error=Dyadic(1, -8)))])


@precise
def test_a_repeated_orbit_is_neither_primitive_nor_distinct():
    there_and_back = [[0], [-1]]
    twice = orbits.krawczyk(steps(lambda x: [x * x - 1], *there_and_back * 3))
    with refused(match="try period 2"):
        orbits.primitive(twice)
    first, second = (orbits.krawczyk(steps(lambda x: [x * x - 1], *c)) for c in (there_and_back, [[-1], [0]]))
    orbits.primitive(first)
    assert not orbits.distinct(first, second)


@precise
def test_norms_exist_only_above_the_spectral_radius():
    located = orbits.krawczyk(diagonal(0.9, 0.1))
    assert 0.9 <= stability.multiplier_bound(located, CycleNorms(located.steps, [0.95], 0.9 / 0.95)) < 0.951
    for decay in (0.01, 0.5, 0.99):
        with refused():
            CycleNorms(located.steps, [0.89], decay)


@precise
def test_a_saddle_has_no_basin_and_a_sink_no_cone():
    saddle, sink = (orbits.krawczyk(diagonal(first, 0.25)) for first in (-1.1, -0.99))
    with refused(match="contract"):
        stability.basin(saddle, CycleNorms(saddle.steps, [1.5], 0.7))
    cone = stability.instability(saddle, axis(0), CycleNorms(saddle.steps, [0.5], 0.5, axis(0)))
    assert 1 < cone.multiplier_floor.fraction <= 1.1
    with refused(match="stretched"):
        stability.instability(sink, axis(0), CycleNorms(sink.steps, [0.5], 0.5, axis(0)))


@precise
def test_a_basin_stops_short_of_a_nearby_repeller():
    located = orbits.krawczyk(steps(lambda x: [0.5 * x + 1000 * x * x], [0]))
    radius = float(stability.basin(located, CycleNorms(located.steps, [0.75], 0.7)).radii[0])
    assert 2e-5 < radius < 5e-4


@precise
def test_fate_needs_a_true_trajectory_that_arrives():
    *chain, target = diagonal(0.5, 0.5, [1, 1], [0.5, 0.5], [0.25, 0.25])
    assert len(arrival(chain, target, arb(1e-20))) == 2
    with refused(match="basin radius"):
        arrival(chain[:1], target, arb(0.1))
    with refused(match="at step 1"):
        arrival([chain[0], target], target, arb(1))


@precise
def test_a_sweep_bounds_every_signed_product():
    shear = steps(lambda x, y: [0.5 * x + 100 * y, 0.5 * y], *[[0, 0]] * 6)
    gain = float(sweep(shear, [1.0] * 6, Form.round(2, arb(1)))[1][0])
    stacked = np.concatenate([np.linalg.matrix_power([[0.5, 100], [0, 0.5]], n) for n in range(7)])
    assert np.linalg.norm(stacked, 2) <= gain < 1.01 * np.linalg.norm(stacked, 2)


@precise
def test_a_saved_jacobian_is_applied_with_its_shift_and_carry():
    left, right, x = np.random.default_rng(0).integers(-9, 9, (3, 6, 2)).astype(float)
    jacobian = SavedJacobian(Matrix(1.0 * left), Matrix(1.0 * right), arb(0.25), 2)
    dense = 0.25 * np.eye(6) + 0.75 * np.eye(6, k=2) + left @ right.T
    assert np.array_equal(jacobian.apply(Matrix(x)).mid, dense @ x)
    assert np.array_equal(jacobian.times(Matrix(x.T)).mid, x.T @ dense)
