"""Rebuilds each local model and its section of a tube by Lemma 7, and shows that the saved ones follow."""

from collections.abc import Sequence
from functools import partial
from pkgutil import resolve_name
from typing import NamedTuple

import numpy as np
from gmpy2 import mpq

from audits.arithmetic.balls import Balls
from audits.arithmetic.ellipsoids import Ellipsoid, image, require_positive
from audits.arithmetic.matrices import FINE, Matrix
from audits.arithmetic.rationals import at_most, exact, less, root, up
from audits.first_level.evidence import Evidence, Local
from audits.first_level.orbits import Passage
from audits.network.map import Head, Network
from audits.network.values import Traces, Values
from audits.outcomes.failures import Imprecise, Refuted, Rejected, require, within
from audits.outcomes.handling import retried
from audits.planning import points as plan
from audits.second_level.lengths import Blurred, Lengths
from audits.second_level.matrices import BITS, entry, fed_back, weights
from audits.second_level.points.head import HeadOnSets, Readout
from audits.second_level.points.jets import Jet, Jets, by_residual, mapped
from audits.second_level.points.sets import Spread
from audits.second_level.sequences import Caches, compute_prefix
from audits.second_level.verification import Hire


class OnSet(NamedTuple):
    """For v and w in a set, and 0 ≤ s ≤ 1: DG(c + sv) w − Bw lies within `rounding` of s · `bend`."""

    bend: Ellipsoid
    rounding: mpq
    readout: Readout


class Expansion(NamedTuple):
    """For the soft token G, its Jacobian B and its bounds on each set."""

    jacobian: Matrix
    sets: list[OnSet]


class Point(NamedTuple):
    """F(c), and the values on the way."""

    value: Balls
    blocks: list[Traces]
    head: Head


def evaluate(network: Network, prefix: Caches, center: np.ndarray, accuracy: int) -> Point:
    """`center` holds rationals. Raises Imprecise if the prefix has too few bits for this position."""
    state, paths = Balls.of(center, max(cache.keys.bits for cache in prefix if cache)), network.state_paths
    h, traces = Blurred.of(network.entered(state, paths)), []
    for block, cache in zip(network.blocks, prefix, strict=True):
        values = Values(paths, cache)
        h = h.at(max(h.balls.bits, cache.keys.bits)) if cache else h  # so as to copy no cache
        h = Lengths(values).block(block, h).settled(BITS, accuracy)
        traces.append(values.traces)
    with within("the head"):
        head = network.head(h.whole()[-1:].at(BITS), network.coldness(BITS))
    return Point(network.feedback(state, head.out), traces, head)


def expand(network: Network, point: Point, shapes: Sequence[Ellipsoid], bits: int) -> Expansion:
    sets, links = [Spread.of(shape, bits) for shape in shapes], []

    def link(stage: Jet) -> list[Spread]:
        """Keep A_k, and each V_k with the reach of its Y_k. Returns the sets A_k Y_k + V_k."""
        links.append((stage.pull, [x.bend.stowed() for x in stage.spreads], [x.reach for x in sets]))
        return [Spread.of(x.plus(Ellipsoid.of(x.linear, bits), bits), bits) for x in stage.spreads]

    if matrix := entry(network):
        sets = link(mapped(matrix.at(bits), Jet(lambda left: left, sets), bits))
    for block, traces in zip(network.blocks, point.blocks, strict=True):
        jets = Jets(traces, slice(0, network.subject.window), partial(weights, bits=bits), bits, sets)
        sets = link(jets.block(block, jets.input))
    with within("the head"):
        product, found = head_stage(network, point.head, sets, bits)

    for pull, bends, reaches in reversed(links):
        left = product.center  # B_(k+1)
        product = pull(left)
        for i, (on, bend, reach) in enumerate(zip(found, bends, reaches, strict=True)):
            total = Ellipsoid.sum([on.bend, Ellipsoid.of(image(left, bend(), bits), bits)])
            found[i] = OnSet(total, up(on.rounding + product.radius * reach), on.readout)
    return Expansion(product.center, found)


def head_stage(network: Network, head: Head, sets: Sequence[Spread], bits: int) -> Expansion:
    """The soft token as a function of the last residual."""
    lasts = [Spread(spread.linear[-network.hidden :], known=spread.reach) for spread in sets]
    jets = Jets(head.traces, slice(0, 1), partial(weights, bits=bits), bits, lasts)
    read = jets.final(network, jets.input)
    kind = resolve_name("audits.second_level.points.caps:CappedOnSets") if network.cap else HeadOnSets
    rule = kind(network, head, read.spreads, bits)
    jacobian = by_residual(network, read, rule.jacobian)
    found = []
    for own, before, readout in zip(sets, read.spreads, rule.readouts, strict=True):
        bend = before.mapped(rule.jacobian, bits).plus(readout.bend(), bits)
        found.append(OnSet(bend, jacobian.radius * own.reach, readout))
    return Expansion(jacobian, found)


def confirm(evidence: Evidence, network: Network, hire: Hire) -> None:
    """Raise Rejected unless every local model of the archive holds, with any passage from it."""
    size, saved = network.dimension, evidence.archive.models
    require(evidence.dimension == size, f"the state does not have {size} coordinates")
    workers, accuracy = hire(plan.task_memory(network, BITS)), plan.accuracy(evidence.archive)
    tasks = [(Local(model, size), evidence.passages.get(i), i, accuracy) for i, model in enumerate(saved)]

    def attempt(extra: int) -> None:
        with within("the prefix"):
            prefix = compute_prefix(network, accuracy + extra + plan.SPARE_BITS, accuracy + extra, workers)
        workers.run(confirm_model, [(network, prefix, *task) for task in tasks], "local models")

    retried(attempt, plan.EXTRA_BITS, Imprecise)


def confirm_model(
    network: Network, prefix: Caches, model: Local, passage: Passage | None, index: int, accuracy: int
) -> None:
    """The model's own statements on its ball, and any passage from its section."""
    left: list[Passage | None] = [passage, None] if passage else [None]  # None stands for the ball

    def attempt(bits: int) -> None:
        """A second try repeats no claim that has passed."""
        ball = Matrix.identity(model.dimension) * model.radius**2
        shapes, radius, pending = [x.here.gram() if x else ball for x in left], model.radius, left[0]
        if pending and plan.one_set(radius, pending.here.floor, bits):
            shapes, radius = shapes[:1], pending.here.floor
        own = expand(network, point, list(map(Ellipsoid, shapes)), bits)
        if pending:
            _passes(network, own, own.sets[0], model, pending, bits)
            del left[0]
        _holds(network, own, own.sets[-1], model, radius)

    with within(f"local model {index}"):
        point = evaluate(network, prefix, model.center(), accuracy)
        miss = point.value - model.value()
        at_most(miss.center.norm() - 2 * miss.spread(), model.value_error, "‖y − F(c)‖ ≤ e", Refuted)
        at_most(miss.norm(), model.value_error, "‖y − F(c)‖ ≤ e", Imprecise)
        retried(attempt, plan.MATRIX_BITS, Rejected)


def _holds(network: Network, own: Expansion, on: OnSet, model: Local, radius: mpq) -> None:
    """The triangle inequality, for the statements of Lemma 6. The set holds the ball of this `radius`."""
    at_most(model.radius, radius, "R ≤ the radius of a ball in the set")
    (bend, rounding, readout), kept = on, 1 - exact(network.subject.memory)
    if token := model.token:
        lead = readout.lead(token.id, model.radius / radius)
        at_most(exact(token.margin), lead, f"margin ≤ the lead of token {token.id}")
    difference = (fed_back(network, own.jacobian) - model.jacobian()).sharp_norm(3)
    at_most(difference + kept * rounding / radius, model.jacobian_error, "‖A − A′‖ + ρ′ ≤ ρ")
    at_most(kept * (root(bend.gram.sharp_norm(1)) + bend.spare) / radius**2, model.growth, "L′ ≤ L")


@within("the tube")
def _passes(network: Network, own: Expansion, on: OnSet, model: Local, passage: Passage, bits: int) -> None:
    """The hypotheses of Lemma 13a for one step."""
    assert model.token
    less(2 * passage.logit_error, on.readout.lead(model.token.id), f"2ε < the lead of token {model.token.id}")
    linear, kept = fed_back(network, own.jacobian).at(bits), 1 - exact(network.subject.memory)
    thin, floor = linear @ passage.here.axes(), passage.here.floor
    bend, noise = on.bend.scaled(kept / 2), on.readout.noise(passage.logit_error).scaled(kept)
    radius = up(passage.state_error + passage.gap + kept * on.rounding + bend.spare + noise.spare)
    unseen = [Matrix.zeros(size, size)] if (size := model.dimension - network.width) else []
    parts = (
        thin @ thin.T + linear @ linear.T * floor**2,
        *(Matrix.diagonal([*unseen, part.gram]) for part in (bend, noise)),
        Matrix.identity(model.dimension) * radius**2,
    )
    room = passage.there.gram()
    for part, share in zip(parts, passage.shares, strict=True):
        room -= part.at(FINE) * mpq(1 / share)
    require_positive(room, "the set's image, bend and errors ⊂ the next set (Lemma 13a)")
