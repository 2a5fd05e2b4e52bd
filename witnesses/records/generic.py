"""The record of a generic flip, fold or cusp."""

from typing import Annotated, Literal

import msgspec

from witnesses.numbers import Array, Dyadic
from witnesses.records.base import Record, Steps, Text
from witnesses.records.claims import LocalModel, Norms
from witnesses.records.intervals import Varied

Event = Literal["flip", "fold", "cusp"]


class Generic(Record, frozen=True, tag_field="kind", tag="generic"):
    """Lemmas G1 to G7. The local models hold at `parameters`, whatever the subject's own values are."""

    event: Event
    varied: Annotated[tuple[Varied, ...], msgspec.Meta(min_length=1, max_length=2)]
    parameters: Array
    models: Annotated[list[LocalModel], Steps]
    text: Text | None
    radius: Dyadic
    bounds: list[Dyadic]
    errors: list[list[Dyadic]]
    terms: Annotated[list[Array], Steps]
    reduced: Array
    reader: Array
    norms: Norms
    rest: Dyadic
    box: Dyadic
    offset: Dyadic
    coefficients: dict[str, tuple[Dyadic, Dyadic]]
