"""Records of curve models and of the theorems about an interval of a parameter that rest on them."""

from typing import Annotated, Literal

import msgspec

from witnesses.numbers import Array, Dyadic
from witnesses.records.base import MAX_STEPS, Index, Record, Steps, Text
from witnesses.records.claims import Frame, Norms, Scalars, Token

MAX_DEGREE = 160
MAX_PIECES = 256
MAX_CELLS = 1024

Bits = Annotated[int, msgspec.Meta(ge=1, le=256)]
Cells = msgspec.Meta(min_length=1, max_length=MAX_CELLS)
# A parameter. An index is the strength of that steering vector, and None is log10 T or a custom map's own.
Varied = Index | Literal["temperature", "memory", "blend"] | None


class Probe(Record, frozen=True):
    """The derivative along `direction`, or along the parameter if that is None."""

    direction: Array | None
    image: Array
    error: Dyadic


class Hints(Record, frozen=True):
    """What the prover chose in Lemmas 22 and 23. They claim nothing."""

    value_bits: Bits
    jacobian_bits: Bits
    ellipses: Annotated[list[Dyadic], msgspec.Meta(max_length=MAX_STEPS)]


class CurveModel(Record, frozen=True):
    """Lemma 21, with y the next phase's center and A(s) = left · core(s) · rightᵀ."""

    center: Array
    radius: Dyadic
    gap: Dyadic
    left: Array
    core: Array
    right: Array
    jacobian_error: Dyadic
    growth: Dyadic
    probe: Probe | None
    token: Token | None
    hints: Hints


Phases = Annotated[list[CurveModel], Steps]


class Cell(Record, frozen=True):
    """The part of a piece up to s = `end`, and its norms (Lemma 25)."""

    end: Dyadic
    share: Dyadic
    norms: Norms


class Piece(Record, frozen=True):
    low: Dyadic
    high: Dyadic
    phases: Phases
    size: Dyadic
    radius: Dyadic
    offset: Dyadic
    cells: Annotated[list[Cell], Cells]


class Interval(Record, frozen=True, tag_field="kind"):
    varied: Varied
    low: Dyadic
    high: Dyadic
    text: Text | None


class Window(Interval, frozen=True, tag="window"):
    pieces: Annotated[list[Piece], msgspec.Meta(min_length=1, max_length=MAX_PIECES)]
    multiplier_bound: Dyadic


class End(Record, frozen=True):
    """Lemma 26: a real multiplier from `low` to `high`, and all others at most `rest` in modulus."""

    frames: Annotated[list[Frame], Steps]
    norms: Norms
    apertures: Scalars
    low: Dyadic
    high: Dyadic
    rest: Dyadic


class Bifurcation(Interval, frozen=True):
    phases: Phases
    radius: Dyadic
    offset: Dyadic
    cells: Annotated[list[Dyadic], Cells]
    ends: tuple[End, End]


class Flip(Bifurcation, frozen=True, tag="flip"):
    pass


class Fold(Bifurcation, frozen=True, tag="fold"):
    parameter: Array
    reader: Array
    outer: Dyadic
