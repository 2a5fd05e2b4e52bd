import os

import pytest
from hypothesis import settings

from prover.enclosure import long, prefix
from tests import cases

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Tests neither read nor fill the user's cache and record of folders."""
    os.environ["ORBITPROOF_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture(autouse=True)
def no_prefix_in_memory():
    """A test that plants a bug must not meet the prefix of another."""
    prefix._latest.clear()
    long._turns.cache_clear()


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """The working directory, with a problem p.toml that has a short cycle."""
    cases.cycling(tmp_path, "llama")
    (tmp_path / "p.toml").write_text('model = "model"\ntemperature = 0.3\n[prompt]\nuser = "hi"\n')
    monkeypatch.chdir(tmp_path)
    return tmp_path
