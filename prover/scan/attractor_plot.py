"""The figure of a `Spectrum`: its attractor, its return map and its gains; see docs/mechanism.md."""

import os
from typing import Any

import numpy as np

from prover.enclosure.cached import identity
from prover.files.figures import caption, figure_file
from prover.files.reading import reading
from prover.model.setting import Setting
from prover.runtime.errors import BadInput
from prover.scan.spectrum import Spectrum, Trajectory
from prover.search.orbits import MAX_PERIOD
from prover.statements.chaos_plot import draw_sets, returns, sets_of, squares
from prover.statements.planes import GREY, Plane, Tokens
from prover.statements.result import Result, show
from witnesses.records.subjects import LanguageModel
from witnesses.statements.chaos import ChaosFacts, Drawn

SMALLEST = 1e-3  # span of an axis, relative to the states' size, so that rounding does not look like a set


def text_period(ids: list[int]) -> int:
    """The period with which the tokens repeat exactly, at least four times, or else 1."""
    return next((p for p in range(1, min(MAX_PERIOD, len(ids) // 4) + 1) if ids[p:] == ids[:-p]), 1)


def _widen(axes: Any, least: float) -> None:
    for (low, high), limit in (axes.get_xlim(), axes.set_xlim), (axes.get_ylim(), axes.set_ylim):
        if high - low < least:
            limit((low + high - least) / 2, (low + high + least) / 2)


def proved_sets(given: Result | str | os.PathLike[str], setting: Setting) -> Drawn:
    """Those of a theorem about chaos, which must be about this map."""
    result = given if isinstance(given, Result) else show(given)
    if not isinstance(result.facts, ChaosFacts):
        raise BadInput("only an archive of `certify chaos` has sets to draw on an attractor")
    own = (archive := result.located()).subject
    if not isinstance(own, LanguageModel) or identity(own) != identity(setting.subject):
        raise BadInput("the archive is about another map; `orbitproof show` prints its model and constants")
    with reading("the archive's sets cannot be drawn", ArithmeticError, IndexError):
        sets = sets_of(archive)
        if not sets.centers.shape[1:] == sets.half_axes.shape[1:] == setting.start.shape:
            raise ValueError("they are not states of this map")
        returns(sets, 1)  # which refuses a covering of a set that is not there
        return sets


def _returns(axes: Any, run: Trajectory, sets: Drawn | None, inks: list[str], dots: dict[str, Any]) -> None:
    """Of the phase whose states are spread most widely."""
    period = text_period(run.token_ids)
    phase = max(range(period), key=lambda phase: run.states[phase::period].var(axis=0).sum())
    plane = Plane.of(states := run.states[phase::period])
    s = plane(states)[:, 0]
    axes.axline((s[0], s[0]), slope=1, color=GREY, lw=0.6)
    axes.scatter(s[:-1], s[1:], c=inks[phase::period][:-1], **dots)
    if sets:  # a set belongs to the phase whose mean is nearest
        means = (run.states[own::period].mean(axis=0) for own in range(period))
        phases = np.argmin([np.linalg.norm(sets.centers - mean, axis=1) for mean in means], axis=0)
        pairs = returns(sets, period)
        squares(axes, plane(sets.centers)[pairs[phases[pairs[:, 0]] == phase], 0])
    which = "" if period == 1 else " of one phase"
    axes.set(title="Return map", xlabel=f"s(n), the {plane.names[0]}{which}", ylabel=f"s(n + {period})")


def _gains(axes: Any, spectrum: Spectrum, inks: list[str], dots: dict[str, Any]) -> None:
    (network, readout), means = spectrum.trajectory.terms.T[:2], spectrum.mechanism
    axes.scatter(network, readout, c=inks, **dots)
    axes.plot(means.network_gain, means.readout_gain, "k+", ms=13, mew=2)
    axes.axline((0, 0), slope=-1, color=GREY, lw=0.6)
    axes.set(
        title="Each step's gains, in nats",
        xlabel=f"network (mean {means.network_gain:.2f})",
        ylabel=f"readout (mean {means.readout_gain:.2f})",
    )


def plot_attractor(
    spectrum: Spectrum, path: str | os.PathLike[str], sets: Result | str | os.PathLike[str] | None = None
) -> None:
    """Draw the measured states by token, their return map and their gains, to a .png, .svg or .pdf file.

    `sets` is a result of `certify_chaos` for the same map, or its archive, whose sets are drawn on top.
    """
    run, split = spectrum.trajectory, spectrum.mechanism.network_gain is not None
    proved = None if sets is None else proved_sets(sets, run.setting)
    tokens, plane = Tokens(run.token_ids, run.setting.decode), Plane.of(run.states)
    inks, dots = tokens.inks(run.token_ids), {"s": min(14, 3 + 3000 / len(run.states)), "linewidths": 0}
    with figure_file(path, caption(run.setting.subject), (8.4 + 3.8 * split, 4.8)) as figure:
        states, following, *gains = figure.subplots(1, 2 + split)
        states.scatter(*plane(run.states).T, c=inks, **dots)
        entries = tokens.legend(shares=True) + ([draw_sets(states, plane, proved)] if proved else [])
        states.set_title("States")
        plane.label(states)
        _returns(following, run, proved, inks, dots)
        for axes in states, following:
            _widen(axes, SMALLEST * np.linalg.norm(run.states, axis=1).max())
        for axes in gains:
            _gains(axes, spectrum, inks, dots)
        exponent = "" if spectrum.exponents[0] is None else f" with the exponent {spectrum.exponents[0]:.2f}"
        figure.suptitle(f"{len(run.states)} steps{exponent}, by the token that each writes (numerical)")
        figure.legend(handles=entries, loc="outside lower center", ncols=5, frameon=False)
