"""Subjects and networks for tests that need no archive."""

from msgspec.structs import replace

from audits.families import read_network
from audits.network.values import Values
from audits.outcomes.handling import Departures, judging
from tests import tiny
from tests.fixtures import cases
from witnesses.numbers import Array, Dyadic
from witnesses.records.subjects import Blend, LanguageModel, Source, Steering

PLAIN = LanguageModel(
    checkpoint=Source("folder", ".", None, {}),
    adapter=None,
    prompt=None,
    token_ids=cases.PREFIX,
    temperature_scale="plain",
    temperature=Dyadic.of(0.7),
    steering=[],
    logit_bias=None,
    memory=Dyadic.of(0),
    window=1,
    blend=None,
    rules=2,
    library=None,
)


@judging()
def network(folder, adapter=None, **changes):
    return read_network(
        replace(PLAIN, **changes), tiny.pinned(folder), adapter and tiny.pinned(adapter), Departures(2)
    )


def head(net, state, prefix):
    """Without nodes in between, about 30 bits of accuracy are lost in each layer."""
    h = net.entered(state, net.state_paths)
    for block, cache in zip(net.blocks, prefix, strict=True):
        h = Values(net.state_paths, cache).block(block, h)
    return net.head(h[-1:], net.coldness(h.bits))


def step(net, state, prefix):
    """F(state)."""
    return net.feedback(state, head(net, state, prefix).out)


def every_variant():
    given = cases.VARIANTS
    return {
        "steering": [Steering(layer, Dyadic.of(a), Array.of_floats(v)) for layer, a, v in given["steering"]],
        "logit_bias": Array.of_floats(given["logit_bias"]),
        "memory": Dyadic.of(given["memory"]),
        "window": given["window"],
        "blend": Blend(**given["blend"] | {"weight": Dyadic.of(given["blend"]["weight"])}),
    }
