"""Rebuilds a curve model stage by stage, and shows that the saved one follows from it.

Each curve h_(k+1) or v_(k+1) is the exact interpolant of the midpoints of its values at the nodes.
"""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from gmpy2 import mpq

from audits.arithmetic.analytic import disc
from audits.arithmetic.arcs import Arcs
from audits.arithmetic.balls import Balls
from audits.arithmetic.chebyshev import at_nodes, distance, interpolant, noise, padded, sizes, tau
from audits.arithmetic.elementary import nth_root, power_below
from audits.arithmetic.matrices import FINE, Matrix
from audits.arithmetic.rationals import at_most, entries, exact, power, up
from audits.first_level.curves import Curved
from audits.outcomes.failures import Imprecise, Refuted, Rejected, retried, within
from audits.planning import curves as planning
from audits.planning.curves import NESTING, PROBE_BITS, Plan
from audits.second_level.curves import caps, head
from audits.second_level.curves.chains import REACH, STEP, Errors, Links, Stage, sharpened
from audits.second_level.curves.slopes import Sloped, Slopes
from audits.second_level.curves.varying import Nodes, Rim, Varying
from audits.second_level.matrices import LinearHead, fed_back, weights
from audits.second_level.points.jets import Jets, by_residual

HOPELESS = 2**16  # times its own error: if a value misses by that much more than the gap, no try will do
OF_JACOBIANS = slice(NESTING // 2, None, NESTING)  # their nodes, among those of the values


class Track(NamedTuple):
    """A curve of shape (positions, coordinates): its terms, and its values at the nodes."""

    terms: Balls
    values: Balls

    @staticmethod
    def through(values: Balls) -> "Track":
        return Track(interpolant(values.center), values.center)


class Rebuilt(NamedTuple):
    """A curve model of F, as terms. The radii of the terms add to the bounds."""

    value: Balls
    jacobian: list[Matrix]
    probe: Balls | None
    bounds: Errors
    lead: mpq | None


def confirm(maps: Varying, parameter: np.ndarray, model: Curved, following: Curved, place: str) -> None:
    """Raise Rejected unless the saved model holds for the maps."""

    def attempt(thorough: bool) -> None:
        plan = planning.plan(model.saved.hints, bool(model.probe), model.dimension, thorough=thorough)
        compare(rebuild(maps, parameter, model, plan), model, following)

    with within(place):
        retried(attempt, (False, True), Rejected, Imprecise)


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


def rebuild(maps: Varying, parameter: np.ndarray, model: Curved, plan: Plan) -> Rebuilt:
    """Lemma 23, along the saved center and direction and on the saved radius.

    The entry multiplies a state by some a ≥ 1, and the lemma starts after it, on the radius aR. By the state,
    A, ρ and ρ′ are then a times as large, and L is a² times as large.
    """
    network, bits, count = maps.network, plan.bits, NESTING * plan.nodes
    sweep = _Sweep(maps, parameter, plan, int(bool(model.probe and not model.probe.direction)))
    shape, stretch = (network.subject.window, network.width), nth_root(network.stretch, 2, bits)

    def start(curve: Balls) -> Track:
        return Track(curve.reshape(-1, *shape), at_nodes(curve, count).reshape(-1, *shape))

    center = Balls.of(model.center(), bits)
    direction = Balls.of(model.direction(), bits) if model.probe else None
    constant = network.entered(center[0], network.state_paths).reshape(1, -1)
    h = start(Balls.join([constant, network.lifted(center[1:])]))
    v = start(network.lifted(direction)) if direction else None
    for k in range(len(network.blocks)):
        h, v = sweep.block(k, h, v)
    a = stretch.upper() if network.stretch != 1 else 1
    with within("the head"):
        y, w, lead_of = sweep.head(h, v)
    e, rho, probe_error, growth, drift = sweep.links.close(a * model.radius)

    def fed(state: Balls, token: Track) -> Balls:
        length = max(state.shape[0], count)
        return network.feedback(*(x.arranged(partial(padded, count=length)) for x in (state, token.terms)))

    assert sweep.links.product
    terms = [term if a == 1 else term * stretch.matrix() for term in sweep.links.product.terms()]
    kept = 1 - exact(network.subject.memory)
    return Rebuilt(
        fed(center, y),
        [fed_back(network, term, constant=j == 0) for j, term in enumerate(terms)],
        fed(direction, w) if direction and w else None,
        Errors(kept * e, kept * a * rho, kept * a * probe_error, kept * a * a * growth, drift),
        lead_of(model.token.id, exact(model.token.margin), drift) if model.token else None,
    )


class _Sweep:
    """Takes h_k and v_k through one stage after another, and adds each stage to its links."""

    def __init__(self, maps: Varying, parameter: np.ndarray, plan: Plan, omega: int) -> None:
        self.maps, self.plan, self.count = maps, plan, NESTING * plan.nodes
        self.links = Links(plan, omega)
        self.nodes = Nodes(maps, parameter, mpq(0), self.count, plan.bits)
        self.shifted = Nodes(maps, parameter, omega * STEP, self.count, plan.bits)
        self.rim = cache(partial(Rim, maps, parameter, omega * REACH, plan.ellipse))

    def block(self, k: int, h: Track, v: Track | None) -> tuple[Track, Track | None]:
        block, bits = self.maps.network.blocks[k], self.plan.matrix_bits
        _, positions, hidden = h.values.shape
        fine, radius = cache(partial(weights, bits=FINE)), planning.ball_radius(h.terms[0])
        rounded = cache(lambda linear: sharpened(fine(linear).at(bits).filled()))
        jacobians: list[Matrix] = []

        def on_arcs(arcs: int) -> tuple[mpq, mpq]:
            """M is taken about the first term of the input."""
            rim = self.rim(arcs)
            outputs = list(Slopes(fine, rim.past(k)).block(block, _inputs(rim, h, radius)))
            moves = [rim.steer(k, x.value) - h.terms[0, i].center for i, x in enumerate(outputs)]
            return Arcs.join(moves, 1).norm().upper(), Arcs.join([x.whole for x in outputs], 1).norm().upper()

        def run(nodes: Nodes, inputs: Balls) -> Balls:
            outputs = []
            for part in self._parts(planning.BATCH // positions):
                values = nodes.values_pass(k, part)
                outputs.append(values.block(block, inputs[part].reshape(-1, hidden)))
                firsts = range(0, outputs[-1].shape[0], positions)  # each node's first row
                for first in firsts[OF_JACOBIANS] if nodes is self.nodes else ():
                    jets = Jets(values.traces, slice(first, first + positions), rounded, bits, [])
                    jacobian = jets.block(block, jets.input).jacobian
                    assert jacobian
                    jacobians.append(jacobian)
            return nodes.steer(k, Balls.join(outputs).reshape(*inputs.shape))

        return self._link(h, v, run, radius, *retried(on_arcs, planning.ARCS, Imprecise), jacobians)

    def head(self, h: Track, v: Track | None) -> tuple[Track, Track | None, Callable[[int, mpq, mpq], mpq]]:
        """Also returns what bounds a token's lead, from the token, the lead that is wanted and the drift."""
        network, middle = self.maps.network, slice(self.count // 2, self.count // 2 + 1)
        cold, bits, rules = self.nodes.coldness(middle), self.plan.matrix_bits, caps if network.cap else head
        radius = planning.ball_radius(h.terms[0]) * power_below(4 / max(cold.upper(), mpq(4)))
        typical, fine = network.head(h.values[middle, -1], cold).weights.center, partial(weights, bits=FINE)
        jacobians, reads = list[Matrix](), list[Balls]()

        def on_arcs(arcs: int) -> tuple[Sloped, tuple[mpq, mpq]]:
            rim = self.rim(arcs)
            (read,) = Slopes(fine).final(network, _inputs(rim, h, radius)[-1:])
            assert not read.linear
            scores = rules.scores(network, read, rim.coldness(), typical)
            return read, head.bounds(network, scores, read.slope * rim.coldness(), int(typical.mid.argmax()))

        def run(nodes: Nodes, inputs: Balls) -> Balls:
            outputs = []
            for part in self._parts(planning.LOGITS // network.vocabulary):
                values = network.head(inputs[part, -1], nodes.coldness(part))
                outputs.append(values.out[:, None])
                if nodes is self.nodes:
                    reads.append(values.read)
                    rule = LinearHead(network, values, OF_JACOBIANS, bits)
                    e, z = (head.row(x, rule.order[0]) for x in (network.embedding, network.output.weight))
                    rows = range(values.out.shape[0])[OF_JACOBIANS]
                    for i, jacobian in zip(rows, rule.jacobians(e, z), strict=True):
                        jets = Jets(values.traces, slice(i, i + 1), fine, bits, [])
                        jacobians.append(by_residual(network, jets.final(network, jets.input), jacobian))
            return Balls.join(outputs)

        read, limits = retried(on_arcs, planning.ARCS, Imprecise)

        def lead(token: int, wanted: mpq, drift: mpq) -> mpq:
            """The error of interpolation goes into the radii of the curve's first term."""
            curve = interpolant(Balls.join(reads))
            error = read.value.norm().upper() * tau(self.plan.ellipse, self.count)
            curve.rad[0] += error * power(curve.bits) // 1 + 1
            loss = up(read.slope.upper() * drift * head.steepest(network, token, read.gain))
            return rules.lead(network, curve, token, wanted + loss) - loss

        return *self._link(h, v, run, radius, *limits, jacobians), lead

    def _link(
        self,
        h: Track,
        v: Track | None,
        run: Callable[[Nodes, Balls], Balls],
        radius: mpq,
        size: mpq,
        slope: mpq,
        jacobians: list[Matrix],
    ) -> tuple[Track, Track | None]:
        """`run` gives the stage's values at some nodes, and at the unshifted ones it fills `jacobians`."""
        values = run(self.nodes, h.values)
        quotients = v and (run(self.shifted, h.values + v.values * STEP) - values) * 2**PROBE_BITS
        probe, probe_noise = sizes(v.terms) if v else [], noise(quotients) if quotients else mpq(0)
        self.links.extend(Stage(radius, size, slope, noise(values), jacobians, probe, probe_noise))
        return Track.through(values), Track.through(quotients) if quotients else None

    def _parts(self, most: int) -> Iterator[slice]:
        step = max(most // NESTING, 1) * NESTING
        return (slice(start, start + step) for start in range(0, self.count, step))


def _inputs(rim: Rim, h: Track, radius: mpq) -> list[Sloped]:
    """Each position of h(s) + u with the slope 1. The ball of u is enclosed in a box."""
    box = rim.along(h.terms) + disc(radius)
    return [Sloped(box[:, i], disc(mpq(1))) for i in range(box.shape[1])]
