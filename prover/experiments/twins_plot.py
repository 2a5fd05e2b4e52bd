"""The picture of two runs' distance."""

import os
from typing import Any

import numpy as np

from prover.experiments.twins import APART, Twins
from prover.files.figures import figure_file, logarithmic

MEASURED, FORECAST, GREY = "#0072B2", "#D55E00", "#777777"


def plot_twins(twins: Twins, path: str | os.PathLike[str]) -> None:
    """Draw the distance at each step against its forecast, to a .png, .svg or .pdf file."""
    with figure_file(path, twins.caption, (7, 4.4)) as figure:
        _draw(figure, twins)


def _draw(figure: Any, twins: Twins) -> None:
    distances, d = np.array(twins.distances), twins.initial_distance
    steps, equal = np.arange(len(distances)), distances == 0
    floor = min([*distances[~equal], d or 1e-16, APART]) / 10
    ceiling = 10 * max(1, distances.max())
    axes = figure.subplots()
    axes.set(ylim=(floor / 3, ceiling), xlim=(-1, len(steps)))
    logarithmic(axes)
    axes.axhline(APART, color=GREY, linewidth=0.8)
    axes.plot(steps, np.where(equal, np.nan, distances), ".-", color=MEASURED, ms=3, lw=1, label="measured")
    if equal.any():
        axes.plot(
            steps[equal], floor + 0 * steps[equal], "v", color=MEASURED, ms=3, label="equal in every bit"
        )
    if d and len(forecast := np.array(twins.forecast_distances)) > 1:
        law = "d times a tangent's gain" if twins.exponent is None else f"d·exp({twins.exponent:.3f}·step)"
        axes.plot(np.where(forecast > 0, forecast, np.nan), "--", color=FORECAST, label=f"{law}, d = {d:.2g}")
    if (step := twins.forecast_step) is not None and step < len(steps):
        axes.plot(step, APART, "D", color=FORECAST, label=f"forecast to pass {APART}: step {step:.0f}")
    if (step := twins.separation_step) is not None:
        axes.plot(step, distances[step], "o", color=MEASURED, label=f"passes {APART}: step {step}")
    if (step := twins.first_difference) is not None:
        axes.axvline(step, color="black", linestyle=":", label=f"first different token: step {step}")
    loop = "Soft Thinking" if twins.growing else "F"
    figure.suptitle(f"Two runs of {loop} (numerical)")
    axes.set_title("First: {}.  Second: {}.".format(*(run.program for run in twins.runs)), fontsize=9)
    axes.set(xlabel="step", ylabel="relative distance of the states")
    figure.legend(loc="outside lower center", ncols=2, fontsize=9, frameon=False)
