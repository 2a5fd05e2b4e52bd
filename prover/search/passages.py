"""How long a trajectory lingers just past a fold: forecast by the normal form, and measured."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from prover.search.lockstep import Ask, no_directions
from prover.search.normal_forms import NormalForm

GATE = 0.1  # a passage runs from −GATE / |b| to GATE / |b|
DEPTHS = 0.04, 0.02, 0.01, 0.005  # |ab| times the default distances, which forecast 5 to 27 laps
MAX_LAPS = 10**4
READ = 1e-3  # the tolerance of a state's coordinate


@dataclass(frozen=True)
class Passage:
    """The laps through the place of a fold, at a value of the parameter that is `distance` past it."""

    distance: float
    value: float
    forecast: int | None  # None beyond MAX_LAPS
    measured: int | None  # None if the trajectory settles on the way, or takes over twice the forecast


def forecast(a: float, b: float, distance: float) -> int | None:
    v = -(gate := GATE / abs(b))
    for laps in range(1, MAX_LAPS + 1):
        if (v := v + abs(a) * distance + abs(b) * v * v) > gate:
            return laps
    return None


def planned(form: NormalForm, distances: Sequence[float] | None) -> list[Passage]:
    """Not yet measured. There are none at a degenerate fold."""
    a, b, (value,) = form.a[0], form.b, form.site.values
    if not 1e-6 < abs(a * b) < math.inf:
        return []
    return [
        Passage(distance, value + math.copysign(distance, a * b), forecast(a, b, distance), None)
        for distance in ([depth / abs(a * b) for depth in DEPTHS] if distances is None else distances)
    ]


@np.errstate(all="ignore")
def measured(form: NormalForm, passages: Sequence[Passage], advance: Callable[[], None]) -> list[int | None]:
    """The laps of each, from a start on the center manifold. `advance` is told of each lap of them all."""
    center, (q, h), u = form.site.states[0], (form.q[0], form.h[0]), -GATE / form.b
    h = h - q * form.coordinate(h[None], READ)
    laps: list[int | None] = [None] * len(passages)
    states = {index: center + u * q + u * u * h for index, own in enumerate(passages) if own.forecast}
    for lap in range(1, 2 * MAX_LAPS + 9):
        if not states:
            break
        x = before = np.array([*states.values()])
        for _ in form.site.states:
            x = form.site.maps.reply([(passages[i].value,) for i in states], Ask(x, no_directions(x))).images
        x = np.where(np.abs(x).max(axis=1, keepdims=True) < 1e100, x, before)
        shares = form.coordinate(x - center, READ) / -u
        for index, state, share, moved in zip(
            [*states], x, shares, np.linalg.norm(x - before, axis=1), strict=True
        ):
            states[index], own = state, passages[index]
            laps[index] = lap if share > 1 else None
            if share > 1 or moved < abs(form.a[0]) * own.distance / 100 or lap >= 2 * (own.forecast or 0) + 8:
                del states[index]
        advance()
    return laps
