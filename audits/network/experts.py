"""A mixture of experts, and its values."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from audits.arithmetic.balls import Balls
from audits.arithmetic.elementary import softmax
from audits.network.layers import Linear, Mlp
from audits.network.values import Values
from audits.outcomes.failures import Imprecise


class Routing(NamedTuple):
    """One row's softmax average. All but `order` are about the experts that it averages over."""

    order: np.ndarray  # all experts, the chosen ones first
    logits: Balls  # in that order
    weights: Balls
    values: Balls
    rows: list[int]  # its row in the trace of each chosen expert


@dataclass(frozen=True, eq=False)
class Experts:
    """Averages the `chosen` experts with the largest logits and, unless `renormalized`, 0 for each other."""

    router: Linear
    members: Sequence[Mlp]
    chosen: int
    renormalized: bool

    @property
    def inner(self) -> int:
        return self.chosen * self.members[0].inner

    def average(self, values: Values, x: Balls) -> Balls:
        logits, k = values.linear(self.router, x), self.chosen
        orders = np.argsort(-logits.mid, kind="stable")
        takers = {e: (orders[:, :k] == e).any(1).nonzero()[0] for e in np.unique(orders[:, :k])}
        outputs = {e: values.body(self.members[e], x[rows]) for e, rows in takers.items()}
        routings = values.traces[self] = []
        for row, order in enumerate(orders):
            z = logits[row][order]
            if k < len(order) and not z[:k].lower() > z[k:].upper():
                raise Imprecise(f"the router may tie between experts {order[k - 1]} and {order[k]}")
            rows = [int(np.searchsorted(takers[e], row)) for e in order[:k]]
            chosen = [outputs[e][i : i + 1] for e, i in zip(order[:k], rows, strict=True)]
            others = 0 if self.renormalized else len(order) - k
            zeros = Balls.points(np.zeros((others, x.shape[1]), object), x.bits)
            routings.append(Routing(order, z, softmax(z[: k + others]), Balls.join([*chosen, zeros]), rows))
        return Balls.join([routing.weights[None, :k] @ routing.values[:k] for routing in routings])
