"""Users' arrays: steering vectors, logit biases, centers and points."""

from pathlib import Path
from tokenize import TokenError

import numpy as np

from prover.errors import BadInput
from prover.model.reading import reading
from prover.model.tensors import TensorFile

MAX_ENTRIES = 2**26


def read_array(path: str | Path) -> np.ndarray:
    """The finite floats of a .npy file, or of the one tensor of a .safetensors file, exactly, as float64."""
    stored = _stored(Path(path))
    if stored.size > MAX_ENTRIES:
        raise BadInput(f"{path}: holds {stored.size} numbers; the limit is {MAX_ENTRIES}")
    with np.errstate(all="ignore"):
        if not np.isfinite(stored).all():
            raise BadInput(f"{path}: holds NaN or infinity")
        array = np.array(stored, np.float64, order="C")
    if not (array == stored).all():
        raise BadInput(f"{path}: holds {stored.dtype} numbers that float64 cannot represent exactly")
    return array


def _stored(path: Path) -> np.ndarray:
    if path.suffix.lower() == ".safetensors":
        file = TensorFile(path)
        if len(file.names) != 1:
            raise BadInput(f"{path}: holds {len(file.names)} tensors instead of one")
        return file.tensor(file.names[0])
    if path.suffix.lower() != ".npy":
        raise BadInput(f"{path}: expected a .npy or .safetensors file")
    with reading(f"cannot read {path} as an array", TokenError, SyntaxError, OverflowError):
        stored = np.lib.format.open_memmap(path, "r")
    if stored.dtype.kind != "f":
        raise BadInput(f"{path}: holds {stored.dtype}, not floats")
    return stored
