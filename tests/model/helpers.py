import json
from contextlib import contextmanager

import numpy as np
import pytest
from safetensors.numpy import save_file

from prover.model.problem import Problem, Prompt
from prover.model.setting import resolve
from prover.model.tensors import TensorFile
from prover.runtime.errors import BadInput
from prover.search.floats import FloatMap


def setting(model, **changes):
    return resolve(
        Problem(model=model, temperature=0.5, prompt=Prompt(token_ids=[1, 2, 3])).replace(**changes)
    )


def logits(model, **changes):
    floats = FloatMap(setting(model, **changes))
    return floats.logits(floats.start).tolist()


@contextmanager
def refused(words):
    """The block raises BadInput with one line that matches `words`."""
    with pytest.raises(BadInput, match=words) as caught:
        yield
    assert "\n" not in str(caught.value)


@contextmanager
def editing_json(path):
    table = json.loads(path.read_text())
    yield table
    path.write_text(json.dumps(table))


@contextmanager
def editing_tensors(path):
    file = TensorFile(path, np.fromfile(path, np.uint8))
    tensors = {name: file.tensor(name).copy() for name in file.names}
    yield tensors
    path.unlink()
    save_file(tensors, path)
