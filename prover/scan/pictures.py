"""The pictures of a scan. A cell has the colour of its fixed start."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.colors import TwoSlopeNorm, to_rgb
from matplotlib.patches import Patch

from prover.files.figures import BESIDE
from prover.scan.atlas import Scan
from prover.scan.drawing import (
    COORDINATE,
    UNRESOLVED,
    Album,
    draw_curves,
    draw_multipliers,
)
from prover.scan.palette import Palette

STEMS = "phases", "basins", "multipliers", "bifurcation", "lyapunov", "gains"
_CERTIFIED = {"marker": "*", "s": 110, "label": "certified"}
_COEXISTING = {"marker": "o", "s": 12, "label": "coexisting attractors"}
_MISSING = "#7f7f7f"
SATURATED = 30  # a cell whose exponent is below minus this would flatten all others


def _missing(scan: Scan) -> str:
    return f"not followed, or {UNRESOLVED}" if scan.followed else UNRESOLVED


def _across(scan: Scan, runs: Sequence[int]) -> list[float]:
    return [scan.grid.position(run)[scan.grid.axes[0].name] for run in runs]


def _place(scan: Scan, run: int) -> list[float]:
    return [*scan.grid.position(run).values(), 0][:2]


def _marks(axes: Axes, x: Sequence[float], y: Sequence[float], style: dict[str, Any]) -> list[Artist]:
    return [axes.scatter(x, y, c="white", edgecolors="black", linewidths=0.6, zorder=3, **style)] if x else []


def _plane(axes: Axes, scan: Scan, cells: np.ndarray, **style: Any) -> tuple[Any, list[Artist]]:
    """Draw one entry of `cells` for each cell, and the marks. With one parameter this is a strip."""
    grid, extent = scan.grid, []
    for axis in grid.axes:
        half = (axis.high - axis.low) / (axis.count - 1) / 2
        extent += [axis.low - half, axis.high + half]
    left, right, bottom, top = [*extent, -1, 1][:4]
    table = cells.reshape(grid.axes[0].count, -1, *cells.shape[1:]).swapaxes(0, 1)
    image = axes.imshow(
        table,
        origin="lower",
        extent=(left, right, bottom, top),
        aspect="auto",
        interpolation="nearest",
        **style,
    )
    axes.set(xlabel=grid.axes[0].name, ylabel=grid.axes[-1].name)
    axes.yaxis.set_visible(len(grid.axes) == 2)
    marks = []
    coexisting = [run for run in scan.grid.cells if scan.attractors(run) > 1]
    for runs, mark in (coexisting, _COEXISTING), (list(scan.certified), _CERTIFIED):
        heights = [_place(scan, run)[1] for run in runs]
        marks += _marks(axes, _across(scan, runs), heights, mark)
    return image, marks + draw_curves(axes, [curve.outline() for curve in scan.curves])


def _legend(axes: Axes, palette: Palette, marks: list[Artist]) -> None:
    patches = [Patch(color=colour, label=words) for colour, words in palette.legend]
    axes.legend(handles=[*patches, *marks], **BESIDE)


def _number(axes: Axes, scan: Scan, palette: Palette) -> None:
    """Write each named loop's number on its most central cell, since shades are hard to tell apart."""
    regions = defaultdict(list)
    for run in scan.grid.cells:
        if run in scan.loop_of and palette.group(run) in palette.named:
            regions[palette.group(run)].append(run)
    for runs in regions.values():
        cells = np.transpose(np.unravel_index(runs, scan.grid.shape))
        spread = np.linalg.norm(cells - np.median(cells, axis=0), axis=1)
        run = runs[(spread + 1e9 * np.isin(runs, list(scan.certified))).argmin()]
        x, y = _place(scan, run)
        ink = "white" if sum(to_rgb(palette.colour(run))) < 1.5 else "black"
        axes.text(x, y, str(scan.loop_of[run].number), color=ink, size=7, ha="center", va="center")


def _phases(scan: Scan, palette: Palette, album: Album) -> None:
    name, title = ("basins", "Basins") if palette.basins else ("phases", "Phase map")
    title = "Domain of one attractor" if scan.followed else title
    with album.picture(name, title, 5.6 if scan.grid.axes[1:] else 1.5) as axes:
        _, marks = _plane(axes, scan, np.array([to_rgb(palette.colour(run)) for run in scan.grid.cells]))
        _legend(axes, palette, marks)
        _number(axes, scan, palette)


def _exponent_plane(scan: Scan, album: Album) -> None:
    exponents = np.array([scan.labels[run].exponent for run in scan.grid.cells], float)
    known = exponents[np.isfinite(exponents)]
    norm = TwoSlopeNorm(0, max(-3, known.min(initial=-0.1)), known.max(initial=0.1))
    with album.picture("lyapunov", "Largest Lyapunov exponent") as axes:
        image, marks = _plane(
            axes, scan, exponents, cmap=colormaps["RdBu_r"].with_extremes(bad=_MISSING), norm=norm
        )
        marks += [Patch(color=_MISSING, label=_missing(scan))] * (len(known) < len(exponents))
        if marks:
            axes.legend(handles=marks, loc="upper right", bbox_to_anchor=(1, -0.05), frameon=False)
        bar = axes.figure.colorbar(image, label="nats per step", extend="min")
        bar.ax.set_yscale("linear")


def _along_axis(
    axes: Axes, scan: Scan, palette: Palette, heights: Sequence[Sequence[float]], size: int
) -> None:
    """Dots at each run's heights, over the one parameter."""
    runs = [run for run, own in enumerate(heights) for _ in own]
    colours = [palette.colour(run) for run in runs]
    axes.scatter(_across(scan, runs), [y for own in heights for y in own], s=size, c=colours, linewidths=0)
    proved = [run for run in scan.certified if heights[run]]
    marks = _marks(axes, _across(scan, proved), [heights[run][0] for run in proved], _CERTIFIED)
    if missing := _across(scan, [run for run, own in enumerate(heights) if not own]):
        edge: Any = {"transform": axes.get_xaxis_transform(), "clip_on": False}
        marks += axes.plot(missing, [0] * len(missing), "x", color=_MISSING, label=_missing(scan), **edge)
    _legend(axes, palette, marks)
    axes.set_xlabel(scan.grid.axes[0].name)


def _gains(scan: Scan, palette: Palette, album: Album) -> None:
    """The exponent is the sum of a run's two coordinates, so chaos lies above the line."""
    pairs = np.array([(own.mechanism.network_gain, own.mechanism.readout_gain) for own in scan.labels], float)
    if not len(runs := np.flatnonzero(np.isfinite(pairs[:, 0])).tolist()):
        return
    with album.picture("gains", "The split of the exponent") as axes:
        axes.scatter(pairs[runs, 0], pairs[runs, 1], s=18, c=[*map(palette.colour, runs)], linewidths=0)
        line = axes.axline((0, 0), slope=-1, color="grey", linewidth=0.6, label="exponent 0")
        axes.set(xlabel="network's gain, nats per step", ylabel="readout's gain, nats per step")
        axes.set_ylim(max(axes.get_ylim()[0], -SATURATED), pairs[runs, 1].max(initial=0) + 1)
        below = (
            [Patch(color="none", label=f"{n} runs lie below")] if (n := sum(pairs[:, 1] < -SATURATED)) else []
        )
        _legend(axes, palette, [line, *below])


def draw(scan: Scan, palette: Palette, album: Album) -> None:
    _phases(scan, palette, album)
    if palette.basins:
        return
    periodic = list(scan.loop_of)
    multipliers = [[complex(*pair)] if (pair := scan.labels[run].multiplier) else [] for run in periodic]
    runs = list(zip(_across(scan, periodic), multipliers, strict=True))
    draw_multipliers(album, "multipliers", scan.grid.axes[0].name, runs)
    _gains(scan, palette, album)
    if scan.grid.axes[1:]:
        _exponent_plane(scan, album)
        return
    with album.picture("bifurcation", "Bifurcation diagram") as axes:
        _along_axis(axes, scan, palette, [label.samples for label in scan.labels], 7)
        axes.set_ylabel(COORDINATE)
    with album.picture("lyapunov", "Largest Lyapunov exponent") as axes:
        exponents = [[] if label.exponent is None else [label.exponent] for label in scan.labels]
        _along_axis(axes, scan, palette, exponents, 18)
        axes.axhline(0, color="grey", linewidth=0.6)
        axes.set_ylabel("nats per step")
        if axes.get_ylim()[0] < -SATURATED:
            axes.set_yscale("symlog")
            axes.yaxis.set_major_formatter("{x:g}")
            axes.autoscale()
