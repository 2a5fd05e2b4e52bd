"""A network whose parameter moves along a curve: on balls at its nodes, and on arcs about it."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from flint import arb

from prover.arithmetic import chebyshev, long_curves
from prover.arithmetic.arcs import Arcs, around
from prover.arithmetic.balls import bound, midpoints, power
from prover.arithmetic.digits import BITS, Digits
from prover.enclosure.curves.slopes import OnArcs, Sloped, SlopedOperations
from prover.enclosure.long import Long
from prover.enclosure.weights import weight_norms
from prover.model.forward import Forward, KeysValues
from prover.model.network import Mixture, Mlp, Network, records
from prover.model.setting import Setting
from witnesses.records.intervals import Varied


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
    """Each layer's keys and values as polynomials in the parameter, with `span` stretched to [−1, 1].

    The true ones are within `error` of them in each entry. The terms are exact.
    """

    def __init__(self, layers: list[Digits], error: arb, span: tuple[float, float]) -> None:
        self.layers, self.error = layers, arb(0, error.upper())
        self.middle, self.half = (arb(span[1]) + span[0]) / 2, (arb(span[1]) - span[0]) / 2
        self._floats = lru_cache(2)(lambda layer: Arcs.rounded(long_curves.rounded(layers[layer])))

    def on_digits(self, layer: int | None, parameters: np.ndarray, places: int) -> list[KeysValues]:
        """Right at `layer` alone, with the axes of `parameters` in front unless it is constant."""
        if not self.layers:
            return []
        both, front = (terms := self.layers[layer or 0])[:1].at(places), tuple[int, ...]()
        if layer is not None and len(terms) > 1:
            basis = chebyshev.basis((parameters.ravel() - self.middle) / self.half, len(terms))
            both, front = long_curves.transformed(basis, terms, places), parameters.shape
        both = both.widened(bound(self.error * power(BITS * places)))
        return [tuple(both[:, i].reshape(*front, *terms.shape[2:]) for i in (0, 1))] * len(self.layers)

    def on_arcs(self, layer: int | None, parameter: Arcs) -> list[KeysValues]:
        """Likewise, for a parameter of shape (arcs, 1, 1)."""
        if not self.layers:
            return []
        both = terms = self._floats(layer or 0)
        if layer is not None and (count := terms.shape[0]) > 1:
            place = (parameter[:, 0] - self.middle) * (1 / self.half)
            basis = [place * 0 + 1, place]
            while len(basis) < count:
                basis.append(basis[-1] * place * 2 - basis[-2])
            both = (Arcs.concatenate(basis, 1) @ terms.reshape(count, -1)).reshape(-1, *terms.shape[1:])
        both = both + self.error
        return [(both[:, 0], both[:, 1])] * len(self.layers)


@dataclass(frozen=True)
class Continued:
    """A block on an ellipse: its output, its body's slopes, and its keys and values with their slopes."""

    output: Arcs
    slope: np.ndarray
    kept: Sloped | None


class Along:
    """The setting with λ(s) in place of the parameter `varied`."""

    def __init__(self, setting: Setting, varied: Varied, parameter: np.ndarray, past: Past) -> None:
        self.network, self.subject, self.norms = setting.network, setting.subject, weight_norms(setting)
        self.varied, self.parameter, self.past = varied, parameter, past

    def _layer(self, index: int) -> int | None:
        attention = self.network.blocks[index].attention if index < len(self.network.blocks) else None
        return attention.layer if attention else None

    def on_digits(self, index: int, parameters: np.ndarray, places: int) -> Forward:
        """The pass for stage `index`, on states with the axes of `parameters` in front."""
        ops = Long(places, self.past.on_digits(self._layer(index), parameters, places))
        free = parameters[..., None, None] if parameters.ndim else parameters.item()
        return Forward(ops, self.network, self.subject, {self.varied: free})

    def on_arcs(self, index: int, ellipse: float, arcs: int, wiggle: float) -> Forward:
        """The same on arcs, with the parameter free to move by `wiggle`."""
        parameter = around(midpoints(self.parameter)[:, None, None], ellipse, arcs).widened(wiggle)
        ops = OnArcs(self.past.on_arcs(self._layer(index), parameter))
        return Forward(ops, self.network, self.subject, {self.varied: parameter})

    def block(self, forward: Forward, index: int, h: Arcs, seeds: np.ndarray) -> Continued:
        """Slopes are for a change of at most `seeds` at each position."""
        assert isinstance(forward.ops, OnArcs)
        block, slopes = self.network.blocks[index], SlopedOperations(forward.ops, self.norms)
        body, kept = block(slopes, Sloped(h, np.broadcast_to(seeds, h.shape[:2]))), None
        if block.attention and slopes.kept is not None:
            pair = [part[:, None] for part in forward.ops.seen[block.attention.layer]]
            kept = Sloped(Arcs.concatenate(pair, 1), slopes.kept)
        return Continued(forward.leave(index, h, body.value), body.slope, kept)


def reach_of(node: np.ndarray) -> float:
    """r of Lemma 22: a power of two that is small against the entries of a polynomial's first term."""
    least = float(np.sqrt((node[0] * node[0]).mean(axis=-1)).min())
    return 2.0 ** (math.frexp(max(least, 2.0**-40))[1] - 17)
