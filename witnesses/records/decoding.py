"""Records of the theorems about ordinary decoding; see docs/format-decoding.md."""

from typing import Annotated

import msgspec

from witnesses.numbers import Array, Dyadic
from witnesses.records.base import Index, Record, Text
from witnesses.records.claims import Token
from witnesses.records.forecasts import MAX_GOALS, MAX_HORIZON, MAX_PATHS, Path

MAX_TOKENS = 2048
MAX_SEEN = 2**16  # tokens × context, if the context is shorter than the text
MAX_NODES = 8192
MAX_STOPS = 256

Length = Annotated[int, msgspec.Meta(ge=1, le=MAX_TOKENS)]
Nodes = Annotated[list[Index], msgspec.Meta(min_length=1, max_length=MAX_NODES)]


class Generation(Record, frozen=True):
    """What the checkpoint says of decoding: the tokens that end a text, and options that are not applied."""

    stops: Annotated[list[Index], msgspec.Meta(max_length=MAX_STOPS)]
    ignored: Annotated[list[Text], msgspec.Meta(max_length=64)]


class Thinnest(Record, frozen=True):
    """A step with the least margin. Its token leads the rival by at most the ceiling."""

    step: Index
    text: Text | None
    rival: Index
    rival_text: Text | None
    ceiling: Dyadic


class Loop(Record, frozen=True):
    """After the first `start` tokens, the next `period` repeat forever."""

    start: Index
    period: Length
    transient_text: Text | None
    cycle_text: Text | None


class Decode(Record, frozen=True, tag_field="kind", tag="decode"):
    generation: Generation
    context: Length | None
    tokens: Annotated[list[Token], msgspec.Meta(min_length=1, max_length=MAX_TOKENS)]
    text: Text | None
    thinnest: Thinnest
    loop: Loop | None


class Growing(Record, frozen=True, tag_field="kind", tag="growing"):
    """Node i is its parent's text followed by the token states[i]. Node 0 is the prefix."""

    generation: Generation
    goals: Annotated[list[Index], msgspec.Meta(min_length=1, max_length=MAX_GOALS)]
    steps: Annotated[int, msgspec.Meta(ge=1, le=MAX_HORIZON)]
    states: Nodes
    parents: Nodes
    labels: Annotated[list[Text], msgspec.Meta(max_length=MAX_GOALS + MAX_NODES)] | None
    entries: Array
    hits: Array
    misses: Array
    lower: Array
    upper: Array
    paths: Annotated[list[Path], msgspec.Meta(max_length=MAX_PATHS)]
