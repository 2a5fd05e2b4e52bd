"""Subjects and networks for tests that need no archive."""

from msgspec.structs import replace

from audits.checkpoint.architectures import read_network
from audits.checkpoint.sources import Departures, judging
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


def step(net, state, prefix):
    """F(state). Without nodes in between, about 30 bits of accuracy are lost in each layer."""
    h = net.state_inputs(state)
    for block, past in zip(net.blocks, prefix, strict=True):
        h = block(h, past).out
    return net.feedback(state, net.head(h).out)


def every_variant():
    given = cases.VARIANTS
    return {
        "steering": [Steering(layer, Dyadic.of(a), Array.of_floats(v)) for layer, a, v in given["steering"]],
        "logit_bias": Array.of_floats(given["logit_bias"]),
        "memory": Dyadic.of(given["memory"]),
        "window": given["window"],
        "blend": Blend(**given["blend"] | {"weight": Dyadic.of(given["blend"]["weight"])}),
    }
