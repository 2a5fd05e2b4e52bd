"""A network with one free parameter, at the nodes and on the arcs of a curve λ(s)."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from gmpy2 import mpq
from msgspec import structs

from audits.arithmetic import analytic
from audits.arithmetic.arcs import Arcs
from audits.arithmetic.balls import Balls
from audits.arithmetic.chebyshev import at_nodes, combined, difference, polynomials
from audits.arithmetic.logarithms import log, powers_of_ten
from audits.arithmetic.rationals import entries, exact
from audits.network.map import Network
from audits.network.values import Cache, Paths, Values, consecutive
from audits.outcomes.failures import require
from audits.second_level.matrices import BITS
from witnesses.numbers import Dyadic
from witnesses.records.intervals import Varied


class Moving(Cache):
    """One block's keys and values as curves over a span of λ. The first term's radii hold the error."""


@dataclass(frozen=True)
class Varying:
    """The maps F_λ. The network lacks the memory, and any steering whose strength varies."""

    network: Network
    varied: Varied
    memory: mpq
    steered: int | None  # the block after which λ enters the residual: −1 for a blend, in the prefix alone
    prefix: Sequence[Cache | None] = ()
    span: tuple[mpq, mpq] = (mpq(0), mpq(1))  # the middle and half the length of a moving prefix's interval

    @staticmethod
    def of(network: Network, varied: Varied) -> "Varying":
        blocks, subject, steered = list(network.blocks), network.subject, -1 if varied == "blend" else None
        plain = not network.project_in and not any(block.closing for block in blocks)
        require(plain, "a network with projected embeddings or with norms after its sums has no curve models")
        if isinstance(varied, int):
            layer = subject.steering[varied].layer
            steered = max(k for k, block in enumerate(blocks) if block.layer == layer)
            fixed = [s for index, s in enumerate(subject.steering) if s.layer == layer and index != varied]
            blocks[steered] = replace(blocks[steered], steering=fixed)
        network = replace(network, blocks=blocks, subject=structs.replace(subject, memory=Dyadic.of(0)))
        return Varying(network, varied, exact(subject.memory), steered)

    def memories(self, parameter: np.ndarray) -> np.ndarray:
        """The curve β(s)."""
        return parameter if self.varied == "memory" else np.array([self.memory])

    def at(self, blocks: Sequence[int]) -> "Varying":
        """With only the part of the prefix that these blocks need."""
        return replace(self, prefix=[past if k in blocks else None for k, past in enumerate(self.prefix)])

    def vector(self, bits: int) -> Balls:
        assert isinstance(self.varied, int)
        return Balls.of(entries(self.network.subject.steering[self.varied].vector), bits)

    def blended(self, weight: int, bits: int) -> Balls:
        """The first residual of the prefix, at this weight of its blend."""
        subject = self.network.subject
        assert subject.blend
        subject = structs.replace(subject, blend=structs.replace(subject.blend, weight=Dyadic.of(weight)))
        network, tokens = replace(self.network, subject=subject), subject.token_ids
        return network.entered(network.embeddings(tokens, bits), consecutive(0, len(tokens)))

    def stretched(self, parameter: np.ndarray, bits: int) -> Balls:
        """The curve λ(s), in the units in which the span is [−1, 1]."""
        middle, half = self.span
        return Balls.of(difference(parameter, np.array([middle])) / half, bits)

    @property
    def terms(self) -> int:
        return max((past.keys.shape[0] for past in self.prefix if isinstance(past, Moving)), default=1)


def side_by_side(count: int, length: int, before: int = 0, apart: bool = False) -> Paths:
    """Paths for `count` sequences of `length` rows, after `before` cached places, shared or `apart`."""
    paths = []
    for i in range(count):
        past = range(i * before, (i + 1) * before) if apart else range(before)
        start = (before * count if apart else before) + i * length
        paths += [[*past, *range(start, start + j + 1)] for j in range(length)]
    return paths


class Nodes:
    """The maps at λ(s) + shift, for each of `count` nodes s."""

    def __init__(self, maps: Varying, parameter: np.ndarray, shift: mpq, count: int, bits: int) -> None:
        self.maps, self.bits = maps, bits
        self.parameter = difference(parameter, np.array([-shift]))
        self.values = at_nodes(Balls.of(self.parameter, bits), count)

    @cached_property
    def polynomials(self) -> Balls:
        stretched = at_nodes(self.maps.stretched(self.parameter, self.bits + 32), self.values.shape[0])
        return Balls.join(polynomials(stretched[:, None], self.maps.terms), 1)

    def values_pass(self, block: int, nodes: slice) -> Values:
        """For the positions of the state at one node after another."""
        past, count, subject = self.maps.prefix[block], self.values[nodes].shape[0], self.maps.network.subject
        if isinstance(past, Moving):
            curves = (combined(self.polynomials[nodes, : x.shape[0]], x.at(self.bits)) for x in past)
            cache: Cache | None = Cache(*(x.reshape(-1, *x.shape[2:]) for x in curves))
        else:
            cache = past and past.at(self.bits)
        paths = side_by_side(count, subject.window, len(subject.token_ids), isinstance(past, Moving))
        return Values(paths, cache)

    def steer(self, block: int, out: Balls) -> Balls:
        """Complete a block's output at all nodes, of shape (nodes, positions, coordinates)."""
        if block != self.maps.steered:
            return out
        return out + self.values.reshape(-1, 1, 1) * self.maps.vector(self.bits)

    def coldness(self, nodes: slice) -> Balls:
        """1 / T at each node."""
        if self.maps.varied is None:
            return powers_of_ten(-self.values[nodes])
        if self.maps.varied == "temperature":
            return self.values[nodes].reciprocal()
        return self.maps.network.coldness(self.bits) + self.values[nodes].center * 0


@dataclass
class Rim:
    """The maps at λ(s) + t, for s on the arcs of an ellipse and complex |t| ≤ reach."""

    maps: Varying
    parameter: np.ndarray
    reach: mpq
    ellipse: mpq
    arcs: int

    def along(self, curve: Balls) -> Arcs:
        return analytic.evaluated(curve, analytic.basis(self.ellipse, self.arcs, curve.shape[0]))

    @cached_property
    def values(self) -> Arcs:
        return self.along(Balls.of(self.parameter[:, None], self._bits)) + analytic.disc(self.reach)

    @cached_property
    def polynomials(self) -> Arcs:
        stretched = self.along(self.maps.stretched(self.parameter, self._bits)[:, None])
        widened = stretched + analytic.disc(self.reach / self.maps.span[1])
        return Arcs.join(polynomials(widened, self.maps.terms), 1)

    def past(self, block: int) -> list[Arcs]:
        past = self.maps.prefix[block]
        if isinstance(past, Moving):
            return [analytic.evaluated(curve, self.polynomials) for curve in past]
        return [Arcs.of(part)[None] for part in past or ()]

    def steer(self, block: int, out: Arcs) -> Arcs:
        return out + self.values * self.maps.vector(BITS) if block == self.maps.steered else out

    def coldness(self) -> Arcs:
        if self.maps.varied is None:
            return analytic.exp(self.values * -log(mpq(10), BITS))
        if self.maps.varied == "temperature":
            return analytic.normalizer(self.values)
        return Arcs.of(self.maps.network.coldness(4 * BITS))

    @property
    def _bits(self) -> int:
        return BITS + len(self.parameter) * int(self.ellipse).bit_length()
