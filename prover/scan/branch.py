"""The result of a continuation, and its files."""

import itertools
import os
from collections import Counter
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from prover.files import outputs
from prover.files.figures import BESIDE
from prover.scan.bundle import Bundle
from prover.scan.drawing import COORDINATE, Album, draw_multipliers
from prover.scan.wording import NUMERICAL, resolution, shown, writing
from prover.search.continuation import Event
from prover.search.landmarks import Landmark
from prover.search.normal_forms import Coefficients
from prover.search.passages import MAX_LAPS, Passage

DIAGRAM, MULTIPLIERS = "branch", "branch-multipliers"
FILES = Bundle("branch", b",period,numerical_event,", (DIAGRAM, MULTIPLIERS))
FORMS = {"fold": "u′ = u + aε + bu²", "flip": "η′ = −(1 + β)η + cη³"}
NAMES = {"neimark-sacker": "Neimark–Sacker point", "superstable": "superstable point"}
MARKERS = {"flip": "o", "fold": "s", "Neimark–Sacker point": "D", "superstable point": "x"}


@dataclass(frozen=True)
class Orbit:
    """A float cycle at one value of the parameter."""

    value: float
    event: Event | None
    token_ids: list[int]
    text: str | None
    multipliers: list[complex]  # the leading ones that are resolved, largest first
    unresolved: str | None  # why there are none
    centers: np.ndarray
    samples: tuple[float, ...]  # the centers' coordinates along the fixed start
    landmark: Landmark | None = None
    angle: float | None = None  # of a Neimark–Sacker point's multiplier, in radians
    form: Coefficients | None = None  # of an event
    passages: list[Passage] = field(default_factory=list)

    @property
    def period(self) -> int:
        return len(self.centers)

    @property
    def name(self) -> str | None:
        """Of its event or its landmark."""
        return NAMES[self.landmark] if self.landmark else self.event

    def json(self) -> dict[str, Any]:
        facts = {"value": self.value, "period": self.period, "token_ids": self.token_ids, "text": self.text}
        if self.landmark:
            return {"kind": self.landmark, **facts, "angle": self.angle}
        return {
            "kind": self.event,
            **facts,
            "coefficients": self.form and self.form.values,
            "generic": bool(self.form and not self.form.vanishing),
            "passages": [*map(asdict, self.passages)],
        }

    def _normal_form(self) -> str:
        if not (self.event and self.form):
            return "Its normal form is not resolved, so it may be degenerate."
        first, second = (values := self.form.values).values()
        numbers = " and ".join(f"{name} = {value:.4g}" for name, value in values.items())
        side = "above" if (first * second > 0) == (self.event == "flip") else "below"
        if self.form.vanishing:
            meaning = f"not generic, as {' and '.join(self.form.vanishing)} cannot be told from 0"
        elif self.event == "fold":
            meaning = f"two orbits lie {side} this value"
        else:
            meaning = f"{'super' if second > 0 else 'sub'}critical, with the doubled orbit {side} this value"
        return f"{FORMS[self.event]} with {numbers}: {meaning}."

    def lines(self) -> list[str]:
        """Of an event or a landmark."""
        rough = self.landmark == "superstable" and self.token_ids
        at = f"near {self.value:.4g}" if rough else f"at {self.value:.10g}"
        more = [self._normal_form()] if self.event else []
        if self.angle is not None:
            more.append(f"Its multipliers are exp(±iθ) with θ = {self.angle:.7g}.")
        for own in self.passages:
            laps = f"{own.forecast} laps forecast, {own.measured or 'no passage'} measured"
            more.append(
                f"{own.distance:.3g} past it: {laps if own.forecast else f'over {MAX_LAPS} laps forecast'}."
            )
        first = f"{self.name} of period {self.period} {at}{writing(self.text, self.token_ids)}"
        return [first, *(f"  {line}" for line in more)]


def _line(ends: tuple[Orbit, Orbit]) -> tuple[int, str]:
    """The period and the line style between two neighbours."""
    return ends[1].period, "--" if any(
        abs(m) > 1 + 1e-4 for orbit in ends for m in orbit.multipliers
    ) else "-"


@dataclass(frozen=True)
class Branch:
    """Numerical orbits in the order of the branch. `ending` says why it stops, if it stops early."""

    parameter: str
    orbits: list[Orbit]
    ending: str | None
    caption: str = field(default="", repr=False)  # of its pictures

    @property
    def events(self) -> list[Orbit]:
        return [orbit for orbit in self.orbits if orbit.event]

    @property
    def landmarks(self) -> list[Orbit]:
        return [orbit for orbit in self.orbits if orbit.landmark]

    @property
    def ratios(self) -> list[float]:
        """Of each gap between the flips of a cascade to the next gap. Feigenbaum's limit is 4.669."""
        flips = {orbit.period: orbit.value for orbit in reversed(self.events) if orbit.event == "flip"}
        gaps = np.diff([flips[period] for period in sorted(flips)])
        return (gaps[:-1] / gaps[1:]).tolist()

    @property
    def unresolved(self) -> dict[str, int]:
        """For each reason, how many orbits have no multiplier."""
        return dict(Counter(orbit.unresolved for orbit in self.orbits if orbit.unresolved))

    def json(self) -> dict[str, Any]:
        """The object that `--json` prints."""
        return {
            "numerical": True,
            "parameter": self.parameter,
            "points": len(self.orbits),
            "last_value": self.orbits[-1].value,
            "events": [orbit.json() for orbit in self.events],
            "landmarks": [orbit.json() for orbit in self.landmarks],
            "ratios": self.ratios,
            "unresolved": self.unresolved,
            "reason": self.ending,
        }

    def words(self) -> str:
        first, last = self.orbits[0].value, self.orbits[-1].value
        lines = [
            f"{NUMERICAL}: {len(self.orbits)} orbits, from {self.parameter} = {first:.10g} to {last:.10g}."
        ]
        lines += [line for orbit in self.orbits if orbit.name for line in orbit.lines()]
        lines += ["No flip or fold."] * (not self.events)
        lines += [f"Not resolved at {count} orbits: {why}." for why, count in self.unresolved.items()]
        if self.ratios:
            lines.append(f"Ratios of the gaps between flips: {', '.join(f'{r:.4f}' for r in self.ratios)}")
        return "\n".join(lines + ([f"Stopped early: {self.ending}."] if self.ending else []))

    def save(self, folder: str | os.PathLike[str], figures: str = "png") -> None:
        """Write branch.csv, each row's centers, and the pictures branch and branch-multipliers.

        The files of another branch move together into a folder of their own.
        """
        FILES.drawn_as(figures).fill(Path(folder), self.files(figures))

    def files(self, figures: str) -> dict[str, bytes]:
        files, rows = {}, []
        for index, orbit in enumerate(self.orbits):
            files[centers := FILES.centers(index)] = outputs.array_bytes(orbit.centers)
            leading = orbit.multipliers[0] if orbit.multipliers else None
            rows.append(
                {
                    self.parameter: orbit.value,
                    "period": orbit.period,
                    "numerical_event": orbit.event,
                    "text": shown(orbit.text, orbit.token_ids),
                    "token_ids": orbit.token_ids,
                    "multiplier": leading and abs(leading),
                    "multiplier_real": leading and leading.real,
                    "multiplier_imag": leading and abs(leading.imag),
                    "centers": centers,
                    "resolution": resolution(orbit.unresolved),
                    "numerical_landmark": orbit.landmark,
                }
            )
        files[FILES.table] = outputs.table_bytes(rows)
        runs = [(orbit.value, orbit.multipliers) for orbit in self.orbits]
        draw_multipliers(
            album := Album(files.__setitem__, figures, self.caption), MULTIPLIERS, self.parameter, runs
        )
        self._draw(album)
        return files

    def _draw(self, album: Album) -> None:
        from prover.scan.palette import hues  # which imports matplotlib

        colours = hues(orbit.period for orbit in self.orbits)
        with album.picture(DIAGRAM, "Bifurcation diagram") as axes:
            for (period, style), group in itertools.groupby(itertools.pairwise(self.orbits), _line):
                pairs = list(group)
                orbits = [pairs[0][0], *(orbit for _, orbit in pairs)]
                heights = np.array([np.resize(orbit.samples, period) for orbit in orbits])
                axes.plot([orbit.value for orbit in orbits], heights, style, color=colours[period])
            for period in sorted({orbit.period for orbit in self.orbits}):
                axes.plot([], color=colours[period], label=f"period {period}")
            axes.plot([], "k--", label="unstable")
            for name, marker in MARKERS.items():
                if dots := [(own.value, y) for own in self.orbits if own.name == name for y in own.samples]:
                    axes.plot(*np.transpose(dots), f"k{marker}", markersize=3.5, label=name)
            axes.legend(**BESIDE)
            axes.set(xlabel=self.parameter, ylabel=COORDINATE)
