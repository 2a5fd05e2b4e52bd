import numpy as np
import pytest

from prover import Axis, BadInput, certify_orbit, scan_parameters
from prover.model.setting import resolve
from prover.search.devices import Device
from prover.search.family import FloatFamily, problem_at, subject_at, value_of
from prover.search.lockstep import Ask, no_directions
from scripts import baseline
from tests import tiny
from tests.scan.helpers import float_map, plain, varied

NAMES = ["temperature", "alpha", "alpha2", "memory", "blend"]
VALUES = [(0.5, 0.0, 0.3, 0.0, 1.0), (2.0, 0.0, 0.3, 0.5, 1.0), (0.7, -0.4, 0.1, 0.25, 0.5)]


@pytest.mark.parametrize("architecture", tiny.ARCHITECTURES)
@pytest.mark.parametrize("name", [None, "cpu"])
def test_each_row_of_a_batch_follows_its_own_map(tmp_path, architecture, name):
    if name:
        pytest.importorskip("torch")
    problem = varied(tmp_path, architecture, window=2)
    problem = problem.replace(adapter=str(tiny.adapter(tmp_path / "lora", problem.model, scale=0.1)))
    rows, x = [*VALUES, VALUES[0]], np.random.RandomState(1).normal(size=(4, 32)) / 4
    directions = np.random.RandomState(2).normal(size=(4, 3, 32)) / 4
    maps = [float_map(problem, **dict(zip(NAMES, row, strict=True))) for row in rows]
    for precision, tolerance in ("float64", 1e-12), ("float32", 1e-4):
        family = FloatFamily(resolve(problem), NAMES, Device(name, precision), 2)
        images, tokens, *_ = family.reply(rows, Ask(x, no_directions(x)))
        pushed = family.reply(rows, Ask(x, directions))
        np.testing.assert_allclose(pushed.images, images, atol=tolerance, rtol=0)
        for own, state, given, tangents in zip(maps, x, directions, pushed.tangents, strict=True):
            np.testing.assert_allclose(
                tangents, baseline.pushed(own, state, given)[1], atol=10 * tolerance, rtol=0
            )
        for own, state, image, token in zip(maps, x, images, tokens, strict=True):
            np.testing.assert_allclose(image, own.step(state), atol=tolerance, rtol=0)
            assert token == own.logits(state).argmax()
        assert (images == images.astype(np.float32)).all() == (precision == "float32")


def test_a_parameter_means_the_same_in_a_problem_and_in_its_subject(tmp_path):
    problem, values = varied(tmp_path), dict(zip(NAMES, VALUES[2], strict=True))
    moved = problem_at(problem, values)
    assert resolve(moved).subject == subject_at(resolve(problem).subject, values)
    assert {name: value_of(moved, name) for name in NAMES} == values
    assert value_of(moved, "log10_temperature") == pytest.approx(np.log10(0.7))
    assert value_of(problem, "temperature") == 1


def test_centers_from_float32_go_through_the_same_proof(tmp_path):
    problem, axes = plain(tmp_path), [Axis("log10_temperature", 0.05, 0.4, 2)]
    scan = scan_parameters(problem, axes, tmp_path / "out", precision="float32", certify=True)
    assert [label.period for label in scan.labels] == [3, 2]
    assert sorted(scan.certified) == [0, 1]
    (proved,) = certify_orbit(problem.replace(log10_temperature=0.05)).facts.orbits
    assert list(scan.labels[0].token_ids) == proved.token_ids


def test_a_device_that_does_not_exist_is_refused():
    with pytest.raises(BadInput, match="on the device `abacus`"):
        Device("abacus").check()
