"""A scan's table, and the page that shows the same rows."""

import importlib.resources
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any

import jinja2

from prover.scan.atlas import Scan
from prover.scan.drawing import INKS
from prover.scan.palette import Palette
from prover.scan.proofs import centers_name, command
from prover.scan.wording import NUMERICAL, resolution


def rows(scan: Scan) -> Iterator[dict[str, Any]]:
    """One for each run. The text is in quotes, so that no spreadsheet takes it for a formula."""
    for run, label in enumerate(scan.labels):
        real, imaginary = label.multiplier or (None, None)
        yield {
            "run": run,
            **scan.grid.position(run),
            "start": run % len(scan.grid.starts),
            "numerical_label": label.kind,
            "period": label.period,
            "loop": scan.loop_of[run].number if label.period else None,
            "text": scan.text(run),
            "token_ids": list(label.token_ids),
            "multiplier": label.modulus,
            "multiplier_real": real,
            "multiplier_imag": imaginary,
            "exponent": label.exponent,
            "resolution": resolution(label.unresolved),
            "steps": label.steps,
            "attractors": scan.attractors(run),
            "certified": run in scan.certified,
            "centers": centers_name(run) if label.period else None,
            "command": command(scan, run),
            **label.mechanism.json(),
        }


def page(scan: Scan, palette: Palette) -> bytes:
    source = importlib.resources.files("prover.scan").joinpath("page.html").read_text("utf-8")
    keys = "numerical_label", "period", "text", "multiplier", "exponent", "resolution"
    more = "certified", "attractors", "command", "network_gain", "readout_gain", "token_entropy"
    runs = [[palette.colour(row["run"]), *(row[key] for key in keys + more)] for row in rows(scan)]
    axes = [{"name": axis.name, "values": axis.values} for axis in scan.grid.axes]
    curves = [curve.outline() for curve in scan.curves]
    model = scan.grid.setting.subject.checkpoint
    text = jinja2.Template(source, autoescape=True).render(
        model=PurePath(model.name).name if model.place == "folder" else model.name,
        numerical=NUMERICAL,
        legend=palette.legend,
        data={"axes": axes, "starts": len(scan.grid.starts), "runs": runs, "curves": curves, "inks": INKS},
    )
    return text.encode(errors="replace")
