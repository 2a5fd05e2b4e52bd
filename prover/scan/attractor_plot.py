"""The figure of a `Spectrum`: its attractor, its return map and its gains; see docs/mechanism.md."""

import os
from typing import Any

import numpy as np

from prover.files.figures import caption, figure_file
from prover.scan.spectrum import Spectrum, Trajectory
from prover.search.orbits import MAX_PERIOD
from prover.statements.planes import GREY, Plane, Tokens

SMALLEST = 1e-3  # span of an axis, relative to the states' size, so that rounding does not look like a set


def text_period(ids: list[int]) -> int:
    """The period with which the tokens repeat exactly, at least four times, or else 1."""
    return next((p for p in range(1, min(MAX_PERIOD, len(ids) // 4) + 1) if ids[p:] == ids[:-p]), 1)


def _widen(axes: Any, least: float) -> None:
    for (low, high), limit in (axes.get_xlim(), axes.set_xlim), (axes.get_ylim(), axes.set_ylim):
        if high - low < least:
            limit((low + high - least) / 2, (low + high + least) / 2)


def _returns(axes: Any, run: Trajectory, inks: list[str], dots: dict[str, Any]) -> None:
    """Of the phase whose states are spread most widely."""
    period = text_period(run.token_ids)
    phase = max(range(period), key=lambda phase: run.states[phase::period].var(axis=0).sum())
    plane = Plane.of(states := run.states[phase::period])
    s = plane(states)[:, 0]
    axes.axline((s[0], s[0]), slope=1, color=GREY, lw=0.6)
    axes.scatter(s[:-1], s[1:], c=inks[phase::period][:-1], **dots)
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


def plot_attractor(spectrum: Spectrum, path: str | os.PathLike[str]) -> None:
    """Draw the measured states by token, their return map and their gains, to a .png, .svg or .pdf file."""
    run, split = spectrum.trajectory, spectrum.mechanism.network_gain is not None
    tokens, plane = Tokens(run.token_ids, run.setting.decode), Plane.of(run.states)
    inks, dots = tokens.inks(run.token_ids), {"s": min(14, 3 + 3000 / len(run.states)), "linewidths": 0}
    with figure_file(path, caption(run.setting.subject), (8.4 + 3.8 * split, 4.8)) as figure:
        states, returns, *gains = figure.subplots(1, 2 + split)
        states.scatter(*plane(run.states).T, c=inks, **dots)
        states.set_title("States")
        plane.label(states)
        _returns(returns, run, inks, dots)
        for axes in states, returns:
            _widen(axes, SMALLEST * np.linalg.norm(run.states, axis=1).max())
        for axes in gains:
            _gains(axes, spectrum, inks, dots)
        exponent = "" if spectrum.exponents[0] is None else f" with the exponent {spectrum.exponents[0]:.2f}"
        figure.suptitle(f"{len(run.states)} steps{exponent}, by the token that each writes (numerical)")
        figure.legend(handles=tokens.legend(shares=True), loc="outside lower center", ncols=6, frameon=False)
