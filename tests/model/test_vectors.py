import io
import zipfile

import numpy as np
import pytest
from safetensors.numpy import save_file

from prover import Problem, Steering
from prover.model.setting import read_array, resolve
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
    with refused("holds 2 arrays; name one"):
        read_array(tmp_path / "a.safetensors")
    assert read_array(tmp_path / "a.safetensors:y").tolist() == NUMBERS.tolist()
    with refused("expected a .npy, .npz or .safetensors"):
        read_array(tmp_path / "a.pt")


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_an_array_of_an_npz_file(save, tmp_path):
    save(tmp_path / "one.npz", NUMBERS.astype(">f4").T)
    assert read_array(tmp_path / "one.npz").tolist() == NUMBERS.astype("f4").T.tolist()
    save(tmp_path / "a.npz", **{"x": NUMBERS, "layer/12: é": -NUMBERS, "note": np.array([{}], object)})
    assert read_array(tmp_path / "a.npz:x").tolist() == NUMBERS.tolist()
    assert read_array(tmp_path / "a.npz:layer/12: é").tolist() == (-NUMBERS).tolist()
    for name, words in [
        ("a.npz", "holds 3 arrays; name one, as in 'a.npz:layer/12: é'. They are .*'note', 'x'"),
        ("a.npz:y", "no arrays named 'y'; it has .*'x'"),
        ("a.npz:note", "Object arrays cannot be loaded"),
        ("absent.npz:x", "No such file"),
    ]:
        with refused(words):
            read_array(tmp_path / name)


def test_an_npz_file_that_is_damaged_or_too_large(tmp_path):
    np.savez_compressed(path := tmp_path / "a.npz", x=NUMBERS)
    whole = path.read_bytes()
    for data in b"", whole[:-1], whole[:70] + bytes(8) + whole[78:]:
        path.write_bytes(data)
        with refused("not a readable .npz"):
            read_array(path)
    np.lib.format.write_array_header_1_0(
        header := io.BytesIO(), {"descr": "<f8", "fortran_order": False, "shape": (2**50,)}
    )
    for member, words in (header.getvalue(), "not a readable"), (bytes(2**26 + 2**21), "too large"):
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as container:
            container.writestr("x.npy", member)
        with refused(words):
            read_array(path)
    np.savez(path)
    with refused("holds no array"):
        read_array(path)


def test_the_recorded_hash_is_that_of_the_numbers(folder):
    vector = np.random.RandomState(0).normal(size=16).astype("f4")
    np.save("v.npy", vector.astype(float))
    np.savez("v.npz", other=-vector, wanted=vector)
    problem = Problem.load("p.toml")
    first, second, third = (
        resolve(problem.replace(steering=[Steering(vector=name, layer=0, alpha=0.1)])).subject.steering[0]
        for name in ("v.npy", "v.npz:wanted", "v.npz:other")
    )
    assert first == second and first.vector.digest == second.vector.digest != third.vector.digest
