"""The second level of a window, a flip or a fold: every curve model holds for the network."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from gmpy2 import mpq

from audits.arithmetic.balls import footprint
from audits.arithmetic.rationals import entries, up
from audits.claims.curves import Curved, parameter
from audits.failures import Rejected, Unavailable, require, within
from audits.intervals import plans, prefix, rebuild
from audits.intervals.chains import REACH
from audits.intervals.family import Family
from audits.intervals.slopes import ARCS
from audits.intervals.weights import block_norms
from audits.network.forward import ROWS, Network
from audits.network.prefix import compute_prefix, rounded
from audits.subjects import check_ids
from audits.workers import Workers
from witnesses.records.intervals import CurveModel, Flip, Fold, Window


class Cycle(NamedTuple):
    """The curve models that share one λ(s)."""

    place: str
    parameter: np.ndarray
    models: list[Curved]

    @property
    def accuracy(self) -> int:
        return max(plans.prefix_accuracy(model.saved.hints, bool(model.probe)) for model in self.models)

    def tasks(self, family: Family) -> list[tuple[Family, np.ndarray, Curved, Curved, str]]:
        pairs = zip(self.models, [*self.models[1:], self.models[0]], strict=True)
        return [(family, self.parameter, *pair, f"{self.place}phase {t}") for t, pair in enumerate(pairs)]


def confirm(
    claim: Window | Flip | Fold, network: Network, memory: int, hire: Callable[[int], Workers]
) -> None:
    cycles = list(_cycles(claim, network))
    models = [model for cycle in cycles for model in cycle.models]
    for model in models:
        check_ids([model.token.id if model.token else 0], network.vocabulary)
        count = len(model.saved.hints.ellipses)
        require(count == len(network.blocks) + 1, f"there are hints for {count} stages")
    accuracy = max(cycle.accuracy for cycle in cycles)
    need = max(_memory_needed(network, model) for model in models)
    workers = hire(need)
    norms = workers.run(block_norms, [(block,) for block in network.blocks], "weight norms")
    family = Family.of(network, claim.varied, norms)
    if not prefix.moves(family):
        with within("the prefix"):
            caches = compute_prefix(family.network, accuracy + 32, workers, accuracy)
            family = replace(family, prefix=rounded(caches, accuracy + 32))
        _run([task for cycle in cycles for task in cycle.tasks(family)], workers)
        return
    for cycle in cycles:
        half = up(np.abs(cycle.parameter[1:]).sum() + (REACH if isinstance(claim, Fold) else mpq(0)))
        span, width = (cycle.parameter[0], half), plans.prefix_width(cycle.models[0].saved.hints, half)
        with within(f"{cycle.place}the prefix"):
            moved = prefix.with_moving_prefix(family, span, cycle.accuracy, width, workers, memory)
        workers = hire(need + prefix.bytes_held(moved.prefix))
        _run(cycle.tasks(moved), workers)


def _cycles(claim: Window | Flip | Fold, network: Network) -> Iterator[Cycle]:
    def models(phases: Sequence[CurveModel]) -> list[Curved]:
        return [Curved(saved, network.hidden * network.subject.window) for saved in phases]

    if isinstance(claim, Window):
        for index, piece in enumerate(claim.pieces):
            yield Cycle(f"piece {index}: ", parameter(piece.low, piece.high), models(piece.phases))
    else:
        terms = entries(claim.parameter) if isinstance(claim, Fold) else parameter(claim.low, claim.high)
        yield Cycle("", terms, models(claim.phases))


def _run(tasks: list[tuple[Family, np.ndarray, Curved, Curved, str]], workers: Workers) -> None:
    if workers.run(rebuild.confirm, tasks, "curve models") != [task[-1] for task in tasks]:
        raise Unavailable("a curve model was not confirmed by its own task")


def _memory_needed(network: Network, model: Curved) -> int:
    """An estimate for one task at its second try, or at its first if the hints allow no second."""
    hints, probed = model.saved.hints, bool(model.probe)
    try:
        _, count, bits, _ = plans.plan(hints, probed, model.dimension, thorough=True)
    except Rejected:
        _, count, bits, _ = plans.plan(hints, probed, model.dimension, thorough=False)
    window, widest, cached = network.subject.window, network.widest, network.cached
    positions, nodes, ball = len(network.subject.token_ids) + window, plans.NESTING * count, footprint(bits)
    rows = max(min(rebuild.ROWS // window, nodes), plans.NESTING)
    logits = max(min(rebuild.LOGITS, nodes * network.vocabulary), plans.NESTING * network.vocabulary)
    matrices = 8 * model.dimension**2 * (7 * count + 32) + 128 * max(widest, ROWS) * network.hidden
    values = max(12 * rows * window * widest + rows * positions * cached[0], 3 * logits)
    values += 8 * nodes * model.dimension + positions * sum(cached)
    arcs = 64 * ARCS[-1] * (16 * max(widest, ROWS) + 4 * positions * cached[0] + 8 * model.dimension)
    return matrices + max(ball * values, arcs) + 2 * model.memory()
