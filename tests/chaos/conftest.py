import pytest

from prover import Problem, Prompt, certify_chaos
from tests import tiny
from tests.maps import henon


@pytest.fixture(scope="session")
def planar():
    """A small graph for the Hénon map."""
    return certify_chaos(henon(1.4), budget=20).archive


@pytest.fixture(scope="session")
def problem(tmp_path_factory):
    model = tiny.checkpoint(tmp_path_factory.mktemp("chaos") / "model", "gpt2", 3, tokenizer=True)
    return Problem(model=str(model), temperature=0.1, prompt=Prompt(user="hi"))


@pytest.fixture(scope="session")
def spoken(problem):
    """The result for a tiny language model."""
    return certify_chaos(problem, budget=36)
