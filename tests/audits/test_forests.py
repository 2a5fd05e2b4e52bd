"""A forest gives each sequence what the blocks give it alone, however it is cut into chunks."""

import pytest

from audits.network.tensors import as_balls
from audits.network.values import Values, consecutive
from audits.planning import forecasts as plan
from audits.planning import precision
from audits.second_level import forecasts
from tests import tiny
from tests.audits.networks import network

SEQUENCES = [[1, 2, 3, 4, 5], [1, 2, 6], [7], [1, 2, 3], [2, 3], [1, 2, 3, 4, 5, 6, 7], [1, 2, 6], [7, 1]]
BITS = 256


@pytest.mark.parametrize("chunk", [1, 3, 32])
@pytest.mark.parametrize("architecture", tiny.ARCHITECTURES)
def test_sequences_see_only_their_own_beginning(tmp_path, monkeypatch, architecture, chunk):
    monkeypatch.setattr(precision, "CHUNK", chunk)
    monkeypatch.setattr(plan, "LOGITS", 32 * chunk)
    net, forest = (
        network(tiny.checkpoint(tmp_path, architecture, width=8, heads=2)),
        forecasts.Forest(SEQUENCES),
    )
    assert len(forest.tokens) == 12
    together = forest.through(net.blocks, forest.inputs(net, BITS))
    logits = forecasts.logits(net, together[forest.ends])
    for ids, end, z in zip(SEQUENCES, forest.ends, logits, strict=True):
        paths = consecutive(0, len(ids))
        h = net.entered(as_balls(net.embedding.read(ids), 2 * BITS), paths)
        for block in net.blocks:
            h = Values(paths).block(block, h)
        last = net.head(h[-1:], net.coldness(h.bits))
        for found, precise in (together[forest.paths[end]], h), (z, last.logits[0]):
            widened = found.at(precise.bits)
            assert found.accuracy() > 150 and (abs(widened.mid - precise.mid) <= widened.rad).all()
