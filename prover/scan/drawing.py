"""What all pictures share."""

import io
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:  # matplotlib is slow to import, and a branch without a folder has no picture
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes

_STYLE: Any = {
    "text.parse_math": False,
    "text.usetex": False,
    "font.family": "DejaVu Sans",
    "legend.fontsize": 8,
}
BESIDE: Any = {"loc": "upper left", "bbox_to_anchor": (1.01, 1.01), "frameon": False}  # of a legend
Write = Callable[[str, bytes], None]  # takes the name of a file and its content
UNRESOLVED = "not resolved"
INKS = {"fold": "#000000", "flip": "#c00060"}
COORDINATE = "state along the fixed start"


@contextmanager
def picture(write: Write, name: str, title: str, height: float = 5.6) -> Iterator["Axes"]:
    """Axes that are saved as a PNG. Text is never read as mathematics."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    with rc_context(_STYLE):
        axes = (figure := Figure(figsize=(6.6, height))).subplots()
        axes.set_title(f"{title} (numerical)")
        yield axes
        figure.savefig(buffer := io.BytesIO(), format="png", dpi=130, bbox_inches="tight")
    write(name, buffer.getvalue())


def drawable(text: str) -> str:
    """The text with the characters that the font lacks escaped."""
    from matplotlib import font_manager

    font = font_manager.get_font(font_manager.findfont("DejaVu Sans"))
    return "".join(c if font.get_char_index(ord(c)) else ascii(c)[1:-1] for c in text)


def draw_multipliers(
    write: Write, name: str, parameter: str, runs: Sequence[tuple[float, Sequence[complex]]]
) -> None:
    """The multipliers at each value of a parameter, and their conjugates. Values without any are counted."""
    from matplotlib.patches import Circle

    multipliers = [multiplier for _, own in runs for multiplier in own]
    values, missing = [value for value, own in runs for _ in own], sum(not own for _, own in runs)
    with picture(write, name, "Multipliers" + f", without {missing} {UNRESOLVED}" * bool(missing)) as axes:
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
