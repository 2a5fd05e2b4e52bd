import numpy as np
import pytest
from safetensors.numpy import save_file

from prover.model.setting import read_array
from tests import tiny
from tests.model.helpers import refused

NUMBERS = np.array([[0.1, -3.0, 2.0**-24], [0.0, 1e4, 1 / 3]])


@pytest.mark.parametrize("dtype", ["<f2", "<f4", ">f4", "<f8", np.longdouble])
def test_npy_of_any_float_type_and_order(dtype, tmp_path):
    stored = NUMBERS.astype(dtype).T
    np.save(tmp_path / "a.npy", stored)
    array = read_array(tmp_path / "a.npy")
    assert type(array) is np.ndarray and array.dtype == np.float64 and array.tolist() == stored.tolist()


@pytest.mark.parametrize("dtype", [*tiny.DTYPES.values(), np.float64])
def test_safetensors_of_any_float_type(dtype, tmp_path):
    save_file({"x": NUMBERS.astype(dtype)}, tmp_path / "a.safetensors")
    array = read_array(tmp_path / "a.safetensors")
    assert array.dtype == np.float64 and array.tolist() == NUMBERS.astype(dtype).tolist()


@pytest.mark.parametrize(
    ("stored", "words"),
    [
        (np.array([1, np.nan]), "NaN"),
        (np.array([np.inf], np.float16), "infinity"),
        (np.arange(3), "not floats"),
        (np.ones(3, complex), "not floats"),
        (np.array([{}], object), "Python objects"),
    ],
)
def test_unusable_numbers(stored, words, tmp_path):
    np.save(tmp_path / "a.npy", stored)
    with refused(words):
        read_array(tmp_path / "a.npy")


@pytest.mark.skipif(np.finfo(np.longdouble).nmant <= 52, reason="this platform has no wider float")
def test_nothing_is_rounded(tmp_path):
    np.save(tmp_path / "a.npy", np.ones(2, np.longdouble) / 3)
    with refused("cannot represent exactly"):
        read_array(tmp_path / "a.npy")


@pytest.mark.parametrize("kept", [0, 4, 20, -1])
def test_a_truncated_file(kept, tmp_path):
    np.save(path := tmp_path / "a.npy", NUMBERS)
    path.write_bytes(path.read_bytes()[:kept])
    with refused("cannot read .*a.npy"):
        read_array(path)


def test_other_contents_and_formats(tmp_path):
    save_file({"x": NUMBERS, "y": NUMBERS}, tmp_path / "a.safetensors")
    with refused("2 tensors instead of one"):
        read_array(tmp_path / "a.safetensors")
    with refused("expected a .npy or .safetensors"):
        read_array(tmp_path / "a.pt")
