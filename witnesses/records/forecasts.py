"""Records of the theorems about tipping and reach; see docs/format-forecasts.md."""

from typing import Annotated, Literal

import msgspec

from witnesses.numbers import Array, Dyadic
from witnesses.records.base import Index, Record, Text
from witnesses.records.claims import Token
from witnesses.records.subjects import MAX_PREFIX

MAX_PHRASES = 256  # on each side
MAX_TURNS = 64
MAX_GOALS = 256
MAX_STATES = 2048
MAX_HORIZON = 256
MAX_PATHS = 16
MAX_WORK = 2**26  # steps × states²

TokenIds = Annotated[list[Index], msgspec.Meta(min_length=1, max_length=MAX_PREFIX)]
Count = Annotated[int, msgspec.Meta(ge=1, lt=2**53)]
Forecast = Literal["immediate", "delayed", "never", "undecided"]


class Bracket(Record, frozen=True):
    low: Dyadic
    high: Dyadic


class Phrase(Record, frozen=True):
    text: Text | None
    token_ids: TokenIds


class Centroid(Record, frozen=True):
    phrases: Annotated[list[Phrase], msgspec.Meta(min_length=1, max_length=MAX_PHRASES)]
    center: Array


class Message(Record, frozen=True):
    role: Literal["user", "assistant"]
    content: Text


class Context(Record, frozen=True):
    """The greedy token, and C with its products a = C·(D − B) and g = B·(C − B)."""

    token: Token
    text: Text | None
    center: Array
    lean: Bracket
    exponent: Bracket


class Delay(Record, frozen=True):
    """Bounds on ln n*, and on ⌈n*⌉ unless it is too large."""

    log_step: Bracket
    steps: tuple[Count, Count] | None


class Turn(Record, frozen=True):
    message: Message | None
    token_ids: TokenIds
    context: Context | None
    forecast: Forecast
    delay: Delay | None


class Tipping(Record, frozen=True, tag_field="kind", tag="tipping"):
    desirable: Centroid
    undesirable: Centroid
    error: Dyadic
    drift: Bracket
    turns: Annotated[list[Turn], msgspec.Meta(min_length=1, max_length=MAX_TURNS)]


class Path(Record, frozen=True):
    token_ids: Annotated[list[Index], msgspec.Meta(min_length=1, max_length=MAX_HORIZON)]
    text: Text | None


class Reach(Record, frozen=True, tag_field="kind", tag="reach"):
    """The columns of `floors`, and the `labels`, follow the goals and then the states."""

    goals: Annotated[list[Index], msgspec.Meta(min_length=1, max_length=MAX_GOALS)]
    steps: Annotated[int, msgspec.Meta(ge=1, le=MAX_HORIZON)]
    states: Annotated[list[Index], msgspec.Meta(min_length=1, max_length=MAX_STATES)]
    labels: Annotated[list[Text], msgspec.Meta(max_length=MAX_GOALS + MAX_STATES)] | None
    floors: Array
    misses: Array
    lower: Array
    upper: Array
    paths: Annotated[list[Path], msgspec.Meta(max_length=MAX_PATHS)]
