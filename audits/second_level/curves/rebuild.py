"""Rebuilds a curve model stage by stage, and shows that the saved one follows from it.

Each curve h_(k+1) or v_(k+1) is the exact interpolant of the midpoints of its values at the nodes of stage k.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from gmpy2 import mpq

from audits.arithmetic.analytic import disc
from audits.arithmetic.arcs import Arcs
from audits.arithmetic.balls import Balls
from audits.arithmetic.chebyshev import (
    Number,
    at_nodes,
    difference,
    distance,
    interpolant,
    noise,
    padded,
    scaled,
    sizes,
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
from audits.second_level.curves.varying import Nodes, Rim, Varying
from audits.second_level.matrices import LinearHead, fed_back, weights
from audits.second_level.points.jets import Jets, by_residual

HOPELESS = 2**16  # times its own error: if a value misses by that much more than the gap, no try will do
OF_JACOBIANS = slice(NESTING // 2, None, NESTING)  # their nodes, among those of the values

Run = Callable[..., Any]  # from a function and its arguments, its result


class Swept(NamedTuple):
    """What the first k stages leave. The terms of h_k and v_k have the shape (positions, coordinates)."""

    h: Balls
    v: Balls | None
    links: Links


class Rebuilt(NamedTuple):
    """A curve model of F, as terms. The radii of the terms add to the bounds."""

    value: Balls
    jacobian: list[Matrix]
    probe: Balls | None
    bounds: Errors
    lead: mpq | None


def confirm(maps: Varying, parameter: np.ndarray, model: Curved, following: Curved, run: Run) -> None:
    """Raise Rejected unless the saved model holds for the maps. `run` does each task, one after another."""

    def attempt(thorough: bool) -> None:
        plan = planning.plan(model.saved, model.dimension, thorough=thorough)
        swept = None
        for blocks in planning.legs(maps.network):
            swept = run(advanced, maps.at(blocks), parameter, model, plan, swept, blocks.stop)
        run(_conclude, maps.at(()), parameter, model, plan, swept, following)

    retried(attempt, (False, True), Rejected, Imprecise)


def _conclude(
    maps: Varying, parameter: np.ndarray, model: Curved, plan: Plan, swept: Swept, following: Curved
) -> None:
    compare(closed(maps, parameter, model, plan, swept), model, following)


def compare(own: Rebuilt, model: Curved, following: Curved) -> None:
    """The triangle inequality, for each statement of Lemma 21."""
    miss = distance(own.value, following.center())
    at_most(miss - HOPELESS * own.bounds.value_error, model.gap, "⟦y′ − c_(t+1)⟧ + e′ ≤ gap", Refuted)
    at_most(miss + own.bounds.value_error, model.gap, "⟦y′ − c_(t+1)⟧ + e′ ≤ gap")
    if model.token:
        lead = mpq(0) if own.lead is None else own.lead
        at_most(exact(model.token.margin), lead, f"margin ≤ the lead of token {model.token.id}")
    left, right = model.factors()
    saved = model.terms()
    total = sum((left @ term @ right.T).sharp_norm(3) for term in saved[len(own.jacobian) :])
    for j, term in enumerate(own.jacobian):
        total += (term - left @ saved[j] @ right.T if j < len(saved) else term).sharp_norm(3)
    at_most(total + own.bounds.jacobian_error, model.jacobian_error, "⟦A − A′⟧ + ρ′ ≤ ρ")
    at_most(own.bounds.growth, model.growth, "L′ ≤ L")
    if model.probe:
        assert own.probe
        miss = distance(own.probe, entries(model.probe.image))
        at_most(miss + own.bounds.probe_error, exact(model.probe.error), "⟦w − w′⟧ + the probe's error ≤ ρ′")


def advanced(
    maps: Varying, parameter: np.ndarray, model: Curved, plan: Plan, swept: Swept | None, stop: int
) -> Swept:
    """Lemma 23 up to block `stop`, along the saved center and direction.

    The entry multiplies a state by some a ≥ 1, and the lemma starts after it.
    """
    network, sweep = maps.network, _Sweep(maps, parameter, model, plan)
    if swept is None:
        shape, center = (-1, network.subject.window, network.width), Balls.of(model.center(), plan.bits)
        constant = network.entered(center[0], network.state_paths).reshape(1, -1)
        h = Balls.join([constant, network.lifted(center[1:])])
        v = network.lifted(Balls.of(model.direction(), plan.bits)) if model.probe else None
        swept = Swept(h.reshape(*shape), v and v.reshape(*shape), Links(sweep.omega, []))
    while len(swept.links.links) < stop:
        swept = sweep.block(swept)
    return swept


def closed(maps: Varying, parameter: np.ndarray, model: Curved, plan: Plan, swept: Swept) -> Rebuilt:
    """Lemma 23 through the head, on a times the saved radius.

    By the state, A, ρ and ρ′ are then a times as large, and L is a² times as large.
    """
    network, stretch = maps.network, nth_root(maps.network.stretch, 2, plan.bits)
    require(len(swept.links.links) == len(network.blocks), "a block was left out")
    a = stretch.upper() if network.stretch != 1 else 1
    with within("the head"):
        (y, w, links), lead_of = _Sweep(maps, parameter, model, plan).head(swept)
    e, rho, probe_error, growth, drift = links.close(a * model.radius)

    def fed(state: np.ndarray, token: Balls) -> tuple[Balls, Balls]:
        """The terms of the state and of the next one, without the memory."""
        pad = partial(padded, count=max(len(state), token.shape[0]))
        return (own := Balls.of(state, plan.bits).arranged(pad)), network.feedback(own, token.arranged(pad))

    def mixed(state: Balls, moved: Balls) -> Balls:
        rows = ([x[j : j + 1] for j in range(x.shape[0])] for x in (state, moved))
        return Balls.join(remembered(memory, *rows))

    assert links.product
    memory, size = maps.memories(parameter), network.dimension
    terms = [term if a == 1 else term * stretch.matrix() for term in links.product.curve.terms()]
    jacobian = [fed_back(network, term, constant=j == 0) for j, term in enumerate(terms)]
    states, probes = fed(model.center(), y), w and fed(model.direction(), w)
    probe, kept, bend = probes and mixed(*probes), np.abs(difference(np.array([mpq(1)]), memory)).sum(), 0
    if maps.varied == "memory" and probe and probes and links.omega:
        pad = partial(padded, count=max(probe.shape[0], states[0].shape[0]))
        probe, kept = probe.arranged(pad) + (states[0] - states[1]).arranged(pad), kept + REACH
        bend = up(1 + sum(term.norm for term in jacobian) + sum(sizes(probes[1])))
    if memory.any():
        jacobian = remembered(memory, [Matrix.identity(size)], jacobian)
    return Rebuilt(
        mixed(*states),
        jacobian,
        probe,
        Errors(kept * e, kept * a * rho, kept * a * probe_error, kept * a * a * growth + bend, drift),
        lead_of(model.token.id, exact(model.token.margin), drift) if model.token else None,
    )


def remembered(memory: np.ndarray, state: Sequence[Number], moved: Sequence[Number]) -> list[Number]:
    """The terms of β · state + (1 − β) · moved, where `state` has no more terms than `moved`."""
    old, new = scaled(memory, state), scaled(difference(np.array([mpq(1)]), memory), moved)
    return [x + y for x, y in zip(old, new, strict=False)] + new[len(old) :]


class _Sweep:
    """Takes h_k and v_k through a stage, and adds that stage to the links."""

    def __init__(self, maps: Varying, parameter: np.ndarray, model: Curved, plan: Plan) -> None:
        self.maps, self.plan, self.omega = maps, plan, int(bool(model.probe and not model.probe.direction))
        self.nodes = cache(partial(Nodes, maps, parameter, bits=plan.bits))
        self.rim = cache(partial(Rim, maps, parameter, self.omega * REACH))

    def block(self, swept: Swept) -> Swept:
        k, h, (_, positions, hidden) = len(swept.links.links), swept.h, swept.h.shape
        block, bits, ellipse = self.maps.network.blocks[k], self.plan.matrix_bits, self._ellipse(swept)
        fine, radius = cache(partial(weights, bits=FINE)), planning.ball_radius(h[0])

        @cache
        def rounded(linear: Linear) -> Matrix:
            """A last projection magnifies rounding, so its norm is that of the slopes."""
            matrix = fine(linear).at(bits)[:]
            if any(
                linear is getattr(body, name, None) for body, _ in block.branches for name in ("out", "down")
            ):
                matrix.norm = stretches(linear, None, hidden, hidden).upper() + 2 * matrix.radius
            return matrix

        def on_arcs(arcs: int) -> tuple[mpq, mpq]:
            """M is taken about the first term of the input."""
            rim = self.rim(ellipse, arcs)
            outputs = list(Slopes(fine, rim.past(k)).block(block, _inputs(rim, h, radius)))
            moves = [rim.steer(k, x.value) - h[0, i].center for i, x in enumerate(outputs)]
            return Arcs.join(moves, 1).norm().upper(), Arcs.join([x.whole for x in outputs], 1).norm().upper()

        def run(nodes: Nodes, inputs: Balls, jacobians: list[Matrix] | None) -> Balls:
            outputs = []
            for part in _parts(inputs, planning.BATCH // positions):
                values = nodes.values_pass(k, part)
                outputs.append(values.block(block, inputs[part].reshape(-1, hidden)))
                if jacobians is not None:
                    for first in range(0, outputs[-1].shape[0], positions)[
                        OF_JACOBIANS
                    ]:  # a node's first row
                        jets = Jets(values.traces, slice(first, first + positions), rounded, bits, [])
                        jacobian = jets.block(block, jets.input).jacobian
                        assert jacobian
                        jacobians.append(jacobian)
            return nodes.steer(k, Balls.join(outputs).reshape(*inputs.shape))

        return self._after(swept, run, radius, *retried(on_arcs, self.plan.arcs, Imprecise), mpq(0))

    def head(self, swept: Swept) -> tuple[Swept, Callable[[int, mpq, mpq], mpq]]:
        """Also returns what bounds a token's lead, from the token, the lead that is wanted and the drift."""
        network, h, ellipse = self.maps.network, swept.h, self._ellipse(swept)
        cold, rules = self.nodes(mpq(0), 1).coldness(slice(None)), caps if network.cap else head
        radius = planning.ball_radius(h[0]) * power_below(4 / max(cold.upper(), mpq(4)))
        typical, fine = network.head(at_nodes(h, 1)[:, -1], cold).weights.center, partial(weights, bits=FINE)
        bits, reads = self.plan.matrix_bits, list[Balls]()
        links, size = swept.links, swept.links.size(())
        weight = max(planning.head_weight(self.plan, hypot(x.bend for x in links.links)), size)
        # An error of the Jacobian that costs little.
        small = hypot(x.jacobian_error for x in links.links) * weight / (8 * size)

        def on_arcs(arcs: int) -> tuple[Sloped, tuple[mpq, mpq]]:
            rim = self.rim(ellipse, arcs)
            (read,) = Slopes(fine).final(network, _inputs(rim, h, radius)[-1:])
            assert not read.linear
            scores = rules.scores(network, read, rim.coldness(), typical)
            limits = head.bounds(network, scores, read.slope * rim.coldness(), int(typical.mid.argmax()))
            sharp = limits[1] * tau(ellipse, self.plan.nodes[-1]) <= 2 * small
            require(sharp or arcs > planning.HEAD_ARCS, "more arcs are worth their cost", Imprecise)
            return read, limits

        def run(nodes: Nodes, inputs: Balls, jacobians: list[Matrix] | None) -> Balls:
            outputs = []
            for part in _parts(inputs, planning.LOGITS // network.vocabulary):
                values = network.head(inputs[part, -1], nodes.coldness(part))
                outputs.append(values.out[:, None])
                if jacobians is not None:
                    reads.append(values.read)
                    rule = LinearHead(network, values, OF_JACOBIANS, bits)
                    rows = range(values.out.shape[0])[OF_JACOBIANS]
                    for i, jacobian in zip(rows, head.jacobians(rule, allowed), strict=True):
                        jets = Jets(values.traces, slice(i, i + 1), fine, bits, [])
                        jacobians.append(by_residual(network, jets.final(network, jets.input), jacobian))
            return Balls.join(outputs)

        read, limits = retried(on_arcs, (planning.HEAD_ARCS, *self.plan.arcs), Imprecise)
        allowed = small / read.whole.upper()

        def lead(token: int, wanted: mpq, drift: mpq) -> mpq:
            """The error of interpolation goes into the radii of the curve's first term."""
            curve = interpolant(Balls.join(reads))
            error = read.value.norm().upper() * tau(ellipse, curve.shape[0])
            curve.rad[0] += error * power(curve.bits) // 1 + 1
            loss = up(read.slope.upper() * drift * head.steepest(network, token, read.gain))
            return rules.lead(network, curve, token, wanted + loss) - loss

        return self._after(swept, run, radius, *limits, weight), lead

    def _ellipse(self, swept: Swept) -> mpq:
        return self.plan.ellipses[len(swept.links.links)]

    def _after(
        self,
        swept: Swept,
        run: Callable[[Nodes, Balls, list[Matrix] | None], Balls],
        radius: mpq,
        size: mpq,
        slope: mpq,
        weight: mpq,
    ) -> Swept:
        """`run` gives the stage's values at some nodes, and adds the Jacobians at theirs to any list."""
        (h, v, links), jacobians = swept, list[Matrix]()
        count = NESTING * self.plan.nodes[len(links.links)]
        values, quotients = run(self.nodes(mpq(0), count), inputs := at_nodes(h, count), jacobians), None
        if v:
            moved = run(self.nodes(self.omega * STEP, count), inputs + at_nodes(v, count) * STEP, None)
            quotients = (moved - values) * 2**PROBE_BITS
        probe = sizes(v) if v else [], noise(quotients) if quotients else mpq(0)
        stage = Stage(self._ellipse(swept), radius, size, slope, noise(values), jacobians, *probe)
        following = interpolant(quotients.center) if quotients else None
        return Swept(
            interpolant(values.center), following, links.extended(stage, self.plan.matrix_bits, weight)
        )


def _parts(inputs: Balls, most: int) -> Iterator[slice]:
    step = max(most // NESTING, 1) * NESTING
    return (slice(start, start + step) for start in range(0, inputs.shape[0], step))


def _inputs(rim: Rim, h: Balls, radius: mpq) -> list[Sloped]:
    """Each position of h(s) + u with the slope 1. The ball of u is enclosed in a box."""
    box = rim.along(h) + disc(radius)
    return [Sloped(box[:, i], disc(mpq(1))) for i in range(box.shape[1])]
