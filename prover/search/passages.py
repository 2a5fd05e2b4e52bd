"""How long a trajectory lingers just past a fold: forecast by the normal form, and measured."""

import contextlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from prover.runtime.errors import NotProved
from prover.search.lockstep import Ask, no_directions
from prover.search.normal_forms import NormalForm

GATE = 0.1  # a passage runs from −GATE / |b| to GATE / |b|
DEPTHS = 0.05, 0.03, 0.02, 0.015  # |ab| times the default distances, which forecast 4 to 12 laps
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
    """Not yet measured."""
    a, b, (value,) = form.a[0], form.b, form.site.values
    return [
        Passage(distance, value + math.copysign(distance, a * b), forecast(a, b, distance), None)
        for distance in ([depth / abs(a * b) for depth in DEPTHS] if distances is None else distances)
    ]


@np.errstate(all="ignore")
def measured(form: NormalForm, passages: Sequence[Passage], advance: Callable[[], None]) -> list[Passage]:
    """With the laps from a start on the center manifold. `advance` is told of each lap of them all."""
    center, q, h, u, found = form.site.states[0], form.q[0], form.h[0], -GATE / form.b, list(passages)
    with contextlib.suppress(NotProved):  # a state is too far away for its coordinate to be read
        start = center + u * q + u * u * (h - q * form.coordinate(h[None], READ))
        running = [index for index, own in enumerate(passages) if own.forecast]
        x, lap = np.tile(start, (len(running), 1)), 0
        while running:
            before, lap = x, lap + 1
            for _ in form.site.states:
                x = form.site.maps.reply(
                    [(found[i].value,) for i in running], Ask(x, no_directions(x))
                ).images
            x = np.where(np.abs(x).max(axis=1, keepdims=True) < 1e100, x, before)
            through, moves = form.coordinate(x - center, READ) / -u > 1, np.linalg.norm(x - before, axis=1)
            going = ~through
            for row, index in enumerate(running):
                found[index] = own = replace(found[index], measured=lap if through[row] else None)
                going[row] &= (
                    moves[row] > abs(form.a[0]) * own.distance / 100 and lap < 2 * (own.forecast or 0) + 8
                )
            running, x = np.compress(going, running).tolist(), x[going]
            advance()
    return found
