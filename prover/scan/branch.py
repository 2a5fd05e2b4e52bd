"""The result of a continuation, and its files in a folder that may hold others and an earlier branch."""

import itertools
import logging
import os
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from prover.files import outputs
from prover.files.reading import reading
from prover.scan.atlas import NUMERICAL, resolution, shown
from prover.scan.drawing import BESIDE, COORDINATE, Write, draw_multipliers, picture
from prover.search.continuation import Event

TABLE, CENTERS, DIAGRAM, MULTIPLIERS = "branch.csv", "branch", "branch.png", "branch-multipliers.png"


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

    @property
    def period(self) -> int:
        return len(self.centers)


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

    @property
    def events(self) -> list[Orbit]:
        return [orbit for orbit in self.orbits if orbit.event]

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
            "unresolved": self.unresolved,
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
        lines += [f"Not resolved at {count} orbits: {why}." for why, count in self.unresolved.items()]
        if self.ratios:
            lines.append(f"Ratios of the gaps between flips: {', '.join(f'{r:.4f}' for r in self.ratios)}")
        return "\n".join(lines + ([f"Stopped early: {self.ending}."] if self.ending else []))

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write branch.csv, each row's centers, branch.png and branch-multipliers.png.

        The files of another branch move together into a folder of their own.
        """
        fill(Path(folder), self.files())

    def files(self) -> dict[str, bytes]:
        files, rows = {}, []
        for index, orbit in enumerate(self.orbits):
            files[centers := f"{CENTERS}/{index}.npy"] = outputs.array_bytes(orbit.centers)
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
                }
            )
        files[TABLE] = outputs.table_bytes(rows)
        runs = [(orbit.value, orbit.multipliers) for orbit in self.orbits]
        draw_multipliers(files.__setitem__, MULTIPLIERS, self.parameter, runs)
        self._draw(files.__setitem__)
        return files

    def _draw(self, write: Write) -> None:
        from prover.scan.palette import hues  # which imports matplotlib

        colours = hues(orbit.period for orbit in self.orbits)
        with picture(write, DIAGRAM, "Bifurcation diagram") as axes:
            for (period, style), group in itertools.groupby(itertools.pairwise(self.orbits), _line):
                pairs = list(group)
                orbits = [pairs[0][0], *(orbit for _, orbit in pairs)]
                heights = np.array([np.resize(orbit.samples, period) for orbit in orbits])
                axes.plot([orbit.value for orbit in orbits], heights, style, color=colours[period])
            for orbit in self.events:
                marker = "o" if orbit.event == "flip" else "s"
                axes.plot([orbit.value] * orbit.period, orbit.samples, f"k{marker}", markersize=3.5)
            for period in sorted({orbit.period for orbit in self.orbits}):
                axes.plot([], color=colours[period], label=f"period {period}")
            for style, label in ("k--", "unstable"), ("ko", "flip"), ("ks", "fold"):
                axes.plot([], style, markersize=3.5, label=label)
            axes.legend(**BESIDE)
            axes.set(xlabel=self.parameter, ylabel=COORDINATE)


def _is_table(path: Path) -> bool:
    with open(path, "rb") as file:
        return b",period,numerical_event," in file.read(256)


SORTS = {
    TABLE: outputs.Sort("the table of a branch", _is_table),
    DIAGRAM: outputs.PICTURE,
    MULTIPLIERS: outputs.PICTURE,
}


def _centers(home: Path) -> list[str]:
    with reading(home / CENTERS):
        return [
            f"{CENTERS}/{path.name}"
            for path in (home / CENTERS).glob("*")
            if re.fullmatch(r"\d+\.npy", path.name)
        ]


def check_folder(home: Path, inputs: Iterable[object] = ()) -> None:
    """Refuse unless a branch can be written there without touching an input."""
    declared = outputs.Outputs(inputs)
    for folder in home, home / CENTERS:
        declared.folder(folder)
    if home.exists():
        for name, sort in (SORTS | dict.fromkeys(_centers(home), outputs.ARRAY)).items():
            declared.file(home / name, sort)


def holds_another(home: Path, files: Mapping[str, bytes]) -> bool:
    """Whether the folder holds anything of a branch but the beginning of this one."""
    with reading(home):
        names = [*_centers(home), *[TABLE] * (home / TABLE).exists()]
        if not names:
            return any((home / name).exists() for name in SORTS)
        return not all(name in files and files[name].startswith((home / name).read_bytes()) for name in names)


def fill(home: Path, files: Mapping[str, bytes]) -> None:
    check_folder(home)
    with reading(f"cannot write to {home}"):
        if holds_another(home, files):
            earlier = outputs.beside(home / CENTERS, "earlier")
            (earlier / CENTERS).mkdir(parents=True)
            for name in *_centers(home), *(name for name in SORTS if (home / name).exists()):
                (home / name).rename(earlier / name)
            logging.getLogger("orbitproof").warning(f"the earlier branch is kept in {earlier.name}")
        (home / CENTERS).mkdir(parents=True, exist_ok=True)
    for name, data in files.items():
        outputs.write(home / name, outputs.OWN, data)
