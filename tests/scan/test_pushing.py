"""Tangents are the derivative, also where a function is flat."""

import numpy as np
import pytest

from prover.arithmetic.balls import midpoints
from prover.model.setting import resolve
from prover.search.floats import FloatMap
from scripts.baseline import plain_enclosure, pushed
from tests import cases
from witnesses.numbers import Array


@pytest.mark.parametrize("architecture", cases.ARCHITECTURES)
def test_a_block_of_tangents_agrees_with_differences(tmp_path, architecture):
    own = FloatMap(resolve(cases.problem(tmp_path, architecture, cases.VARIANTS)))
    stream = np.random.RandomState(0)
    x, tangents = stream.normal(size=(2, 32)) / 4, stream.normal(size=(3, 2, 32))
    image, moved = pushed(own, x, tangents)
    np.testing.assert_allclose(image, own.step(x), atol=1e-13)
    differences = (own.step(x + 1e-6 * tangents) - own.step(x - 1e-6 * tangents)) / 2e-6
    np.testing.assert_allclose(moved, differences, atol=1e-6)


@pytest.mark.parametrize(("temperature", "scale"), [(0.003, 2.0), (1.0, 40.0)])
def test_tangents_keep_their_digits_in_a_saturated_softmax_or_activation(tmp_path, temperature, scale):
    setting = resolve(cases.problem(tmp_path, "gpt2", temperature=temperature, scale=scale))
    own = FloatMap(setting)
    exact = midpoints(plain_enclosure(setting, Array.of_floats(own.start))[1])
    assert (np.abs(exact).max() < 1e-17) == (temperature < 1)
    assert np.abs(pushed(own, own.start, np.eye(16))[1].T - exact).max() < 1e-9 * np.abs(exact).max()
