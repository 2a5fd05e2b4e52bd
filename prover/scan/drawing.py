"""What the pictures of scans, branches and curves share."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from prover.files.figures import drawing

if TYPE_CHECKING:  # matplotlib is slow to import, and a branch without a folder has no picture
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes

UNRESOLVED = "not resolved"
INKS = {"fold": "#000000", "flip": "#c00060"}
COORDINATE = "state along the fixed start"


@dataclass(frozen=True)
class Album:
    """Where the pictures of a folder go, in which format, and with which caption."""

    write: Callable[[str, bytes], None]  # takes the name of a file and its content
    format: str
    caption: str

    @contextmanager
    def picture(self, stem: str, title: str, height: float = 5.6) -> Iterator["Axes"]:
        write = functools.partial(self.write, f"{stem}.{self.format}")
        with drawing(write, self.format, self.caption, (6.6, height)) as figure:
            (axes := figure.subplots()).set_title(f"{title} (numerical)")
            yield axes


def draw_multipliers(
    album: Album, stem: str, parameter: str, runs: Sequence[tuple[float, Sequence[complex]]]
) -> None:
    """The multipliers at each value of a parameter, and their conjugates. Values without any are counted."""
    from matplotlib.patches import Circle

    multipliers = [multiplier for _, own in runs for multiplier in own]
    values, missing = [value for value, own in runs for _ in own], sum(not own for _, own in runs)
    with album.picture(stem, "Multipliers" + f", without {missing} {UNRESOLVED}" * bool(missing)) as axes:
        points = np.array([*multipliers, *np.conj(multipliers)], complex)
        axes.add_patch(Circle((0, 0), 1, fill=False, color="grey"))
        dots = axes.scatter(points.real, points.imag, s=14, c=[*values, *values], zorder=3)
        axes.figure.colorbar(dots, label=parameter)
        for place, event in (-0.96, "flip"), (0.96, "fold"):
            axes.text(place, 0.06, event, color="grey", ha="left" if place < 0 else "right")
        reach = 1.1 * min(1.5, np.abs(points).max(initial=1))
        axes.set(xlim=(-reach, reach), ylim=(-reach, reach), aspect=1, xlabel="real", ylabel="imaginary")


def draw_curves(axes: "Axes", outlines: Sequence[dict[str, Any]]) -> list["Artist"]:
    """Curves of folds and flips with their cusps, and the entries of their legend. The limits stay."""
    from matplotlib.lines import Line2D
    from matplotlib.patheffects import withStroke

    entries: dict[str, Artist] = {}

    def draw(label: str, points: Sequence[Sequence[float]], **style: Any) -> None:
        line = Line2D(
            *np.transpose(points), path_effects=[withStroke(linewidth=3, foreground="white")], **style
        )
        entries[label] = Line2D([], [], label=label, **style)
        axes.add_artist(line)

    for outline in outlines:
        event, points, solid = outline["event"], outline["points"], outline["bounds_attractor"]
        last = 0
        for bounds, strides in itertools.groupby(map(all, itertools.pairwise(solid))):
            first, last = last, last + len(list(strides))
            label = event if bounds else f"{event} of an unstable orbit"
            draw(label, points[first : last + 1], color=INKS[event], lw=1.4, ls="-" if bounds else ":")
    if cusps := [cusp for outline in outlines for cusp in outline["cusps"]]:
        draw("cusp", cusps, color="black", marker="^", markersize=6, ls="")
    return list(entries.values())
