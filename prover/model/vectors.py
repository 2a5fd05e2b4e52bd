"""Users' steering vectors and logit biases."""

from pathlib import Path

import numpy as np

from prover.model.reading import reading
from witnesses.sources.points import read_floats


def read_array(path: str | Path) -> np.ndarray:
    """The floats of a .npy or .safetensors file, exactly, as float64."""
    with reading(f"cannot read {path}"):
        return read_floats(Path(path))
