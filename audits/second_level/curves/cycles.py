"""The second level of a window, a flip or a fold: every curve model holds for the network."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from gmpy2 import mpq

from audits.arithmetic.rationals import entries, up
from audits.first_level.curves import Curved, parameter
from audits.first_level.evidence import Evidence
from audits.first_level.subjects import check_ids
from audits.network.map import Network
from audits.outcomes.failures import require, within
from audits.planning import curves as planning
from audits.second_level.curves import prefix, rebuild
from audits.second_level.curves.chains import REACH
from audits.second_level.curves.varying import Varying
from audits.second_level.sequences import attending, compute_prefix
from audits.second_level.workers import Hire
from witnesses.records.intervals import CurveModel, Flip, Fold, Window


class Cycle(NamedTuple):
    """The curve models that share one λ(s)."""

    place: str
    parameter: np.ndarray
    models: list[Curved]

    @property
    def accuracy(self) -> int:
        return max(planning.prefix_accuracy(model.saved.hints, bool(model.probe)) for model in self.models)

    def tasks(self, maps: Varying) -> list[tuple[Varying, np.ndarray, Curved, Curved, str]]:
        pairs = zip(self.models, [*self.models[1:], self.models[0]], strict=True)
        return [(maps, self.parameter, *pair, f"{self.place}phase {t}") for t, pair in enumerate(pairs)]


def confirm(evidence: Evidence, network: Network, hire: Hire) -> None:
    claim = evidence.archive.claim
    assert isinstance(claim, Window | Flip | Fold)
    maps, cycles = Varying.of(network, claim.varied), list(_cycles(claim, network))
    models = [model for cycle in cycles for model in cycle.models]
    for model in models:
        check_ids([model.token.id if model.token else 0], network.vocabulary)
        count = len(model.saved.hints.ellipses)
        require(count == len(network.blocks) + 1, f"there are hints for {count} stages")
    need = max(planning.task_memory(network, model.saved) for model in models)
    workers = hire(need)
    if maps.steered is None or maps.steered + 1 >= attending(network):  # the prefix does not move
        accuracy = max(cycle.accuracy for cycle in cycles)
        with within("the prefix"):
            bits = accuracy + planning.FIXED_GUARD
            caches = compute_prefix(maps.network, bits, accuracy, workers)
            maps = replace(maps, prefix=prefix.rounded(caches, bits))
        workers.run(rebuild.confirm, [task for cycle in cycles for task in cycle.tasks(maps)], "curve models")
        return
    for cycle in cycles:
        half = up(np.abs(cycle.parameter[1:]).sum() + (REACH if isinstance(claim, Fold) else mpq(0)))
        spanning = replace(maps, span=(cycle.parameter[0], half))
        width = planning.prefix_width(cycle.models[0].saved.hints, half)
        with within(f"{cycle.place}the prefix"):
            moved = prefix.with_moving_prefix(
                spanning, cycle.accuracy, width, workers, evidence.budget.memory
            )
        workers = hire(need + planning.held(moved.prefix))
        workers.run(rebuild.confirm, cycle.tasks(moved), "curve models")


def _cycles(claim: Window | Flip | Fold, network: Network) -> Iterator[Cycle]:
    def models(phases: Sequence[CurveModel]) -> list[Curved]:
        return [Curved(saved, network.dimension) for saved in phases]

    if isinstance(claim, Window):
        for index, piece in enumerate(claim.pieces):
            yield Cycle(f"piece {index}: ", parameter(piece.low, piece.high), models(piece.phases))
    else:
        terms = entries(claim.parameter) if isinstance(claim, Fold) else parameter(claim.low, claim.high)
        yield Cycle("", terms, models(claim.phases))
