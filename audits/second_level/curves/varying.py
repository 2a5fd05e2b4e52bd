"""A network with one or two free parameters, at the nodes and on the arcs of their curves λ_i(s_i)."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce

import numpy as np
from gmpy2 import mpq
from msgspec import structs

from audits.arithmetic import analytic
from audits.arithmetic.arcs import Arcs
from audits.arithmetic.balls import Balls
from audits.arithmetic.chebyshev import Counts, Number, at_nodes, combined, difference, laid, polynomials
from audits.arithmetic.logarithms import log, powers_of_ten
from audits.arithmetic.rationals import entries, exact
from audits.network.map import Network
from audits.network.values import Cache, Paths, Values, consecutive
from audits.outcomes.failures import require
from audits.second_level.matrices import BITS
from witnesses.numbers import Dyadic
from witnesses.records.intervals import Varied

Parameters = Mapping[Varied, np.ndarray]  # each as a curve in its own variable, in the order of the axes


class Moving(Cache):
    """One block's keys and values as curves, with an axis for each span. The first radii hold the error."""


@dataclass(frozen=True)
class Varying:
    """The maps F_λ. The network lacks the memory, and any steering whose strength varies."""

    network: Network
    memory: mpq
    steered: dict[
        Varied, int
    ]  # the block after which each enters the residual: −1 for a blend, in the prefix
    prefix: Sequence[Cache | None] = ()
    # For each parameter that moves the prefix, the middle and half the length of its interval.
    spans: dict[Varied, tuple[mpq, mpq]] = field(default_factory=dict)

    @staticmethod
    def of(network: Network, *varied: Varied) -> "Varying":
        blocks, subject = list(network.blocks), network.subject
        plain = not network.project_in and not any(block.closing for block in blocks)
        require(plain, "a network with projected embeddings or with norms after its sums has no curve models")
        steered: dict[Varied, int] = {"blend": -1} if "blend" in varied else {}
        for own in (name for name in varied if isinstance(name, int)):
            layer = subject.steering[own].layer
            steered[own] = last = max(k for k, block in enumerate(blocks) if block.layer == layer)
            fixed = [
                s for index, s in enumerate(subject.steering) if s.layer == layer and index not in varied
            ]
            blocks[last] = replace(blocks[last], steering=fixed)
        network = replace(network, blocks=blocks, subject=structs.replace(subject, memory=Dyadic.of(0)))
        return Varying(network, exact(subject.memory), steered)

    def memories(self, parameters: Parameters) -> np.ndarray:
        """The curve β(s)."""
        return curves_of(parameters).get("memory", np.full((1,) * len(parameters), self.memory))

    def at(self, blocks: Sequence[int]) -> "Varying":
        """With only the part of the prefix that these blocks need."""
        return replace(self, prefix=[past if k in blocks else None for k, past in enumerate(self.prefix)])

    def vectors(self, block: int, bits: int) -> dict[Varied, Balls]:
        """Of the strengths that enter after a block."""
        steering = enumerate(self.network.subject.steering)
        return {i: Balls.of(entries(x.vector), bits) for i, x in steering if self.steered.get(i) == block}

    def blended(self, weight: int, bits: int) -> Balls:
        """The first residual of the prefix, at this weight of its blend."""
        subject = self.network.subject
        assert subject.blend
        subject = structs.replace(subject, blend=structs.replace(subject.blend, weight=Dyadic.of(weight)))
        network, tokens = replace(self.network, subject=subject), subject.token_ids
        return network.entered(network.embeddings(tokens, bits), consecutive(0, len(tokens)))

    def stretched(self, parameters: Parameters, bits: int) -> list[Balls]:
        """The curves of the parameters that have spans, in the units in which those are [−1, 1]."""
        axes, curves = len(parameters), curves_of(parameters)
        moved = (
            (difference(curves[x], np.full((1,) * axes, middle), axes), half)
            for x, (middle, half) in self.spans.items()
        )
        return [Balls.of(curve / half, bits) for curve, half in moved]

    def terms(self) -> list[int]:
        """The most of any keys or values of the prefix, for each span."""
        shapes = [curve.shape for past in self.prefix if isinstance(past, Moving) for curve in past]
        return [max((shape[axis] for shape in shapes), default=1) for axis in range(len(self.spans))]


def curves_of(parameters: Parameters) -> dict[Varied, np.ndarray]:
    """Each as a curve in all the variables."""
    return {name: laid(curve, axis, len(parameters)) for axis, (name, curve) in enumerate(parameters.items())}


def _products(tables: Iterable[Number], curve: Balls) -> tuple[Number, Balls]:
    """From the T_j of each variable in columns, a column for each term of a moving curve; and those terms."""
    own = (table[:, :count] for table, count in zip(tables, curve.shape[:-3], strict=True))
    columns = reduce(lambda a, b: (a[:, :, None] * b[:, None]).reshape(a.shape[0], -1), own)
    return columns, curve.reshape(-1, *curve.shape[-3:])


def side_by_side(count: int, length: int, before: int = 0, apart: bool = False) -> Paths:
    """Paths for `count` sequences of `length` rows, after `before` cached places, shared or `apart`."""
    paths = []
    for i in range(count):
        past = range(i * before, (i + 1) * before) if apart else range(before)
        start = (before * count if apart else before) + i * length
        paths += [[*past, *range(start, start + j + 1)] for j in range(length)]
    return paths


class Nodes:
    """The maps at λ(s) + shift, for the nodes s of these counts."""

    def __init__(self, maps: Varying, parameters: Parameters, shift: mpq, counts: Counts, bits: int) -> None:
        self.maps, self.counts, self.bits = maps, counts, bits
        self.parameters = {name: difference(curve, np.array([-shift])) for name, curve in parameters.items()}
        curves = curves_of(self.parameters).items()
        self.values = {name: at_nodes(Balls.of(curve, bits), *counts) for name, curve in curves}

    @cached_property
    def polynomials(self) -> list[Balls]:
        places = (at_nodes(x, *self.counts) for x in self.maps.stretched(self.parameters, self.bits + 32))
        return [
            Balls.join(polynomials(x[:, None], n), 1) for x, n in zip(places, self.maps.terms(), strict=True)
        ]

    def values_pass(self, block: int, nodes: np.ndarray) -> Values:
        """For the positions of the state at one of these nodes after another."""
        past, count, subject = self.maps.prefix[block], len(nodes), self.maps.network.subject
        if isinstance(past, Moving):
            tables = [table[nodes] for table in self.polynomials]
            curves = (combined(*_products(tables, x.at(self.bits))) for x in past)
            cache: Cache | None = Cache(*(x.reshape(-1, *x.shape[2:]) for x in curves))
        else:
            cache = past and past.at(self.bits)
        paths = side_by_side(count, subject.window, len(subject.token_ids), isinstance(past, Moving))
        return Values(paths, cache)

    def steer(self, block: int, nodes: np.ndarray, out: Balls) -> Balls:
        """Complete a block's output at these nodes, of shape (nodes, positions, coordinates)."""
        for name, vector in self.maps.vectors(block, self.bits).items():
            out = out + self.values[name][nodes].reshape(-1, 1, 1) * vector
        return out

    def coldness(self, nodes: np.ndarray) -> Balls:
        """1 / T at each of these nodes."""
        if None in self.values:
            return powers_of_ten(-self.values[None][nodes])
        if "temperature" in self.values:
            return self.values["temperature"][nodes].reciprocal()
        return self.maps.network.coldness(self.bits)[nodes * 0]


@dataclass
class Rim:
    """The maps at λ(s) + t, for s on the arcs of a part of a face, and complex |t| ≤ reach."""

    maps: Varying
    parameters: Parameters
    reach: mpq
    part: analytic.Part

    def value(self, name: Varied) -> Arcs:
        curve = Balls.of(curves_of(self.parameters)[name][..., None], self._bits)
        return self.part.along(curve) + analytic.disc(self.reach)

    @cached_property
    def polynomials(self) -> list[Arcs]:
        places = zip(self.maps.stretched(self.parameters, self._bits), self.maps.spans.values(), strict=True)
        widened = (
            self.part.along(x[..., None]) + analytic.disc(self.reach / half) for x, (_, half) in places
        )
        return [Arcs.join(polynomials(x, n), 1) for x, n in zip(widened, self.maps.terms(), strict=True)]

    def past(self, block: int) -> list[Arcs]:
        past = self.maps.prefix[block]
        if isinstance(past, Moving):
            return [analytic.evaluated(*_products(self.polynomials, curve)[::-1]) for curve in past]
        return [Arcs.of(part)[None] for part in past or ()]

    def steer(self, block: int, out: Arcs) -> Arcs:
        for name, vector in self.maps.vectors(block, BITS).items():
            out = out + self.value(name) * vector
        return out

    def coldness(self) -> Arcs:
        if None in self.parameters:
            return analytic.exp(self.value(None) * -log(mpq(10), BITS))
        if "temperature" in self.parameters:
            return analytic.normalizer(self.value("temperature"))
        return Arcs.of(self.maps.network.coldness(4 * BITS))

    @property
    def _bits(self) -> int:
        return BITS + max(map(len, self.parameters.values())) * int(self.part.ellipse).bit_length()
