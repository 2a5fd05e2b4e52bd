"""The figure of a theorem, from the numbers of its archive. No weight is read."""

import itertools
import logging
import os
import textwrap
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.polynomial.chebyshev import chebgrid2d, chebval

from prover.files import outputs
from prover.files.figures import BESIDE, caption, figure_file, logarithmic, shortened
from prover.files.reading import reading
from prover.model.setting import tokenizer_of
from prover.runtime.errors import BadInput
from prover.statements.chaos_plot import draw_chaos
from prover.statements.planes import GREY, Decode, Plane, Tokens, arrows, check_size
from prover.statements.result import Claimed, Result, show
from prover.statements.tipping_plot import plot_tipping
from witnesses.archive import Archive
from witnesses.numbers import Array
from witnesses.records.cells import Graph
from witnesses.records.claims import Attracting, Chaos, Fate, Leg, LocalModel, Orbit, Orbits, Token
from witnesses.records.forecasts import Tipping
from witnesses.records.intervals import CurveModel, Region, Window
from witnesses.records.subjects import LanguageModel
from witnesses.statements.display import printable
from witnesses.statements.facts import models_at
from witnesses.statements.fate import transient_tokens
from witnesses.statements.orbits import basin_radii
from witnesses.statements.subject import Hypotheses
from witnesses.statements.tokens import token_ids

LABELLED = 24  # steps, up to which each is named
ARROWS = 400  # at most
SAMPLES = 33  # of a curve in each piece
PANELS = 3  # the most phases of a region that are drawn
ATTRACTED, ALONE, OFFSET = "attracts within", "is alone in its period within", "is off its centers by at most"


def _floats(arrays: Sequence[Array]) -> list[np.ndarray]:
    check_size(arrays)
    return [array.floats() for array in arrays]


def _points(models: Sequence[LocalModel]) -> tuple[Plane, np.ndarray]:
    """The plane of the centers, and where they are in it. A single number stands against the next."""
    centers = np.array(_floats([model.center for model in models]))
    if centers.shape[1] > 1:
        return (plane := Plane.of(centers)), plane(centers)
    plane = Plane(np.zeros(2), np.eye(2), ("state", "next state"))
    return plane, np.hstack([centers, _floats([model.value for model in models])])


def _margins(models: Sequence[LocalModel | CurveModel]) -> list[float]:
    return [float(model.token.margin) if model.token else np.nan for model in models]


def _panels(figure: Any, margins: bool) -> tuple[Any, Any, Any]:
    """A large one, and beside it one for the margins, if there are any, above one for distances."""
    axes = figure.subplot_mosaic("AB;AC" if margins else "AC")
    if margins:
        axes["B"].sharex(axes["C"])
        axes["B"].tick_params(labelbottom=False)
        axes["B"].set_ylabel("lead of the token,\nat least")
    axes["C"].set_ylabel("Euclidean distance")
    return axes["A"], axes.get("B"), axes["C"]


class _Chain(NamedTuple):
    models: Sequence[LocalModel]
    closed: bool  # or else it leads into the next chain


def _annotate(axes: Any, points: np.ndarray, names: Sequence[str], order: Iterable[int]) -> None:
    """Name each point above or below it, unless both places are taken or its name is there already."""
    from matplotlib.patheffects import withStroke

    style = {
        "size": 8,
        "zorder": 5,
        "ha": "center",
        "va": "center",
        "path_effects": [withStroke(linewidth=3, foreground="w")],
    }
    shares, taken = points / (np.ptp(points, axis=0) + 1e-300), list[np.ndarray]()
    for count, index in enumerate(order := list(order)):
        if any(np.abs(shares[index] - shares[other]).max() < 0.01 for other in order[:count]):
            continue
        first = 1 if shares[index, 1] >= shares[:, 1].mean() else -1
        for side in first, -first:
            place = shares[index] + [0, 0.06 * side]
            if not any((np.abs(place - other) < [0.25, 0.055]).all() for other in taken):
                taken.append(place)
                axes.annotate(
                    names[index], points[index], (0, 11 * side), textcoords="offset points", **style
                )
                break


def _states(axes: Any, chains: Sequence[_Chain], tokens: Tokens, names: Sequence[str]) -> None:
    models = [model for chain in chains for model in chain.models]
    inks, first = tokens.inks(token_ids(models)), 0
    if len(models) == 1 and len(center := _floats([models[0].center])[0]) > 2:  # which spans no plane
        axes.vlines(range(len(center)), 0, center, inks, lw=0.8)
        axes.set(xlabel="coordinate", ylabel="the fixed point")
        return
    plane, points = _points(models)
    for own, closed in chains:
        path = points[[*range(first, last := first + len(own)), first if closed else last]]
        if len(models) <= ARROWS:
            arrows(axes, path[:-1], path[1:], color="black" if closed else GREY, ls="-" if closed else ":")
        axes.scatter(*path[:-1].T, c=inks[first:last], s=45 if closed else 16, zorder=3 - closed / 2)
        first = last
    axes.margins(0.18)
    plane.label(axes)
    if len(models) <= LABELLED:
        _annotate(axes, points, names, np.roll(range(len(models)), len(chains[-1].models)))
    elif tokens.counts:
        axes.legend(handles=tokens.legend())


def _steps(figure: Any, chains: Sequence[_Chain], decode: Decode) -> Any:
    """Draw chains of local models one after the other, and return the panel for their distances."""
    models, cycles = [model for chain in chains for model in chain.models], chains[0].closed
    tokens, places = Tokens(ids := token_ids(models), decode), np.arange(len(models))
    numbers = [phase for chain in chains for phase in range(len(chain.models))] if cycles else places
    names = [f"{n} {tokens.name(token)}" for n, token in zip(numbers, ids[:LABELLED], strict=False)]
    states, leads, distances = _panels(figure, bool(tokens.counts))
    _states(states, chains, tokens, names)
    if len(models) <= LABELLED:
        distances.set_xticks(places, names, size=8, **{"rotation": 45, "ha": "right"} if leads else {})
    if leads:
        leads.vlines(places, 0, _margins(models), tokens.inks(ids), lw=min(12, 150 / len(models)))
        leads.set_ylim(0)
    for end in itertools.accumulate(len(chain.models) for chain in chains[:-1]):
        for axes in filter(None, (leads, distances)):
            axes.axvline(end - 0.5, color=GREY, lw=0.6)
    distances.set(xlim=(-0.6, len(models) - 0.4), xlabel="phase" if cycles else "step")
    return distances


def _radii(axes: Any, orbits: Sequence[Orbit], first: int = 0, shift: int = 0) -> None:
    """Each phase's proved distances, from the place `first` on, beginning with the phase `shift`."""
    dots, places = defaultdict(list), itertools.count(first)
    for orbit in orbits:
        basins = basin_radii(orbit.stability) if isinstance(orbit.stability, Attracting) else None
        for phase, place in zip(np.roll(range(len(orbit.models)), -shift), places, strict=False):
            dots[(ATTRACTED, "o") if basins else (ALONE, "s")].append(
                (place, basins[phase] if basins else orbit.radius)
            )
            dots[OFFSET, "x"].append((place, orbit.offset))
    for (label, marker), own in dots.items():
        if own := [(place, float(size)) for place, size in own if float(size) > 0]:
            axes.plot(*np.transpose(own), marker, color="black", ms=5, mfc="white", label=label)


def _finish(axes: Any) -> None:
    logarithmic(axes)
    axes.legend(title="The orbit", title_fontsize=8, alignment="left", **BESIDE)


def _orbits(figure: Any, archive: Archive, decode: Decode) -> None:
    orbits = cast(Orbits, archive.claim).orbits
    distances = _steps(figure, [_Chain(models_at(archive, own.models), True) for own in orbits], decode)
    _radii(distances, orbits)
    _finish(distances)


def _long_way(figure: Any, written: list[Token | None], cycle: list[LocalModel], decode: Decode) -> Any:
    """Draw a cycle and the leads of all steps up to its end, and return the panel for their distances."""
    ids = [token.id if token else None for token in written]
    tokens, first = Tokens(ids, decode), len(written) - len(cycle)
    states, leads, distances = _panels(figure, bool(tokens.counts))
    _states(
        states, [_Chain(cycle, True)], tokens, [f"{n} {tokens.name(ids[n])}" for n in range(first, len(ids))]
    )
    if leads:
        margins = [float(token.margin) if token else np.nan for token in written]
        leads.vlines(range(len(ids)), 0, margins, tokens.inks(ids), lw=min(12, 150 / len(ids)))
        leads.set_ylim(0)
        leads.legend(handles=tokens.legend(), **BESIDE)
    distances.set(xlim=(-0.6, len(ids) - 0.4), xlabel="step")
    return distances


def _fate(figure: Any, archive: Archive, decode: Decode) -> None:
    claim = cast(Fate, archive.claim)
    cycle, written = models_at(archive, claim.orbit.models), transient_tokens(archive, claim)
    cycle, count = cycle[claim.phase :] + cycle[: claim.phase], len(written)
    way: Sequence[Leg | LocalModel] = claim.legs
    if claim.legs:  # which hold only their first states
        times = np.cumsum([0, *(leg.steps for leg in claim.legs[:-1])])
        distances = _long_way(figure, written + [model.token for model in cycle], cycle, decode)
    else:
        times, way = np.arange(count), (models := models_at(archive, claim.models))
        distances = _steps(figure, [_Chain(models, False), _Chain(cycle, True)], decode)
    goals = [cycle[(time - count) % len(cycle)].center for time in times]
    apart = np.linalg.norm(np.subtract(_floats([model.center for model in way]), _floats(goals)), axis=1)
    distances.plot(times, apart, ".-", color=GREY, label="is this far from the run")
    _radii(distances, [claim.orbit], count, claim.phase)
    _finish(distances)


def _window(figure: Any, archive: Archive, decode: Decode) -> None:
    pieces, nodes = cast(Window, archive.claim).pieces, np.linspace(-1, 1, SAMPLES)
    period, tokens = len(pieces[0].phases), Tokens(ids := token_ids(pieces[0].phases), decode)
    terms = _floats([phase.center for piece in pieces for phase in piece.phases])
    plane = Plane.of(np.vstack([chebval([-1, 0, 1], own).T for own in terms]))
    heights = [chebval(nodes, own @ plane.axes[0]) for own in terms]
    heights = np.reshape(heights, (len(pieces), period, -1)).swapaxes(0, 1) - plane.origin @ plane.axes[0]
    ends = [float(pieces[0].low), *(float(piece.high) for piece in pieces)]
    values = np.linspace(ends[:-1], ends[1:], SAMPLES, axis=1).ravel()
    states, leads, distances = _panels(figure, bool(tokens.counts))
    for phase, ink in enumerate(tokens.inks(ids)):
        states.plot(values, heights[phase].ravel(), color=ink)
        if leads:
            leads.stairs(_margins([piece.phases[phase] for piece in pieces]), ends, baseline=None, color=ink)
    for label, name, style in (ATTRACTED, "radius", "-"), (OFFSET, "offset", ":"):
        sizes = [float(getattr(piece, name)) for piece in pieces]
        distances.stairs(sizes, ends, baseline=None, color="black", ls=style, label=label)
    states.vlines(ends, 0, 1, GREY, lw=0.4, transform=states.get_xaxis_transform())
    if leads:
        leads.set_ylim(0)
        leads.legend(handles=tokens.legend(), **BESIDE)
    (name,) = Hypotheses.of(archive).varied
    states.set(xlabel=name, ylabel=plane.names[0])
    distances.set_xlabel(name)
    _finish(distances)


def _region(figure: Any, archive: Archive, decode: Decode) -> None:
    """The box once for each of the first phases, coloured by where its center is, and cut into the pieces."""
    from matplotlib.patches import Rectangle

    pieces, nodes = cast(Region, archive.claim).pieces, np.linspace(-1, 1, SAMPLES)
    period, tokens = len(pieces[0].phases), Tokens(ids := token_ids(pieces[0].phases), decode)
    boxes = [np.array([list(map(float, side)) for side in piece.box]).T for piece in pieces]
    check_size(phase.center for piece in pieces for phase in piece.phases)
    names, panels = Hypotheses.of(archive).varied, figure.subplots(1, min(period, PANELS), squeeze=False)[0]
    for phase, axes in enumerate(panels):
        terms = _floats([piece.phases[phase].center for piece in pieces])
        plane = Plane.of(np.vstack([chebgrid2d([-1, 0, 1], [-1, 0, 1], x).T.reshape(9, -1) for x in terms]))
        heights = [
            chebgrid2d(nodes, nodes, x @ plane.axes[0]).T - plane.origin @ plane.axes[0] for x in terms
        ]
        scale = {"vmin": np.min(heights), "vmax": np.max(heights), "shading": "gouraud", "rasterized": True}
        for (low, high), own in zip(boxes, heights, strict=True):
            mesh = axes.pcolormesh(*np.linspace(low, high, SAMPLES, axis=1), own, **scale)
            axes.add_patch(Rectangle(low, *(high - low), fill=False, color="white", lw=0.6))
        figure.colorbar(mesh, ax=axes, label=plane.names[0], location="bottom")
        axes.set_title(f"phase {phase} {tokens.name(ids[phase])}", size=9)
        axes.set(xlabel=names[0], ylabel="" if phase else names[1])
        axes.locator_params(nbins=4)


_FIGURES: dict[type, Callable[[Any, Archive, Decode], None]] = {
    Orbits: _orbits,
    Fate: _fate,
    Window: _window,
    Region: _region,
    Chaos: draw_chaos,
    Graph: draw_chaos,
}


def _decoder(archive: Archive) -> Decode:
    """An archive has the text of a whole cycle, but only the tokenizer knows that of each token."""
    if isinstance(subject := archive.subject, LanguageModel) and subject.prompt is not None:
        try:
            return tokenizer_of(subject.checkpoint).decode
        except BadInput as error:
            logging.getLogger("orbitproof").warning(
                printable(f"the figure names tokens by their ids: {error}")
            )
    return lambda _: None


def plot_archive(result: Result | str | os.PathLike[str], path: str | os.PathLike[str]) -> None:
    """Draw the theorem of a result or of an archive's file, to a .png, .svg or .pdf file.

    Orbits, fates, windows, regions, chaos and tipping forecasts have a figure. Nothing is checked. Raises
    BadInput, or NotProved for a result without a theorem.
    """
    outputs.Outputs([result]).file(path, outputs.PICTURE)
    result = result if isinstance(result, Result) else show(result)
    archive = result.located()
    if isinstance(archive.claim, Tipping):
        return plot_tipping(cast(Any, result), path)
    if not (draw := _FIGURES.get(type(archive.claim))):
        raise BadInput("only an archive of orbits, a fate, a window, a region, chaos or tipping has a figure")
    words, title = caption(archive.subject, Hypotheses.of(archive).varied), result.facts.title()
    words += "\nThis is what an archive claims. `orbitproof audit` checks it." * isinstance(result, Claimed)
    with (
        reading("the archive cannot be drawn", ArithmeticError, IndexError),
        np.errstate(over="raise"),
        figure_file(path, words, (10, 4.6)) as figure,
    ):
        figure.suptitle(textwrap.fill(shortened(title[0].upper() + title[1:], 220), 120), size=10)
        draw(figure, archive, _decoder(archive))
