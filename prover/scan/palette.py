"""The colours of a scan, which its pictures and its page share."""

import colorsys
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable

from matplotlib import colormaps
from matplotlib.colors import to_hex, to_rgb

from prover.scan.atlas import Scan
from prover.scan.wording import shown

APERIODIC = {
    "chaotic": "#111111",
    "unsettled": "#c8c8c8",
    "overflow": "#ffffff",
    "lost": "#ece6d6",
    "unreached": "#fafafa",
}
HUES = [to_hex(colormaps["tab10"](index)) for index in (0, 1, 2, 3, 4, 9, 6, 8, 5)]
SHADES = (0, 0.45, -0.4, 0.7, 0.22, -0.2, -0.6, 0.58)  # towards white, or towards black
LEGEND = 24  # loops that are named


def _shade(hue: str, rank: int) -> str:
    amount = SHADES[rank] if rank < len(SHADES) else 1.5 * (rank * 0.618 % 1) - 0.7
    red, green, blue = (part + amount * (1 - part if amount > 0 else part) for part in to_rgb(hue))
    return to_hex((red, green, blue))


def hues(numbers: Iterable[int]) -> dict[int, str]:
    """A hue of its own for each number from 1 on.

    The first nine are the same in every picture. Each later one halves the widest gap of the colour wheel.
    """
    found = dict(enumerate(HUES, 1))
    angles = [colorsys.rgb_to_hsv(*to_rgb(hue))[0] for hue in HUES]
    for number in sorted(set(numbers) - found.keys()):
        low, high = max(
            itertools.pairwise([*sorted(angles), min(angles) + 1]), key=lambda gap: gap[1] - gap[0]
        )
        angles.append((low + high) / 2 % 1)
        found[number] = to_hex(colorsys.hsv_to_rgb(angles[-1], 0.85, 0.85 if len(angles) % 2 else 0.65))
    return found


class Palette:
    """A hue for each period and a shade for each of its loops; in a map of basins, a hue for each orbit."""

    def __init__(self, scan: Scan) -> None:
        self.scan, self.basins = scan, not scan.grid.names
        sizes = Counter(map(self.group, scan.loop_of))
        numbers = {
            first: index % LEGEND + 1 if self.basins else scan.loop_of[first].period
            for index, (first, _) in enumerate(sizes.most_common())
        }
        hue, ranks = hues(numbers.values()), defaultdict[int, itertools.count](itertools.count)
        self._colours = {first: _shade(hue[number], next(ranks[number])) for first, number in numbers.items()}

        self.legend: list[tuple[str, str]] = []
        self.named = list(self._colours)[:LEGEND]
        for first in sorted(self.named, key=lambda run: scan.loop_of[run].period):
            loop = scan.loop_of[first]
            words = f"#{loop.number}, period {loop.period}: {shown(loop.text, loop.token_ids, 44)}"
            self.legend.append((self._colours[first], words))
        if len(sizes) > LEGEND:
            self.legend.append(("#ffffff", f"{len(sizes) - LEGEND} rarer loops are in the table"))
        kinds = {label.kind for label in scan.labels}
        self.legend += [(colour, kind) for kind, colour in APERIODIC.items() if kind in kinds]

    def group(self, run: int) -> int:
        """The run that stands for all of this colour."""
        return self.scan.orbit_of[run] if self.basins else self.scan.loop_of[run].runs[0]

    def colour(self, run: int) -> str:
        kind = self.scan.labels[run].kind
        return self._colours[self.group(run)] if kind == "periodic" else APERIODIC[kind]
