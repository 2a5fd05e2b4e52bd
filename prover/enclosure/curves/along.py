"""A network whose parameter moves along a curve: on balls at its nodes, and on arcs about it."""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from flint import arb

from prover.arithmetic import chebyshev
from prover.arithmetic.arcs import Arcs, around
from prover.arithmetic.balls import balls, midpoints
from prover.enclosure.curves.slopes import OnArcs, Sloped, SlopedOperations
from prover.enclosure.values import Balls
from prover.enclosure.weights import weight_norms
from prover.model.forward import Forward, KeysValues
from prover.model.network import Mixture, Mlp, Network, records
from prover.model.setting import Setting
from witnesses.numbers import Array

ARCS = 48


def obstacle(network: Network) -> str | None:
    """Why Lemma 22 does not apply to a network, if it does not."""
    if records(network.layers, Mixture):
        return "a router's choice of experts is not analytic"
    if not all(mlp.activation.smooth for mlp in records(network.layers, Mlp)):
        return "a ReLU is not analytic"
    if network.inward or not network.final_norm or not all(block.residual for block in network.blocks):
        return "projected embeddings, norms after a sum and a missing final norm have no rules on curves"
    return None


class Past:
    """Each layer's keys and values as polynomials in the parameter, with `span` stretched to [−1, 1].

    The true ones are within `error` of them in each entry.
    """

    def __init__(self, layers: list[Array], error: arb, span: tuple[float, float]) -> None:
        self.count, self.error = len(layers), arb(0, error.upper())
        self.middle, self.half = (arb(span[1]) + span[0]) / 2, (arb(span[1]) - span[0]) / 2
        self._terms = lru_cache(2)(lambda layer: balls(layers[layer]))
        self._first = lru_cache(2)(lambda layer: tuple(self._terms(layer)[0] + self.error))
        self._floats = lru_cache(2)(lambda layer: Arcs.rounded(midpoints(self._terms(layer))))

    def on_balls(self, layer: int | None, parameters: np.ndarray) -> list[KeysValues]:
        """Right at `layer` alone, with the axes of `parameters` in front unless it is constant."""
        if not self.count:
            return []
        if layer is None or len(terms := self._terms(layer)) == 1:
            return [self._first(layer or 0)] * self.count
        places = (parameters.ravel() - self.middle) / self.half
        values = chebyshev.at(terms, places).swapaxes(0, 1) + self.error
        return [tuple(values.reshape(2, *parameters.shape, *terms.shape[2:]))] * self.count

    def on_arcs(self, layer: int | None, parameter: Arcs) -> list[KeysValues]:
        """Likewise, for a parameter of shape (arcs, 1, 1)."""
        if not self.count:
            return []
        both = terms = self._floats(layer or 0)
        if layer is not None and (count := terms.shape[0]) > 1:
            place = (parameter[:, 0] - self.middle) * (1 / self.half)
            basis = [place * 0 + 1, place]
            while len(basis) < count:
                basis.append(basis[-1] * place * 2 - basis[-2])
            both = (Arcs.concatenate(basis, 1) @ terms.reshape(count, -1)).reshape(-1, *terms.shape[1:])
        both = both + self.error
        return [(both[:, 0], both[:, 1])] * self.count


@dataclass(frozen=True)
class Continued:
    """A block on an ellipse: its output, its body's slopes, and its keys and values with their slopes."""

    output: Arcs
    slope: np.ndarray
    kept: Sloped | None


class Along:
    """The setting with λ(s) in place of its temperature, or of the strength of steering vector `varied`."""

    def __init__(self, setting: Setting, varied: int | None, parameter: np.ndarray, past: Past) -> None:
        self.network, self.subject, self.norms = setting.network, setting.subject, weight_norms(setting)
        self.varied, self.parameter, self.past = varied, parameter, past

    def _layer(self, index: int) -> int | None:
        attention = self.network.blocks[index].attention if index < len(self.network.blocks) else None
        return attention.layer if attention else None

    def on_balls(self, index: int, parameters: np.ndarray) -> Forward:
        """The pass for stage `index`, on states with the axes of `parameters` in front."""
        ops = Balls(self.past.on_balls(self._layer(index), parameters))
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
