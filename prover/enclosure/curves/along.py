"""A network whose parameters move along curves: on balls at their nodes, and on arcs about them."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache, reduce
from typing import Any

import numpy as np
from flint import arb

from prover.arithmetic import chebyshev, long_curves
from prover.arithmetic.arcs import Arcs, Rim, polynomials
from prover.arithmetic.balls import as_array, as_matrix, bound, midpoints, power
from prover.arithmetic.digits import BITS, Digits
from prover.enclosure.curves.slopes import OnArcs, Sloped, SlopedOperations
from prover.enclosure.long import Long
from prover.enclosure.weights import weight_norms
from prover.model.forward import Forward, KeysValues
from prover.model.network import Mixture, Mlp, Network, records
from prover.model.setting import Setting
from witnesses.records.intervals import Varied

Spans = Mapping[Varied, tuple[float, float]]


def obstacle(network: Network) -> str | None:
    """Why Lemma 22 does not apply to a network, if it does not."""
    if records(network.layers, Mixture):
        return "a router's choice of experts is not analytic"
    if not all(mlp.activation.smooth for mlp in records(network.layers, Mlp)):
        return "a ReLU is not analytic"
    if network.inward or not network.final_norm or not all(block.residual for block in network.blocks):
        return "projected embeddings, norms after a sum and a missing final norm have no rules on curves"
    return None


def moves_prefix(varied: Varied) -> bool:
    return isinstance(varied, int) or varied == "blend"


class Past:
    """Each layer's keys and values as polynomials in some parameters, with their spans stretched to [−1, 1].

    The true ones are within `error` of them in each entry. The terms are exact.
    """

    def __init__(self, layers: list[Digits], error: arb, spans: Spans) -> None:
        self.layers = [terms.reshape(-1, *terms.shape[-4:]) for terms in layers]
        self.counts, self.error = [terms.shape[:-4] for terms in layers], arb(0, error.upper())
        self.lines = {varied: chebyshev.line(*span) for varied, span in spans.items()}
        flat = self.layers
        self._floats = lru_cache(2)(lambda layer: Arcs.rounded(long_curves.rounded(flat[layer])))

    def _basis(self, layer: int, free: Mapping[Varied, Any], each: Callable[[Any, int], Any]) -> Any:
        """A row of a layer's polynomials for each value. `each` gives such rows for one variable."""
        places = ((free[varied] - middle) * (1 / half) for varied, (middle, half) in self.lines.items())
        bases = map(each, places, self.counts[layer])
        return reduce(lambda a, b: (a[:, :, None] * b[:, None]).reshape(a.shape[0], -1), bases)

    def on_digits(
        self, layer: int | None, free: Mapping[Varied, np.ndarray], places: int
    ) -> list[KeysValues]:
        """Right at `layer` alone, with the axes of the parameters' values in front unless it is constant."""
        if not self.layers:
            return []
        both, front = (terms := self.layers[layer or 0])[:1].at(places), tuple[int, ...]()
        if layer is not None and len(terms) > 1:
            basis = self._basis(layer, free, lambda x, count: as_array(chebyshev.basis(np.ravel(x), count)))
            both, front = (
                long_curves.transformed(as_matrix(basis), terms, places),
                next(iter(free.values())).shape,
            )
        both = both.widened(bound(self.error * power(BITS * places)))
        return [tuple(both[:, i].reshape(*front, *terms.shape[2:]) for i in (0, 1))] * len(self.layers)

    def on_arcs(self, layer: int | None, free: Mapping[Varied, Arcs]) -> list[KeysValues]:
        """Likewise, for values of shape (arcs, 1, 1)."""
        if not self.layers:
            return []
        both = terms = self._floats(layer or 0)
        if layer is not None and (count := terms.shape[0]) > 1:
            basis = self._basis(layer, free, lambda x, count: polynomials(x[:, 0], count))
            both = (basis @ terms.reshape(count, -1)).reshape(-1, *terms.shape[1:])
        both = both + self.error
        return [(both[:, 0], both[:, 1])] * len(self.layers)


@dataclass(frozen=True)
class Continued:
    """A block on an ellipse: its output, its body's slopes, and its keys and values with their slopes."""

    output: Arcs
    slope: np.ndarray
    kept: Sloped | None


class Along:
    """The setting with some parameters set free. Each is a curve in a variable of its own."""

    def __init__(self, setting: Setting, parameters: Mapping[Varied, np.ndarray], past: Past) -> None:
        self.network, self.subject, self.norms = setting.network, setting.subject, weight_norms(setting)
        self.varied, self.past, self.axes = list(parameters), past, len(parameters)
        self.curves = [chebyshev.laid(x, axis, self.axes) for axis, x in enumerate(parameters.values())]
        self.middle = np.array([terms[0] for terms in parameters.values()])

    def _layer(self, index: int) -> int | None:
        attention = self.network.blocks[index].attention if index < len(self.network.blocks) else None
        return attention.layer if attention else None

    def at_nodes(self, degrees: chebyshev.Index) -> np.ndarray:
        """A row of the parameters for each node."""
        return np.column_stack([chebyshev.at_nodes(terms, *degrees) for terms in self.curves])

    def on_digits(self, index: int, parameters: np.ndarray, places: int) -> Forward:
        """The pass for stage `index`, on one state, or on one for each row of parameters."""
        values = {varied: parameters[..., axis] for axis, varied in enumerate(self.varied)}
        ops = Long(places, self.past.on_digits(self._layer(index), values, places))
        free = {varied: x[..., None, None] if x.ndim else x.item() for varied, x in values.items()}
        return Forward(ops, self.network, self.subject, free)

    def on_arcs(self, index: int, rim: Rim, wiggle: float) -> Forward:
        """The same on arcs, with the parameters free to move by `wiggle`."""
        values = (rim.around(midpoints(terms)[..., None, None]).widened(wiggle) for terms in self.curves)
        free = dict(zip(self.varied, values, strict=True))
        return Forward(OnArcs(self.past.on_arcs(self._layer(index), free)), self.network, self.subject, free)

    def block(self, forward: Forward, index: int, h: Arcs, seeds: np.ndarray) -> Continued:
        """Slopes are for a change of at most `seeds` at each position."""
        assert isinstance(forward.ops, OnArcs)
        block, slopes = self.network.blocks[index], SlopedOperations(forward.ops, self.norms)
        body, kept = block(slopes, Sloped(h, np.broadcast_to(seeds, h.shape[:2]))), None
        if block.attention and slopes.kept is not None:
            pair = [part[:, None] for part in forward.ops.seen[block.attention.layer]]
            kept = Sloped(Arcs.concatenate(pair, 1), slopes.kept)
        return Continued(forward.leave(index, h, body.value), body.slope, kept)


def first_term(node: np.ndarray) -> np.ndarray:
    """Of a curve whose values have the axes (position, coordinate)."""
    return node.reshape(-1, *node.shape[-2:])[0]


def reach_of(node: np.ndarray) -> float:
    """r of Lemma 22: a power of two that is small against the entries of a polynomial's first term."""
    least = float(np.sqrt((first_term(node) ** 2).mean(axis=-1)).min())
    return 2.0 ** (math.frexp(max(least, 2.0**-40))[1] - 17)
