"""Cells, their models and the links between them (Lemma 17)."""

from collections.abc import Iterable, Sequence

import numpy as np
from flint import arb

from prover.arithmetic.balls import ball, balls, largest, length, require
from prover.arithmetic.ellipsoids import Ellipsoid, is_positive
from prover.arithmetic.matrices import Matrix, matrix_of
from prover.premises.local import Shape
from prover.premises.sites import SiteModel
from witnesses.numbers import Dyadic
from witnesses.records.cells import Cell, Link, Oval


def _ellipsoid(oval: Oval) -> Ellipsoid:
    return Ellipsoid.shaped(oval.axes, float(oval.floor))


def _segment(vector: np.ndarray) -> Ellipsoid:
    return Ellipsoid.of(Matrix.of(vector[:, None]))


def _holds(outer: Oval, parts: Iterable[Ellipsoid], saved: Sequence[Dyadic]) -> bool:
    """Whether the sum of the parts lies in `outer`, by Lemma 3a."""
    room, shares = _ellipsoid(outer).gram, list(map(ball, saved))
    for part, share in zip(parts, shares, strict=True):
        room -= part.gram * (1 / share)
    return all(share > 0 for share in shares) and sum(shares) <= 1 and is_positive(room)


def support(oval: Oval, normal: np.ndarray) -> arb:
    """At least the product of the normal with every point."""
    along = (Matrix.of(normal[None]) @ matrix_of(oval.axes)).size
    return length(np.array([along, length(normal) * ball(oval.floor)]))


def modelled(cell: Cell, shape: Shape, model: SiteModel, scale: float) -> None:
    """The cell lies in `scale` times the shape about its center, and its model follows from the site's."""
    s, exit_, across = arb(scale), balls(cell.exit), _ellipsoid(cell.across)
    far = largest([abs(ball(cell.low)), abs(ball(cell.high))])
    hull, site = Ellipsoid.sum([_segment(exit_ * far), across]), Ellipsoid.shaped(shape.axes, shape.floor)
    require(
        0 < scale <= min(model.room, 1) and is_positive((site * s).gram - hull.gram),
        "a cell exceeds its site",
    )
    leads = cell.token == model.token and model.margin + (1 - s) * model.margin_gain > 0
    require(cell.token is None or leads, "a cell's token is not proved to lead")
    jacobian = Matrix(model.jacobian)
    miss = (jacobian @ Matrix.of(exit_[:, None]) - Matrix.of(balls(cell.slope)[:, None])).size * far
    miss += length(balls(model.value) - balls(cell.value)) + model.value_error
    parts = (
        across.image(jacobian),
        Ellipsoid.of(Matrix(model.bend.mid)) * (s * s / 2),
        Ellipsoid.ball(len(exit_), miss + s * model.rounding + s * s / 2 * model.bend.rad),
    )
    require(_holds(cell.spread, parts, cell.shares), "the image of a cell is not inside its model")


def covers(link: Link, cells: Sequence[Cell]) -> None:
    """Lemma 17."""
    source, target = cells[link.source], cells[link.target]
    reader, slope, gap = balls(target.reader), balls(source.slope), balls(source.value) - balls(target.center)
    offset, stretch, drift = reader @ gap, reader @ slope, support(source.spread, reader)
    low, high = ball(target.low), ball(target.high)
    ends = [offset + stretch * ball(end) for end in (source.low, source.high)][:: 1 if stretch > 0 else -1]
    crosses = ends[0] + drift < low < high < ends[1] - drift
    require(crosses, f"the image of cell {link.source} does not reach past both ends of cell {link.target}")
    along = slope / stretch
    tilt = along - balls(target.exit)
    projector = (Matrix.of(-along[:, None]) @ Matrix.of(reader[None])).plus_identity()
    parts = (
        _segment(gap - along * offset + tilt * ((low + high) / 2)),
        _segment(tilt * ((high - low) / 2)),
        _ellipsoid(source.spread).image(projector),
    )
    inside = _holds(target.across, parts, link.shares)
    require(inside, f"the image of cell {link.source} is wider than cell {link.target}")
