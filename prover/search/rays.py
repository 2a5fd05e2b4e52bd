"""How far an attracting cycle lasts in a box of two parameters, along rays from a point to its edge."""

import itertools
from collections.abc import Callable, Sequence

import numpy as np

from prover.search.marching import Walker
from prover.search.shooting import FloatStep

Box = Sequence[tuple[float, float]]
Place = tuple[float, ...]

HALVINGS = 4  # of the stride that meets an obstacle


def edge(box: Box, count: int) -> list[Place]:
    """The corners, and then the other points that cut each side into `count` parts."""
    corners = list(itertools.product(*box))
    places = itertools.product(*(np.linspace(*side, count + 1).tolist() for side in box))
    on_edge = (place for place in places if any(x in side for x, side in zip(place, box, strict=True)))
    return list(dict.fromkeys([*corners, *on_edge]))


def between(start: Place, goal: Place, share: float) -> Place:
    return tuple((1 - share) * a + share * b for a, b in zip(start, goal, strict=True))


class Rays:
    """`cycles` holds those found so far, and begins with one. `member` takes the two parameters."""

    def __init__(
        self,
        member: Callable[..., FloatStep],
        names: Sequence[str],
        box: Box,
        cycles: dict[Place, np.ndarray],
    ) -> None:
        self.member, self.names, self.cycles = member, names, cycles
        self.width = np.ptp(box, axis=1)

    def shown(self, place: Place, form: str = ".9g") -> str:
        return ", ".join(f"{name} = {x:{form}}" for name, x in zip(self.names, place, strict=True))

    def reach(self, start: Place, goal: Place, advance: Callable[[float], None]) -> tuple[float, str | None]:
        """1, or a share of the way that is short of an obstacle, and what that is.

        Raises NotProved if the cycle at the start does not attract.
        """
        walker = Walker(
            lambda share: self.member(*between(start, goal, share)),
            0.0,
            {0.0: self.cycles[start] if start in self.cycles else self.guess(*start)},
            HALVINGS,
            lambda share, form: self.shown(between(start, goal, share), form),
            f", where 0 stands for {self.shown(start)} and 1 for {self.shown(goal)}",
        )
        reached = walker.reach(1.0, advance)
        self.cycles |= {between(start, goal, share): cycle for share, cycle in walker.cycles.items() if share}
        return reached

    def guess(self, *place: float) -> np.ndarray:
        """The cycle there, from a plane through the nearest known ones."""
        offsets, cycles = (np.array([*self.cycles]) - place) / self.width, np.array([*self.cycles.values()])
        weights = 1 / ((offsets * offsets).sum(axis=1) + 2.0**-16)
        plane = np.linalg.pinv(np.column_stack([np.ones(len(offsets)), offsets]) * weights[:, None])
        return np.tensordot(plane[0] * weights, cycles, 1)
