"""Records of local models and of the theorems about orbits that rest on them."""

from typing import Annotated

import msgspec

from witnesses.numbers import Array, Dyadic
from witnesses.records.base import MAX_STEPS, MAX_SWEPT, Index, Record, Steps, Text

MAX_EXITS = 8
MAX_ORBITS = 64
MAX_LEG = 64  # steps
MAX_BITS = 1152  # after the point, of a leg; its bounds then have exponents that an archive can hold

AnySteps = msgspec.Meta(max_length=MAX_STEPS)
Indices = Annotated[list[Index], Steps]
Scalars = Annotated[list[Dyadic], Steps]


class Token(Record, frozen=True):
    id: Index
    margin: Dyadic


class LocalModel(Record, frozen=True):
    """Lemma 6, with A = carry · I + (1 − carry) · shift + left · rightᵀ."""

    center: Array
    radius: Dyadic
    value: Array
    value_error: Dyadic
    carry: Dyadic
    shift: Index
    left: Array
    right: Array
    jacobian_error: Dyadic
    growth: Dyadic
    token: Token | None


class Norms(Record, frozen=True):
    """Adapted norms around a cycle (Lemma 5)."""

    rates: Scalars
    ceiling: Dyadic
    sweeps: Annotated[int, msgspec.Meta(ge=1, le=MAX_SWEPT)]


class Frame(Record, frozen=True):
    """Exit directions, and the functionals that read the coordinates along them."""

    exits: Array
    readers: Array


class Section(Record, frozen=True):
    """The set with the matrix axes · axesᵀ + floor² · I about a center, and the shares of its step."""

    axes: Array
    floor: Dyadic
    shares: list[Dyadic]


class Tube(Record, frozen=True):
    """Sets that hold every run within these tolerances (Lemma 13a): one for each local model of a chain."""

    logit_tolerance: Dyadic
    state_tolerance: Dyadic
    sections: Annotated[list[Section], Steps]


class Attracting(Record, frozen=True, tag_field="kind", tag="attracting"):
    norms: Norms
    sizes: Scalars
    contraction: Dyadic
    radii: Scalars
    tube: Tube | None


class Unstable(Record, frozen=True, tag_field="kind", tag="unstable"):
    frames: Annotated[list[Frame], Steps]
    norms: Norms
    apertures: Scalars
    multiplier_floor: Dyadic


class Undecided(Record, frozen=True, tag_field="kind", tag="undecided"):
    pass


class Orbit(Record, frozen=True):
    models: Indices
    radius: Dyadic
    offset: Dyadic
    norms: Norms
    multiplier_bound: Dyadic
    stability: Attracting | Unstable | Undecided
    text: Text | None


class Orbits(Record, frozen=True, tag_field="kind", tag="orbits"):
    orbits: Annotated[list[Orbit], msgspec.Meta(min_length=1, max_length=MAX_ORBITS)]


class Leg(Record, frozen=True):
    """Some steps from a center to the next one (Lemma S2). `bits` only hints at the precision for a check."""

    center: Array
    steps: Annotated[int, msgspec.Meta(ge=1, le=MAX_LEG)]
    radius: Dyadic
    gain: Dyadic
    defect: Dyadic
    bits: Annotated[int, msgspec.Meta(ge=64, le=MAX_BITS)]
    tokens: Annotated[list[Token], msgspec.Meta(max_length=MAX_LEG)]


class Shortest(Record, frozen=True):
    """The texts of the shortest opening and loop that spell an endless output."""

    opening: Text
    loop: Text


class Fate(Record, frozen=True, omit_defaults=True, tag_field="kind", tag="fate"):
    """The steps before the basin are either `models` with their `rates`, or `legs`."""

    orbit: Orbit
    fixed_start: bool
    models: Annotated[list[Index], AnySteps]
    rates: Annotated[list[Dyadic], AnySteps]
    phase: Index
    text: Text | None
    cycle_text: Text | None
    tube: Tube | None
    legs: Annotated[list[Leg], AnySteps] = msgspec.field(default_factory=list)
    shortest: Shortest | None = None


class Shadow(Record, frozen=True, tag_field="kind", tag="shadow"):
    run: Array
    fixed_start: bool
    distance: Dyadic
    legs: Annotated[list[Leg], Steps]
    text: Text | None


class HSet(Record, frozen=True):
    """The half-width of a set along its exit direction, and its radius across it."""

    exit: Dyadic
    entry: Dyadic


class Chaos(Record, frozen=True, tag_field="kind", tag="chaos"):
    orbit: Orbit
    orbit_sets: Annotated[list[HSet], Steps]
    models: Indices
    frames: Annotated[list[Frame], Steps]
    sets: Annotated[list[HSet], Steps]
    rates: Scalars
    separator: Index
    entropy: Dyadic
    text: Text | None
