"""Follows each leg through the network by Lemma S1, and shows that its saved bounds hold."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from gmpy2 import mpq

from audits.arithmetic.balls import Balls
from audits.arithmetic.matrices import FINE, Matrix
from audits.arithmetic.rationals import at_most, entries, exact, root, up
from audits.arithmetic.sizes import Sizes
from audits.first_level.evidence import Evidence, passthrough
from audits.network.layers import Mlp
from audits.network.map import Network
from audits.network.values import Traces, Values
from audits.outcomes.failures import Imprecise, Refuted, Rejected, require, within
from audits.outcomes.handling import retried
from audits.planning import legs as plan
from audits.second_level.matrices import LinearHead, entry, lead, weights
from audits.second_level.points.jets import Jets, by_residual
from audits.second_level.sequences import Caches, compute_prefix
from audits.second_level.verification import Hire
from witnesses.numbers import Array
from witnesses.records.claims import Fate, Leg, Shadow

SHARE = mpq(1, 256)  # by which a stage's set grows, so that the radius of its Jacobian counts squared


class Shape(NamedTuple):
    """𝓔(G) for the symmetric part of an exact matrix G, and a bound on its reach."""

    gram: Matrix
    reach: mpq


def image(inputs: Sequence[tuple[Matrix, Shape]], bits: plan.MatrixBits) -> Shape:
    """Lemma S1: n Σ A G Aᵀ + I, for n inputs and all members A of their Jacobians."""
    parts, lift = [], mpq(0)
    for jacobian, (gram, reach) in inputs:
        a = jacobian.at(bits.factor)
        center = a.center.at(bits.gram)
        parts.append((center @ gram.at(bits.gram) @ center.T).at(FINE))
        lift += (a.radius * reach) ** 2 / SHARE
    factor = len(inputs) * (1 + SHARE)
    gram = sum(parts[1:], parts[0]).times(factor).plus_identity(up(factor * lift + 1)).ceiling()
    return Shape(gram, root(gram.norm))


def require_smooth(traces: Traces) -> None:
    """No ReLU may switch within the balls of a pass. A router whose choice is open has failed already."""
    for part, trace in traces.items():
        if isinstance(part, Mlp):
            for g, switch in zip(trace[0], trace[1], strict=True):
                part.activation.third(g, switch, Sizes.of(g.mid * 0), part.gate)


class Walk:
    """A pass that starts each stage from midpoints, and holds all trajectories from a ball about its center.

    That from a distance r ≤ `radius` is within (r + `dropped`) times the `shape` of the midpoints.
    """

    def __init__(
        self, network: Network, prefix: Caches, radius: mpq, bits: int, matrix_bits: plan.MatrixBits
    ) -> None:
        self.network, self.radius, self.bits, self.matrix_bits = network, radius, bits, matrix_bits
        self.caches = [(x and x.at(bits), x and x.at(plan.WIDE_BITS)) for x in prefix]
        self.shape, self.dropped = Shape(Matrix.identity(network.dimension), mpq(1)), mpq(0)

    @property
    def distance(self) -> mpq:
        """Of every such trajectory from the midpoints."""
        return up(self.shape.reach * (self.radius + self.dropped))

    def _wide(self, h: Balls) -> Balls:
        """Holds the midpoints, all those trajectories, and what lies between."""
        at_most(self.distance, mpq(1), "the distance from the midpoints ≤ 1")
        x = h.at(plan.WIDE_BITS)
        return Balls(x.mid, x.rad + (self.distance * 2**x.bits // 1 + 1), x.bits)

    def _stage(self, value: Balls, jacobian: Matrix, *skips: tuple[Matrix, Shape]) -> Balls:
        """The next midpoints, from the stage's value at the last ones and its Jacobian on the wide balls."""
        self.shape = image([(jacobian, self.shape), *skips], self.matrix_bits)
        self.dropped = up(self.dropped + value.spread())
        return value.center

    def _jets(self, traces: Traces, rows: int) -> Jets:
        require_smooth(traces)
        bits = self.matrix_bits.bodies
        return Jets(traces, slice(0, rows), partial(weights, bits=bits), bits, [])

    def step(self, state: Balls) -> tuple[Balls, Balls]:
        """The next midpoints, and the logits of all those trajectories."""
        network, paths, before = self.network, self.network.state_paths, self.shape
        h = self._stage(network.entered(state, paths), entry(network) or Matrix.identity(network.dimension))
        for block, (long, short) in zip(network.blocks, self.caches, strict=True):
            wide = Values(paths, short)
            wide.block(block, self._wide(h))
            jets = self._jets(wide.traces, len(paths))
            jacobian = jets.block(block, jets.input).jacobian
            assert jacobian
            h = self._stage(Values(paths, long).block(block, h), jacobian)

        with within("the head"):
            head = network.head(self._wide(h)[-1:], network.coldness(plan.WIDE_BITS))
            token = network.head(h[-1:], network.coldness(self.bits)).out
        rule = LinearHead(network, head, slice(1), self.matrix_bits.head)
        jets, (by_read,) = self._jets(head.traces, 1), rule.jacobians(rule.out[0], rule.mean[0])
        jacobian = by_residual(network, jets.final(network, jets.input), by_read.at(self.matrix_bits.bodies))
        size, memory = network.dimension, exact(network.subject.memory)
        skips = (
            [(passthrough(size, memory, network.width % size), before)] if memory or len(paths) > 1 else []
        )
        included = Matrix.stacked([Matrix.zeros(size - network.width, jacobian.shape[1]), jacobian]).at(FINE)
        following = self._stage(network.feedback(state, token), included * (1 - memory), *skips)
        return following, head.logits[0]


def confirm(evidence: Evidence, network: Network, hire: Hire) -> None:
    """Raise Rejected unless every leg of the claim holds."""
    claim = evidence.archive.claim
    assert isinstance(claim, Fate | Shadow)
    if not (legs := claim.legs):
        return
    require(
        legs[0].center.shape == (network.dimension,),
        f"the state does not have {network.dimension} coordinates",
    )
    if isinstance(claim, Shadow):
        run, distance, end = claim.run, exact(claim.distance), claim.run.row(claim.run.shape[0] - 1)
    else:
        run, distance, end = None, mpq(0), evidence.archive.models[claim.orbit.models[claim.phase]].center
    tasks, time, most = [], 0, max(leg.bits for leg in legs)
    for leg, following in zip(legs, [*(leg.center for leg in legs[1:]), end], strict=True):
        tasks.append((leg, following, time, run and run.rows(time + 1, time + leg.steps + 1), distance))
        time += leg.steps
    workers = hire(plan.task_memory(network, most + plan.EXTRA_BITS[0]))

    def attempt(extra: int) -> None:
        with within("the prefix"):
            prefix = compute_prefix(network, most + extra, most + extra - plan.SPARE_BITS, workers)
        workers.run(confirm_leg, [(network, prefix, extra, *task) for task in tasks], "legs")

    retried(attempt, plan.EXTRA_BITS, Imprecise)


def confirm_leg(
    network: Network,
    prefix: Caches,
    extra: int,
    leg: Leg,
    end: Array,
    time: int,
    run: Array | None,
    distance: mpq,
) -> None:
    """The leg begins at step `time`, and any `run` has a row for the image of each of its steps."""
    bits = leg.bits + extra

    def attempt(matrix_bits: plan.MatrixBits) -> None:
        walk, state = (
            Walk(network, prefix, exact(leg.radius), bits, matrix_bits),
            Balls.of(entries(leg.center), bits),
        )
        for row, token in enumerate(leg.tokens):
            with within(f"step {time + row}"):
                state, logits = walk.step(state)
                at_most(exact(token.margin), lead(logits, token.id), f"margin ≤ the lead of token {token.id}")
                if run:
                    apart = (state - entries(run.row(row))).norm()
                    at_most(apart + walk.distance, distance, "the distance from the run ≤ distance")
        with within(f"the leg from step {time}"):
            at_most(walk.shape.reach, exact(leg.gain), "K′ ≤ K (Lemma S1)")
            miss, own = state - entries(end), walk.shape.reach * walk.dropped
            at_most(
                miss.center.norm() - 2 * (miss.spread() + own),
                exact(leg.defect),
                "e′ ≤ e (Lemma S1)",
                Refuted,
            )
            at_most(miss.norm() + own, exact(leg.defect), "e′ ≤ e (Lemma S1)", Imprecise)

    retried(attempt, plan.MATRIX_BITS, Rejected)
