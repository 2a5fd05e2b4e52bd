"""`scan`, `follow`, `trace` and `lyapunov`: the commands whose results are numerical."""

import functools
from pathlib import Path
from typing import Any

import click

import prover
from prover.cli.options import (
    FILE,
    FOLDER,
    OUTPUT,
    Command,
    finish,
    guard,
    json_option,
    problem_options,
    scheduler_option,
    start_option,
    together,
)
from prover.runtime.errors import BadInput, NotProved
from witnesses.statements.display import printable

device_option = click.option("--device", help="Compute with torch on this device, such as cuda.")
orbit_options = together(
    click.option("--period", type=int, help="The period of the orbit to begin with."),
    click.option("--centers", type=FILE, help="Rough states of that orbit, one row a phase."),
)
figures_option = click.option(
    "--figures",
    type=click.Choice(["png", "svg", "pdf"]),
    default="png",
    show_default=True,
    help="The format of the folder's pictures.",
)
folder_option = together(
    click.option(
        "-o", "--output", "folder", type=FOLDER, help="A folder for the table, the centers and the pictures."
    ),
    figures_option,
)
trajectory_options = together(
    click.option("--transient", default=300, show_default=True, help="Steps before the measured ones."),
    click.option("--measured", default=300, show_default=True, help="Steps that are measured."),
    device_option,
)
PRECISION = click.Choice(["float64", "float32"])


def computed(compute: Command, as_json: bool, **options: Any) -> Any:
    """What `compute` returns. If it finds nothing, the command ends with the exit status 1."""
    try:
        return compute(progress=True, **options)
    except NotProved as failure:
        facts = {"numerical": True, "reason": str(failure)}
        finish(facts if as_json else f"no result: {printable(str(failure))}", succeeded=False)


def plotted(compute: Command, draw: Command, plot: Path | None, as_json: bool, **options: Any) -> None:
    """Print what `compute` returns, and `draw` it to the file `plot`, if there is one."""
    from prover.files import outputs

    if plot:
        guard(*options["problem"].files()).file(plot, outputs.PICTURE)
    result = computed(compute, as_json, **options)
    try:
        finish(result.json() if as_json else result.words())
    finally:  # a picture that cannot be written does not cost the report
        if plot:
            draw(result, plot)


def _report(compute: Command, as_json: bool, **options: Any) -> None:
    """Print what `compute` returns. If a proof fails, the exit status is 1."""
    result = computed(compute, as_json, **options)
    files = f"\nFiles: {printable(str(folder))}" if (folder := options.get("folder")) else ""
    finish(result.json() if as_json else result.words() + files, not getattr(result, "failures", None))


@click.command()
@problem_options
@click.option(
    "--vary",
    type=(str, float, float, int),
    multiple=True,
    required=True,
    metavar="NAME LOW HIGH COUNT",
    help="An axis, once or twice: temperature, log10_temperature, alpha, alpha2, ..., memory, blend, "
    "start1 or start2.",
)
@click.option(
    "-o", "--output", "folder", type=FOLDER, required=True, help="The folder to write, or to resume."
)
@figures_option
@click.option("--certify", is_flag=True, help="Prove one cell of every distinct loop.")
@click.option("--starts", default=1, help="Starts in each cell: the fixed one, then random tokens.")
@click.option("--more-starts", type=FILE, help="Further starts for each cell, one a row.")
@click.option("--towards", multiple=True, metavar="TOKEN|FILE", help="Where start1, then start2, is 1.")
@click.option("--follow", is_flag=True, help="Follow one attractor from the problem's values, cell by cell.")
@orbit_options
@click.option(
    "--curves",
    type=int,
    help="Trace this many curves of folds and flips at most.  [default: 6 with --follow]",
)
@trajectory_options
@click.option("--precision", type=PRECISION, default="float64", show_default=True)
@click.option("--batch", default=128, show_default=True, help="States in one forward pass.")
@json_option
@scheduler_option
def scan(vary: list[tuple[str, float, float, int]], **options: Any) -> None:
    """Label a grid of parameters numerically: a table, pictures, and centers to certify."""
    _report(prover.scan_parameters, axes=[prover.Axis(*axis) for axis in vary], **options)


@click.command()
@problem_options
@click.option("--vary", required=True, metavar="NAME", help="The parameter, named as for `scan`.")
@click.option("--to", type=float, required=True, help="The value to go to, from the problem's.")
@orbit_options
@click.option("--doublings", default=0, help="Turn onto the doubled orbit at this many flips.")
@click.option("--first-event", is_flag=True, help="Stop at the first flip or fold.")
@click.option("--strides", default=8, show_default=True, help="The fewest steps across the interval.")
@click.option(
    "--passage",
    type=float,
    multiple=True,
    metavar="DISTANCE",
    help="Count the laps of a passage this far past each fold, in place of the four default ones.",
)
@device_option
@folder_option
@json_option
def follow(passage: tuple[float, ...], **options: Any) -> None:
    """Follow an orbit numerically in a parameter, and locate its flips and folds."""
    _report(prover.follow_orbit, passages=passage or None, **options)


@click.command()
@problem_options
@click.option("--event", type=click.Choice(["flip", "fold"]), required=True)
@click.option(
    "--vary",
    type=(str, float, float),
    multiple=True,
    required=True,
    metavar="NAME LOW HIGH",
    help="A side of the box, twice, named as for `scan`. The event is sought along the first.",
)
@orbit_options
@click.option("--strides", default=16, show_default=True, help="The fewest steps across the box.")
@device_option
@folder_option
@json_option
def trace(**options: Any) -> None:
    """Follow a flip or a fold numerically in two parameters, and locate its cusps."""
    _report(prover.trace_curve, **options)


@click.command()
@problem_options
@click.option("--count", default=4, show_default=True, help="How many exponents.")
@start_option
@trajectory_options
@click.option("--precision", type=PRECISION, help="[default: float64, but float32 while the run wanders]")
@click.option("--plot", type=OUTPUT, help="Draw the attractor and its return map: .png, .svg or .pdf.")
@click.option("--sets", type=FILE, metavar="ARCHIVE", help="Draw the sets of `certify chaos` on top of it.")
@json_option
def lyapunov(plot: Path | None, sets: Path | None, **options: Any) -> None:
    """Estimate the leading Lyapunov exponents, and the network's and the readout's share of the first."""
    from prover.model.setting import resolve
    from prover.scan.attractor_plot import proved_sets

    if sets and not plot:
        raise BadInput("--sets are drawn on the attractor, so they need --plot")
    if sets:
        proved_sets(sets, resolve(options["problem"]))  # refuses now what would fail after the run
    plotted(prover.lyapunov_spectrum, functools.partial(prover.plot_attractor, sets=sets), plot, **options)
