"""A curve of folds or of flips in two parameters, and its files."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from prover.files import outputs
from prover.files.figures import BESIDE
from prover.scan.bundle import Bundle
from prover.scan.drawing import Album, draw_curves
from prover.scan.wording import NUMERICAL, shown, writing
from prover.search.continuation import Event

PICTURE = "curve"
FILES = Bundle("curve", b",period,numerical_event,", (PICTURE,))


@dataclass(frozen=True)
class CurvePoint:
    """A float cycle with a multiplier of ±1. A fold has the coefficient b, and a cusp also c."""

    values: tuple[float, ...]
    token_ids: list[int]
    text: str | None
    others: float  # about the largest modulus of the other multipliers
    b: float | None
    c: float | None
    centers: np.ndarray

    @property
    def bounds_attractor(self) -> bool:
        return self.others < 1


@dataclass(frozen=True)
class Curve:
    """Numerical orbits in the order of the curve. `endings` say why it stops inside its box, if it does."""

    event: Event
    parameters: list[str]
    box: list[list[float]]
    orbits: list[CurvePoint]
    closed: bool
    endings: list[str]
    caption: str = field(default="", repr=False)  # of its picture

    @property
    def period(self) -> int:
        return len(self.orbits[0].centers)

    @property
    def points(self) -> list[list[float]]:
        return [list(orbit.values) for orbit in self.orbits]

    @property
    def cusps(self) -> list[list[float]]:
        return [list(orbit.values) for orbit in self.orbits if orbit.c is not None]

    def outline(self) -> dict[str, Any]:
        """What a picture of it needs."""
        solid = [orbit.bounds_attractor for orbit in self.orbits]
        return {
            "event": self.event,
            "period": self.period,
            "points": self.points,
            "cusps": self.cusps,
            "bounds_attractor": solid,
        }

    def json(self) -> dict[str, Any]:
        """The object that `--json` prints."""
        return {
            "numerical": True,
            "parameters": self.parameters,
            **self.outline(),
            "cusp_coefficients": [orbit.c for orbit in self.orbits if orbit.c is not None],
            "closed": self.closed,
            "reason": "; ".join(self.endings) or None,
        }

    def _at(self, orbit: CurvePoint) -> str:
        return ", ".join(
            f"{name} = {value:.9g}" for name, value in zip(self.parameters, orbit.values, strict=True)
        )

    def lines(self) -> list[str]:
        first, last = self.orbits[0], self.orbits[-1]
        way = (
            f"closed, through {self._at(first)}"
            if self.closed
            else f"from {self._at(first)} to {self._at(last)}"
        )
        lines = [f"{len(self.orbits)} {self.event}s of period {self.period}, {way}."]
        for orbit in self.orbits:
            if orbit.c is not None:
                inside = (
                    "two attracting orbits and a saddle"
                    if orbit.c < 0
                    else "an attracting orbit and two saddles"
                )
                inside = inside if orbit.bounds_attractor else "three unstable orbits"
                lines += [
                    f"cusp at {self._at(orbit)}{writing(orbit.text, orbit.token_ids)}",
                    f"  u′ = u + β₁ + β₂u + cu³ with c = {orbit.c:.4g}: {inside} coexist in its wedge.",
                ]
        lines += ["No cusp."] * (self.event == "fold" and not self.cusps)
        return lines + [f"Stopped early: {ending}." for ending in self.endings]

    def words(self) -> str:
        return f"{NUMERICAL}: " + "\n".join(self.lines())

    def rows(self) -> Iterator[dict[str, Any]]:
        for orbit in self.orbits:
            yield {
                **dict(zip(self.parameters, orbit.values, strict=True)),
                "period": self.period,
                "numerical_event": self.event if orbit.c is None else "cusp",
                "text": shown(orbit.text, orbit.token_ids),
                "token_ids": orbit.token_ids,
                "other_multiplier": orbit.others,
                "b": orbit.b,
                "c": orbit.c,
            }

    def save(self, folder: str | os.PathLike[str], figures: str = "png") -> None:
        """Write curve.csv, each row's centers and a picture. Another curve's files move aside together."""
        bundle = FILES.drawn_as(figures)
        files = {FILES.centers(row): outputs.array_bytes(own.centers) for row, own in enumerate(self.orbits)}
        rows = [row | {"centers": name} for row, name in zip(self.rows(), files, strict=True)]
        files[FILES.table] = outputs.table_bytes(rows)
        with Album(files.__setitem__, figures, self.caption).picture(
            PICTURE, f"Curve of {self.event}s"
        ) as axes:
            axes.legend(handles=draw_curves(axes, [self.outline()]), **BESIDE)
            axes.set(xlabel=self.parameters[0], ylabel=self.parameters[1], xlim=self.box[0], ylim=self.box[1])
        bundle.fill(Path(folder), files)
