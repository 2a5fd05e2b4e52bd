"""Whatever the prover accepts, the auditor accepts with the same meaning, and so do transformers and PEFT."""

import importlib.util
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings

from audits.checkpoint.sources import pin, pin_checkpoint
from audits.families import read_network
from audits.first_level.evidence import check_subject
from audits.network.tensors import as_balls
from audits.outcomes.handling import Departures
from audits.second_level.sequences import compute_prefix
from audits.second_level.workers import Workers
from prover import BadInput, Prompt
from prover.search.floats import FloatMap
from tests.audits.networks import step
from tests.model import generated
from tests.model.helpers import setting
from witnesses.archive import VERSION, Archive
from witnesses.sources.pinned import Folder

BITS = 256


def by_the_auditor(resolved):
    subject, departures = resolved.subject, Departures(2)
    check_subject(Archive(VERSION, subject, [], None, ""))
    files = pin_checkpoint(subject, Folder(resolved.checkpoint), departures)
    adapter = subject.adapter and pin(subject.adapter, Folder(resolved.adapter))
    network = read_network(subject, files, adapter, departures)
    state = as_balls(network.embedding.read([subject.token_ids[-1]]).ravel(), BITS)
    image = step(network, state, compute_prefix(network, BITS, 120, Workers()))
    return np.array([int(mid) / 2**image.bits for mid in image.mid.ravel()])


def by_transformers(resolved):
    import torch

    from scripts.make_fixtures import last_logits, load

    ids = resolved.subject.token_ids
    with warnings.catch_warnings(action="ignore"), torch.no_grad():
        model = load(resolved.checkpoint, resolved.adapter)
        embedding = model.get_input_embeddings().weight
        logits = last_logits(model, embedding[[*ids, ids[-1]]])
        return (torch.softmax(logits / float(resolved.subject.temperature), 0) @ embedding).numpy()


def compare(case, other):
    with tempfile.TemporaryDirectory() as scratch:
        model, adapter = generated.write(case, Path(scratch))
        try:
            resolved = setting(model, adapter=adapter, prompt=Prompt(token_ids=generated.PREFIX))
        except BadInput:
            assert not case.ordinary
            return
        floats = FloatMap(resolved)
        assert np.abs(floats.step(floats.start) - other(resolved)).max() < 1e-10


@settings(max_examples=150)
@given(generated.cases())
def test_the_auditor_reads_the_same_map(case):
    compare(case, by_the_auditor)


@pytest.mark.skipif(not all(map(importlib.util.find_spec, ("torch", "peft"))), reason="needs torch and peft")
@settings(max_examples=100)
@given(generated.cases())
def test_transformers_and_peft_run_the_same_map(case):
    compare(case, by_transformers)
