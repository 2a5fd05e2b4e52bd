"""Rebuilds a curve model stage by stage, and shows that the saved one follows from it.

Each curve h_(k+1) or v_(k+1) is the exact interpolant of the midpoints of its values at the nodes of stage k.
"""

import math
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
from gmpy2 import mpq

from audits.arithmetic.analytic import Part, disc, face
from audits.arithmetic.arcs import Arcs
from audits.arithmetic.balls import Balls
from audits.arithmetic.chebyshev import (
    Counts,
    Number,
    at_nodes,
    difference,
    distance,
    interpolant,
    noise,
    padded,
    scaled,
    sizes,
    summed,
    tau,
)
from audits.arithmetic.elementary import nth_root
from audits.arithmetic.logarithms import power_below
from audits.arithmetic.matrices import FINE, Matrix
from audits.arithmetic.rationals import at_most, entries, exact, hypot, power, up
from audits.first_level.curves import Curved
from audits.network.layers import Linear
from audits.outcomes.failures import Imprecise, Refuted, Rejected, require, within
from audits.outcomes.handling import retried
from audits.planning import curves as planning
from audits.planning.curves import NESTING, PROBE_BITS, Plan
from audits.second_level.curves import caps, head
from audits.second_level.curves.chains import REACH, STEP, Errors, Links, Stage
from audits.second_level.curves.slopes import Sloped, Slopes, stretches
from audits.second_level.curves.varying import Nodes, Parameters, Rim, Varying
from audits.second_level.matrices import LinearHead, fed_back, weights
from audits.second_level.points.jets import Jets, by_residual

HOPELESS = 2**16  # times its own error: if a value misses by that much more than the gap, no try will do

Run = Callable[..., Any]  # from a function and its arguments, its result
# A stage's values, from the maps at all nodes, some of those, and their inputs. It adds the Jacobians at so
# many of the first of them to a list. That count is None for the nudged inputs of a probe.
Pass = Callable[[Nodes, np.ndarray, Balls, int | None, list[Matrix]], Balls]
T = TypeVar("T")


class Swept(NamedTuple):
    """What the first k stages leave. The terms of h_k and v_k have the shape (positions, coordinates)."""

    h: Balls
    v: Balls | None
    links: Links


class Rebuilt(NamedTuple):
    """A curve model of F, as terms. The radii of the terms add to the bounds."""

    value: Balls
    jacobian: dict[Counts, Matrix]
    probe: Balls | None
    bounds: Errors
    lead: mpq | None


def seen(parameters: Parameters, model: Curved) -> Parameters:
    """Those along whose axes the network's input moves. In a region, the memory need not be one."""
    pairs = zip(parameters.items(), model.saved.center.shape[:-1], strict=True)
    still = "memory" if len(parameters) > 1 else ""
    return {name: curve for (name, curve), count in pairs if name != still or count > 1}


def confirm(maps: Varying, parameters: Parameters, model: Curved, following: Curved, run: Run) -> None:
    """Raise Rejected unless the saved model holds for the maps. `run` does each task, one after another."""

    def attempt(thorough: bool) -> None:
        plan = planning.plan(model.saved, model.dimension, len(seen(parameters, model)), thorough=thorough)
        swept = None
        for blocks in planning.legs(maps.network):
            swept = run(advanced, maps.at(blocks), parameters, model, plan, swept, blocks.stop)
        run(_conclude, maps.at(()), parameters, model, plan, swept, following)

    retried(attempt, (False, True), Rejected, Imprecise)


def _conclude(
    maps: Varying, parameters: Parameters, model: Curved, plan: Plan, swept: Swept, following: Curved
) -> None:
    compare(closed(maps, parameters, model, plan, swept), model, following)


def compare(own: Rebuilt, model: Curved, following: Curved) -> None:
    """The triangle inequality, for each statement of Lemma 21."""
    miss = distance(own.value, following.center())
    at_most(miss - HOPELESS * own.bounds.value_error, model.gap, "⟦y′ − c_(t+1)⟧ + e′ ≤ gap", Refuted)
    at_most(miss + own.bounds.value_error, model.gap, "⟦y′ − c_(t+1)⟧ + e′ ≤ gap")
    if model.token:
        lead = mpq(0) if own.lead is None else own.lead
        at_most(exact(model.token.margin), lead, f"margin ≤ the lead of token {model.token.id}")
    left, right = model.factors()
    saved = dict(zip(np.ndindex(model.counts), model.terms(), strict=True))
    total = sum((left @ term @ right.T).sharp_norm(3) for j, term in saved.items() if j not in own.jacobian)
    for j, term in own.jacobian.items():
        total += (term - left @ saved[j] @ right.T if j in saved else term).sharp_norm(3)
    at_most(total + own.bounds.jacobian_error, model.jacobian_error, "⟦A − A′⟧ + ρ′ ≤ ρ")
    at_most(own.bounds.growth, model.growth, "L′ ≤ L")
    if model.probe:
        assert own.probe
        miss = distance(own.probe, entries(model.probe.image))
        at_most(miss + own.bounds.probe_error, exact(model.probe.error), "⟦w − w′⟧ + the probe's error ≤ ρ′")


def advanced(
    maps: Varying, parameters: Parameters, model: Curved, plan: Plan, swept: Swept | None, stop: int
) -> Swept:
    """Lemma 23 up to block `stop`, along the saved center and direction.

    The entry multiplies a state by some a ≥ 1, and the lemma starts after it.
    """
    network, sweep = maps.network, _Sweep(maps, parameters, model, plan)
    if swept is None:
        terms, positions = model.center(), (network.subject.window, network.width)
        counts = [n for name, n in zip(parameters, terms.shape, strict=False) if name in sweep.parameters]
        center = Balls.of(terms.reshape(-1, model.dimension), plan.bits)
        constant = network.entered(center[0], network.state_paths).reshape(1, -1)
        h = Balls.join([constant, network.lifted(center[1:])])
        v = network.lifted(Balls.of(model.direction(), plan.bits)) if model.probe else None
        swept = Swept(h.reshape(*counts, *positions), v and v.reshape(-1, *positions), Links(sweep.omega, []))
    while len(swept.links.links) < stop:
        swept = sweep.block(swept)
    return swept


def closed(maps: Varying, parameters: Parameters, model: Curved, plan: Plan, swept: Swept) -> Rebuilt:
    """Lemma 23 through the head, on a times the saved radius.

    By the state, A, ρ and ρ′ are then a times as large, and L is a² times as large.
    """
    network, stretch = maps.network, nth_root(maps.network.stretch, 2, plan.bits)
    require(len(swept.links.links) == len(network.blocks), "a block was left out")
    a = stretch.upper() if network.stretch != 1 else 1
    with within("the head"):
        (y, w, links), lead_of = (sweep := _Sweep(maps, parameters, model, plan)).head(swept)
    e, rho, probe_error, growth, drift = links.close(a * model.radius)

    def whole(counts: Counts) -> Counts:
        """On all axes, from those on the axes that the network sees."""
        own = dict(zip(sweep.parameters, counts, strict=True))
        return tuple(own.get(name, 1) for name in parameters)

    def fed(state: np.ndarray, token: Balls) -> tuple[Balls, Balls]:
        """The terms of the state and of the next one, without the memory."""
        token = token.reshape(*whole(token.shape[:-2]), -1)
        own = Balls.of(padded(state, token.shape[:-1]), plan.bits)
        return own, network.feedback(own, token.arranged(partial(padded, counts=state.shape[:-1])))

    def mixed(state: Balls, moved: Balls) -> Balls:
        terms = remembered(
            memory, *({j: x[j][None] for j in np.ndindex(x.shape[:-1])} for x in (state, moved))
        )
        return Balls.join([terms[j] for j in sorted(terms)]).reshape(*(j + 1 for j in max(terms)), -1)

    assert links.product
    memory, size, curve = maps.memories(parameters), network.dimension, links.product.curve
    terms = [term if a == 1 else term * stretch.matrix() for term in curve.terms()]
    indexed = zip(np.ndindex(whole(curve.counts)), terms, strict=True)
    jacobian = {j: fed_back(network, term, constant=not any(j)) for j, term in indexed}
    states, probes = fed(model.center(), y), w and fed(model.direction(), w)
    probe, kept, bend = probes and mixed(*probes), np.abs(_complement(memory)).sum(), 0
    if "memory" in parameters and probe and probes and links.omega:
        pad = partial(padded, counts=[max(probe.shape[0], states[0].shape[0])])
        probe, kept = probe.arranged(pad) + (states[0] - states[1]).arranged(pad), kept + REACH
        bend = up(1 + sum(term.norm for term in jacobian.values()) + sum(sizes(probes[1])))
    if memory.any():
        jacobian = remembered(memory, {min(jacobian): Matrix.identity(size)}, jacobian)
    return Rebuilt(
        mixed(*states),
        jacobian,
        probe,
        Errors(kept * e, kept * a * rho, kept * a * probe_error, kept * a * a * growth + bend, drift),
        lead_of(model.token.id, exact(model.token.margin), drift) if model.token else None,
    )


def _complement(memory: np.ndarray) -> np.ndarray:
    return difference(np.full((1,) * memory.ndim, mpq(1)), memory, memory.ndim)


def remembered(
    memory: np.ndarray, state: Mapping[Counts, Number], moved: Mapping[Counts, Number]
) -> dict[Counts, Number]:
    """The terms of β · state + (1 − β) · moved."""
    return summed(scaled(memory, state), scaled(_complement(memory), moved))


class _Sweep:
    """Takes h_k and v_k through a stage, and adds that stage to the links."""

    def __init__(self, maps: Varying, parameters: Parameters, model: Curved, plan: Plan) -> None:
        self.maps, self.plan, self.omega = maps, plan, int(bool(model.probe and not model.probe.direction))
        self.parameters = seen(parameters, model)
        self.nodes = cache(partial(Nodes, maps, self.parameters, bits=plan.bits))
        self.rim = cache(partial(Rim, maps, self.parameters, self.omega * REACH))

    def _on_faces(self, swept: Swept, bounds: Callable[[Rim], T], tries: tuple[int, ...]) -> list[T]:
        """The bounds on all parts of the stage's faces, each face with the fewest arcs that will do."""
        ellipses = self.plan.ellipses[len(swept.links.links)]

        def attempt(axis: int, arcs: int) -> list[T]:
            return [bounds(self.rim(part)) for part in face(ellipses, arcs, axis)]

        return [x for axis in range(len(ellipses)) for x in retried(partial(attempt, axis), tries, Imprecise)]

    def block(self, swept: Swept) -> Swept:
        k, h, (positions, hidden) = len(swept.links.links), swept.h, swept.h.shape[-2:]
        block, bits, first = self.maps.network.blocks[k], self.plan.matrix_bits, _first(h)
        fine, radius = cache(partial(weights, bits=FINE)), planning.ball_radius(first)

        @cache
        def rounded(linear: Linear) -> Matrix:
            """A last projection magnifies rounding, so its norm is that of the slopes."""
            matrix = fine(linear).at(bits)[:]
            if any(
                linear is getattr(body, name, None) for body, _ in block.branches for name in ("out", "down")
            ):
                matrix.norm = stretches(linear, None, hidden, hidden).upper() + 2 * matrix.radius
            return matrix

        def on_arcs(rim: Rim) -> tuple[mpq, mpq]:
            """M is taken about the first term of the input."""
            outputs = list(Slopes(fine, rim.past(k)).block(block, _inputs(rim.part, h, radius)))
            moves = [rim.steer(k, x.value) - first[i].center for i, x in enumerate(outputs)]
            return Arcs.join(moves, 1).norm().upper(), Arcs.join([x.whole for x in outputs], 1).norm().upper()

        def run(
            nodes: Nodes, part: np.ndarray, inputs: Balls, count: int | None, jacobians: list[Matrix]
        ) -> Balls:
            values = nodes.values_pass(k, part)
            outputs = values.block(block, inputs.reshape(-1, hidden))
            for row in range(0, (count or 0) * positions, positions):  # a node's first
                jets = Jets(values.traces, slice(row, row + positions), rounded, bits, [])
                jacobian = jets.block(block, jets.input).jacobian
                assert jacobian
                jacobians.append(jacobian)
            return nodes.steer(k, part, outputs.reshape(*inputs.shape))

        size, slope = map(max, zip(*self._on_faces(swept, on_arcs, self.plan.arcs), strict=True))
        return self._after(swept, run, planning.BATCH // positions, radius, size, slope, mpq(0))

    def head(self, swept: Swept) -> tuple[Swept, Callable[[int, mpq, mpq], mpq]]:
        """Also returns what bounds a token's lead, from the token, the lead that is wanted and the drift."""
        network, h, ellipses, counts = self.maps.network, swept.h, self.plan.ellipses[-1], self.plan.nodes[-1]
        middle, rules = (1,) * len(counts), caps if network.cap else head
        cold = self.nodes(mpq(0), middle).coldness(np.arange(1))
        radius = planning.ball_radius(_first(h)) * power_below(4 / max(cold.upper(), mpq(4)))
        typical, fine = (
            network.head(at_nodes(h, *middle)[:, -1], cold).weights.center,
            partial(weights, bits=FINE),
        )
        bits, reads = self.plan.matrix_bits, list[tuple[np.ndarray, Balls]]()
        links, size = swept.links, swept.links.size(())
        weight = max(planning.head_weight(self.plan, hypot(x.bend for x in links.links)), size)
        # An error of the Jacobian that costs little.
        small = hypot(x.jacobian_error for x in links.links) * weight / (8 * size)

        def on_arcs(rim: Rim) -> tuple[Sloped, mpq, mpq]:
            (read,) = Slopes(fine).final(network, _inputs(rim.part, h, radius)[-1:])
            assert not read.linear
            scores = rules.scores(network, read, rim.coldness(), typical)
            size, slope = head.bounds(network, scores, read.slope * rim.coldness(), int(typical.mid.argmax()))
            sharp = slope * tau(ellipses, counts) <= 2 * small
            require(sharp or rim.part.arcs > planning.HEAD_ARCS, "more arcs are worth their cost", Imprecise)
            return read, size, slope

        def run(
            nodes: Nodes, part: np.ndarray, inputs: Balls, count: int | None, jacobians: list[Matrix]
        ) -> Balls:
            values = network.head(inputs[:, -1], nodes.coldness(part))
            if count is not None:
                reads.append((part, values.read))
            if count:
                rule = LinearHead(network, values, slice(count), bits)
                for i, jacobian in enumerate(head.jacobians(rule, allowed)):
                    jets = Jets(values.traces, slice(i, i + 1), fine, bits, [])
                    jacobians.append(by_residual(network, jets.final(network, jets.input), jacobian))
            return values.out[:, None]

        sloped, *limits = zip(
            *self._on_faces(swept, on_arcs, (planning.HEAD_ARCS, *self.plan.arcs)), strict=True
        )
        allowed = small / max(read.whole.upper() for read in sloped)

        def lead(token: int, wanted: mpq, drift: mpq) -> mpq:
            """The error of interpolation goes into the radii of the curve's first term."""
            nodes = tuple(NESTING * count for count in counts)
            curve = interpolant(_in_order(reads), *nodes)
            error = max(read.value.norm().upper() for read in sloped) * tau(ellipses, nodes)
            curve.rad[(0,) * len(nodes)] += error * power(curve.bits) // 1 + 1
            slope = max(read.slope.upper() for read in sloped)
            loss = up(slope * drift * head.steepest(network, token, sloped[0].gain))
            return rules.lead(network, curve, token, wanted + loss) - loss

        most = planning.LOGITS // network.vocabulary
        return self._after(swept, run, most, radius, max(limits[0]), max(limits[1]), weight), lead

    def _after(
        self, swept: Swept, run: Pass, most: int, radius: mpq, size: mpq, slope: mpq, weight: mpq
    ) -> Swept:
        """`run` takes at most so many nodes at a time, and those of the Jacobians first."""
        (h, v, links), jacobians = swept, list[Matrix]()
        ellipses, coarse = self.plan.ellipses[len(links.links)], self.plan.nodes[len(links.links)]
        counts = tuple(NESTING * count for count in coarse)
        order = np.argsort((np.indices(counts) % NESTING != NESTING // 2).any(0).ravel(), stable=True)

        def stage_at(shift: mpq, inputs: Balls, nudged: bool) -> Balls:
            nodes, outputs = self.nodes(shift, counts), []
            for part in np.array_split(order, -(-len(order) // max(most, NESTING))):
                count = None if nudged else min(math.prod(coarse) - len(jacobians), len(part))
                outputs.append((part, run(nodes, part, inputs[part], count, jacobians)))
            return _in_order(outputs)

        values, quotients = stage_at(mpq(0), inputs := at_nodes(h, *counts), False), None
        if v:
            moved = stage_at(self.omega * STEP, inputs + at_nodes(v, *counts) * STEP, True)
            quotients = (moved - values) * 2**PROBE_BITS
        probe = sizes(v) if v else [], noise(quotients, counts) if quotients else mpq(0)
        stage = Stage(ellipses, coarse, radius, size, slope, noise(values, counts), jacobians, *probe)
        following = interpolant(quotients.center) if quotients else None
        return Swept(
            interpolant(values.center, *counts),
            following,
            links.extended(stage, self.plan.matrix_bits, weight),
        )


def _first(h: Balls) -> Balls:
    """Its constant term."""
    return h.reshape(-1, *h.shape[-2:])[0]


def _in_order(parts: list[tuple[np.ndarray, Balls]]) -> Balls:
    """The rows of all nodes, from those of some nodes at a time."""
    nodes, rows = zip(*parts, strict=True)
    return Balls.join(rows)[np.argsort(np.concatenate(nodes))]


def _inputs(part: Part, h: Balls, radius: mpq) -> list[Sloped]:
    """Each position of h(s) + u with the slope 1. The ball of u is enclosed in a box."""
    box = part.along(h) + disc(radius)
    return [Sloped(box[:, i], disc(mpq(1))) for i in range(box.shape[1])]
