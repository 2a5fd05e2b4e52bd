import numpy as np
import pytest

from prover import BadInput, lyapunov_spectrum
from prover.search.devices import Device
from prover.search.labels import Ended, Labeller, Underway
from prover.search.lockstep import alone
from prover.search.tangents import Monodromy, kaplan_yorke
from tests.scan.helpers import float_map, logistic, multipliers, plain


def label(step, start, cuts=(0, 600)):
    labeller, run = Labeller(np.ones(len(start)), Device().resolution, 300, 300), Underway(start)
    for steps in map(range, cuts, cuts[1:]):
        if isinstance(run := alone(labeller.walk(run, steps), step), Ended):
            return run.label


def test_labels_of_the_logistic_map():
    two = label(logistic(3.2), [0.3])
    assert (two.period, two.multiplier[0]) == (2, pytest.approx(4 + 2 * 3.2 - 3.2**2, abs=1e-4))
    assert two.exponent == pytest.approx(np.log(0.16) / 2, abs=1e-3)
    assert two.steps < 50
    assert label(logistic(3.835), [0.5]).period == 3
    assert label(logistic(2.999), [0.3]).kind == "unsettled"
    chaos = label(logistic(4), [0.3])
    assert (chaos.kind, chaos.exponent) == ("chaotic", pytest.approx(np.log(2), abs=0.02))


def test_a_multiplier_near_minus_one_does_not_double_the_period():
    found = label(logistic(2.95), [0.3])
    assert (found.period, found.multiplier[0]) == (1, pytest.approx(-0.95, abs=1e-4))


def test_a_passage_near_an_unstable_cycle_is_not_a_label():
    assert label(logistic(3.2), [1 - 1 / 3.2 + 1e-11]).period == 2


def test_stages_do_not_change_a_label():
    assert label(logistic(3.9), [0.3], (0, 100, 350, 500, 600)) == label(logistic(3.9), [0.3])


def test_constant_and_overflowing_maps():
    constant = label(np.ones_like, [0.0, 0.0])
    assert (constant.period, constant.modulus, np.isfinite(constant.exponent)) == (1, 0, True)
    assert label(lambda x: x * np.nan, [1.0]).kind == "overflow"


def test_arnoldi_finds_the_multipliers_of_the_dense_product(tmp_path):
    step, states = float_map(plain(tmp_path)).step, np.random.RandomState(0).normal(size=(3, 16)) / 4
    values, _ = alone(Monodromy(states, 1e-6).leading(2, 1e-7), step)
    np.testing.assert_allclose(abs(values[:2]), abs(multipliers(step, states)[:2]), rtol=1e-5)


@pytest.mark.parametrize(
    ("exponents", "dimension"),
    [([0.42, -1.62], 1 + 0.42 / 1.62), ([-0.1, -1], 0), ([0.5, -0.1], None), ([0.5, 0.1, -0.2], 3)],
)
def test_kaplan_yorke(exponents, dimension):
    assert kaplan_yorke(np.array(exponents), 3) == pytest.approx(dimension)


def test_the_spectrum_of_a_cycle_is_that_of_its_multipliers(tmp_path):
    problem = plain(tmp_path).replace(log10_temperature=0.4)
    own = float_map(problem)
    x = own.start
    for _ in range(200):
        x = own.step(x)
    expected = np.log(abs(multipliers(own.step, np.array([x, own.step(x)]))[:3])) / 2
    spectrum = lyapunov_spectrum(problem, count=3, transient=100)
    np.testing.assert_allclose(spectrum.exponents, expected, atol=0.02)
    assert spectrum.kaplan_yorke_dimension == 0
    with pytest.raises(BadInput, match="from 1 to 16"):
        lyapunov_spectrum(problem, count=17)


def test_the_spectrum_of_chaos(tmp_path):
    spectrum = lyapunov_spectrum(plain(tmp_path, 2).replace(log10_temperature=-0.15))
    assert spectrum.exponents[0] > 3 * spectrum.standard_errors[0] > 0
    assert 1 < spectrum.kaplan_yorke_dimension < 4
