"""The result of a scan: its labels, grouped into loops."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from prover.scan.curve import Curve
from prover.scan.grid import Grid
from prover.scan.wording import NUMERICAL, shown
from prover.search.devices import Device
from prover.search.labels import Label, size


def canonical(token_ids: Iterable[int]) -> tuple[int, ...]:
    """The same for every rotation of a cycle."""
    ids = tuple(token_ids)
    return min(ids[shift:] + ids[:shift] for shift in range(len(ids)))


@dataclass(frozen=True)
class Loop:
    """The periodic runs that write one cycle of tokens, the most strongly attracted first."""

    number: int
    token_ids: tuple[int, ...]
    text: str | None
    runs: list[int]

    @property
    def period(self) -> int:
        return len(self.token_ids)


@dataclass(frozen=True)
class Scan:
    """What a scan found. `labels[run]` is numerical; only the runs in `certified` have a proof."""

    grid: Grid
    device: Device
    folder: Path
    labels: list[Label]
    followed: bool = False  # whether the periodic cells are the domain of one attractor
    curves: list[Curve] = field(default_factory=list)
    certified: dict[int, Path] = field(default_factory=dict)  # each run's archive
    failures: dict[int, str] = field(default_factory=dict)  # why a loop, by its number, was not proved

    @cached_property
    def loops(self) -> list[Loop]:
        """Numbered from 1, the most frequent first."""
        groups = defaultdict(list)
        for run in sorted(range(len(self.labels)), key=lambda run: self.labels[run].modulus or 0):
            if self.labels[run].period:
                groups[canonical(self.labels[run].token_ids)].append(run)
        loops = []
        for number, (_, runs) in enumerate(sorted(groups.items(), key=lambda g: (-len(g[1]), g[0])), 1):
            ids = self.labels[runs[0]].token_ids
            loops.append(Loop(number, ids, self.grid.setting.decode(ids), runs))
        return loops

    @cached_property
    def loop_of(self) -> dict[int, Loop]:
        return {run: loop for loop in self.loops for run in loop.runs}

    @cached_property
    def orbit_of(self) -> dict[int, int]:
        """For each periodic run, the first run that reaches the same orbit of the same map."""
        firsts: dict[tuple[object, ...], list[int]] = defaultdict(list)
        found = {}
        for run, loop in sorted(self.loop_of.items()):
            others = firsts[loop.number, *self.grid.parameters(run).values()]
            found[run] = next((other for other in others if self._same_states(run, other)), run)
            others += [run] * (found[run] == run)
        return found

    def _same_states(self, run: int, other: int) -> bool:
        first, second = (sorted(self.labels[index].samples) for index in (run, other))
        same = self.device.resolution.same
        return np.allclose(first, second, rtol=same, atol=same * size(self.grid.starts[0], 0))

    def attractors(self, run: int) -> int:
        """How many were found in the run's cell: its distinct orbits, and one for any chaos."""
        starts = len(self.grid.starts)
        cell = range(run - run % starts, run - run % starts + starts)
        orbits = {self.orbit_of[other] for other in cell if other in self.orbit_of}
        return len(orbits) + any(self.labels[other].kind == "chaotic" for other in cell)

    def text(self, run: int) -> str:
        ids = self.labels[run].token_ids
        return shown(self.grid.setting.decode(ids), ids)

    def archives(self, loop: Loop) -> list[Path]:
        return [self.certified[run] for run in loop.runs if run in self.certified]

    def json(self) -> dict[str, Any]:
        """The object that `--json` prints."""
        loops = [
            {
                "loop": loop.number,
                "period": loop.period,
                "token_ids": list(loop.token_ids),
                "text": loop.text,
                "runs": len(loop.runs),
                "archives": list(map(str, self.archives(loop))),
                "reason": self.failures.get(loop.number),
            }
            for loop in self.loops
        ]
        return {
            "numerical": True,
            "folder": str(self.folder),
            "cells": len(self.grid.cells),
            "runs": dict(Counter(label.kind for label in self.labels)),
            "cells_with_coexistence": sum(self.attractors(run) > 1 for run in self.grid.cells),
            "unresolved": dict(Counter(label.unresolved for label in self.labels if label.unresolved)),
            "loops": loops,
            "curves": [curve.json() for curve in self.curves],
        }

    def words(self) -> str:
        facts = self.json()
        counts = ", ".join(f"{count} {kind}" for kind, count in facts["runs"].items())
        lines = [f"{NUMERICAL}: {facts['cells']} cells; trajectories: {counts}."]
        if coexisting := facts["cells_with_coexistence"]:
            lines.append(f"Attractors coexist in {coexisting} cells.")
        lines += [f"Not resolved in {count} runs: {why}." for why, count in facts["unresolved"].items()]
        lines += [f"{'loop':>5} {'period':>6} {'runs':>6}  text"] * bool(self.loops)
        for loop in self.loops:
            failure = self.failures.get(loop.number)
            note = "  proved" if self.archives(loop) else f"  not proved: {failure}" if failure else ""
            text = shown(loop.text, loop.token_ids, 60)
            lines.append(f"{loop.number:5} {loop.period:6} {len(loop.runs):6}  {text}{note}")
        return "\n".join(lines + [line for curve in self.curves for line in curve.lines()])
