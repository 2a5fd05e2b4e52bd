"""Rebuilds the map on each cell by Lemma 7, and shows that the cell's model follows."""

from gmpy2 import mpq

from audits.arithmetic.ellipsoids import Ellipsoid, require_positive
from audits.arithmetic.matrices import FINE, Matrix
from audits.arithmetic.rationals import entries, exact, less, up
from audits.first_level.cells import Cell, Oval
from audits.first_level.evidence import Evidence, matrix
from audits.network.map import Network
from audits.outcomes.failures import Imprecise, Rejected, require, within
from audits.outcomes.handling import retried
from audits.planning import points
from audits.second_level.matrices import BITS, fed_back
from audits.second_level.points.models import evaluate, expand
from audits.second_level.sequences import Caches, compute_prefix
from audits.second_level.verification import Hire


def confirm(evidence: Evidence, network: Network, hire: Hire) -> None:
    """Raise Rejected unless the model of every cell holds."""
    size = network.dimension
    require(evidence.dimension == size, f"the state does not have {size} coordinates")
    workers, accuracy = hire(points.task_memory(network, BITS)), points.accuracy(evidence.archive)

    def attempt(extra: int) -> None:
        with within("the prefix"):
            prefix = compute_prefix(network, accuracy + extra + points.SPARE_BITS, accuracy + extra, workers)
        tasks = [(network, prefix, cell, index, accuracy) for index, cell in enumerate(evidence.cells)]
        workers.run(confirm_cell, tasks, "cells")

    retried(attempt, points.EXTRA_BITS, Imprecise)


def _gram(oval: Oval) -> Matrix:
    axes = matrix(oval.saved.axes, FINE)
    return (axes @ axes.T).plus_identity(oval.floor**2)


def confirm_cell(network: Network, prefix: Caches, cell: Cell, index: int, accuracy: int) -> None:
    saved, kept = cell.saved, 1 - exact(network.subject.memory)
    exit_, slope = (Matrix.of(entries(x) * cell.far).T for x in (saved.exit, saved.slope))
    hull = Ellipsoid.sum([Ellipsoid.of(exit_, FINE), Ellipsoid(_gram(cell.across))])

    def attempt(bits: int) -> None:
        own = expand(network, point, [hull], bits)
        (on,), linear = own.sets, fed_back(network, own.jacobian).at(bits)
        if saved.token is not None:
            less(0, on.readout.lead(saved.token), f"0 < the lead of token {saved.token}")
        thin, bend = linear @ matrix(saved.across.axes, FINE), on.bend.scaled(kept / 2)
        miss = (point.value - entries(saved.value)).norm() + (linear @ exit_ - slope).norm
        unseen = [Matrix.zeros(size, size)] if (size := network.dimension - network.width) else []
        parts = (
            thin @ thin.T + linear @ linear.T * cell.across.floor**2,
            Matrix.diagonal([*unseen, bend.gram]),
            Matrix.identity(network.dimension) * up(miss + kept * on.rounding + bend.spare) ** 2,
        )
        room = _gram(cell.spread)
        for part, share in zip(parts, cell.shares, strict=True):
            room -= part.at(FINE) * mpq(1 / share)
        require_positive(room, "the image of the cell ⊂ its model (Lemma 17)")

    with within(f"cell {index}"):
        point = evaluate(network, prefix, cell.center(), accuracy)
        retried(attempt, points.MATRIX_BITS, Rejected)
