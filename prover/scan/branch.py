"""The result of a continuation, with its table and pictures."""

import itertools
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from prover.scan.atlas import NUMERICAL, shown
from prover.scan.drawing import BESIDE, COORDINATE, draw_multipliers, picture
from prover.scan.files import write_array, write_table
from prover.scan.palette import period_colour
from prover.search.continuation import Event


@dataclass(frozen=True)
class Orbit:
    """A float cycle at one value of the parameter."""

    value: float
    event: Event | None
    token_ids: list[int]
    text: str | None
    multipliers: list[complex]  # the leading ones, largest first
    centers: np.ndarray
    samples: tuple[float, ...]  # the centers' coordinates along the fixed start

    @property
    def period(self) -> int:
        return len(self.centers)


def _line(ends: tuple[Orbit, Orbit]) -> tuple[int, str]:
    """The period and the line style between two neighbours."""
    return ends[1].period, "--" if any(abs(orbit.multipliers[0]) > 1 + 1e-4 for orbit in ends) else "-"


@dataclass(frozen=True)
class Branch:
    """Numerical orbits in the order of the branch. `ending` says why it stops, if it stops early."""

    parameter: str
    orbits: list[Orbit]
    ending: str | None

    @property
    def events(self) -> list[Orbit]:
        return [orbit for orbit in self.orbits if orbit.event]

    @property
    def ratios(self) -> list[float]:
        """Of each gap between the flips of a cascade to the next gap. Feigenbaum's limit is 4.669."""
        flips = {orbit.period: orbit.value for orbit in reversed(self.events) if orbit.event == "flip"}
        gaps = np.diff([flips[period] for period in sorted(flips)])
        return (gaps[:-1] / gaps[1:]).tolist()

    def json(self) -> dict[str, Any]:
        """The object that `--json` prints."""
        return {
            "numerical": True,
            "parameter": self.parameter,
            "points": len(self.orbits),
            "last_value": self.orbits[-1].value,
            "events": [
                {
                    "kind": o.event,
                    "value": o.value,
                    "period": o.period,
                    "token_ids": o.token_ids,
                    "text": o.text,
                }
                for o in self.events
            ],
            "ratios": self.ratios,
            "reason": self.ending,
        }

    def words(self) -> str:
        first, last = self.orbits[0].value, self.orbits[-1].value
        lines = [
            f"{NUMERICAL}: {len(self.orbits)} orbits, from {self.parameter} = {first:.10g} to {last:.10g}."
        ]
        lines += [
            f"{o.event} of period {o.period} at {o.value:.10g}: {shown(o.text, o.token_ids, 60)}"
            for o in self.events
        ] or ["No flip or fold."]
        if self.ratios:
            lines.append(f"Ratios of the gaps between flips: {', '.join(f'{r:.4f}' for r in self.ratios)}")
        return "\n".join(lines + ([f"Stopped early: {self.ending}."] if self.ending else []))

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write branch.csv, each row's centers, branch.png and branch-multipliers.png."""
        (home := Path(folder)).mkdir(exist_ok=True)
        rows = []
        for index, orbit in enumerate(self.orbits):
            write_array(home / (centers := f"branch/{index}.npy"), orbit.centers)
            rows.append(
                {
                    self.parameter: orbit.value,
                    "period": orbit.period,
                    "numerical_event": orbit.event,
                    "text": shown(orbit.text, orbit.token_ids),
                    "token_ids": orbit.token_ids,
                    "multiplier": abs(orbit.multipliers[0]),
                    "multiplier_real": orbit.multipliers[0].real,
                    "multiplier_imag": abs(orbit.multipliers[0].imag),
                    "centers": centers,
                }
            )
        write_table(home / "branch.csv", rows)
        multipliers, values = zip(*((m, o.value) for o in self.orbits for m in o.multipliers), strict=True)
        draw_multipliers(home / "branch-multipliers.png", multipliers, values, self.parameter)
        self._draw(home / "branch.png")

    def _draw(self, path: Path) -> None:
        with picture(path, "Bifurcation diagram") as axes:
            for (period, style), group in itertools.groupby(itertools.pairwise(self.orbits), _line):
                pairs = list(group)
                orbits = [pairs[0][0], *(orbit for _, orbit in pairs)]
                heights = np.array([np.resize(orbit.samples, period) for orbit in orbits])
                axes.plot([orbit.value for orbit in orbits], heights, style, color=period_colour(period))
            for orbit in self.events:
                marker = "o" if orbit.event == "flip" else "s"
                axes.plot([orbit.value] * orbit.period, orbit.samples, f"k{marker}", markersize=3.5)
            for period in sorted({orbit.period for orbit in self.orbits}):
                axes.plot([], color=period_colour(period), label=f"period {period}")
            for style, label in ("k--", "unstable"), ("ko", "flip"), ("ks", "fold"):
                axes.plot([], style, markersize=3.5, label=label)
            axes.legend(**BESIDE)
            axes.set(xlabel=self.parameter, ylabel=COORDINATE)
