"""Shows that the smooth models of a claim hold (Lemmas G1, G2 and G2a)."""

import math
from collections.abc import Iterable, Sequence
from functools import partial

import numpy as np
from gmpy2 import mpq

from audits.arithmetic.balls import Balls
from audits.arithmetic.matrices import Matrix
from audits.arithmetic.rationals import at_most, composed, exact, power, root, up
from audits.arithmetic.series import Series
from audits.first_level.evidence import Local
from audits.network.map import Network
from audits.network.values import Cache, Values
from audits.outcomes.failures import Rejected, within
from audits.outcomes.handling import retried
from audits.planning import generic as plan
from audits.planning.points import MATRIX_BITS
from audits.second_level.generic.passes import Family, Pasts, Powers
from audits.second_level.matrices import BITS, entry, fed_back, lead, weights
from audits.second_level.points.jets import Jets
from audits.second_level.points.models import head_stage
from witnesses.records.generic import Generic

REACH = 2  # the directions of Lemma G2 lie within so much in each coordinate


def _widened(x: Balls, radius: mpq | np.ndarray) -> Balls:
    return Balls(x.mid, x.rad - (-radius * power(x.bits) // 1), x.bits)


def _zeros(*shape: int) -> Balls:
    return Balls.points(np.zeros(shape, object), BITS)


def _box(x: Balls, widths: mpq | np.ndarray, distance: mpq, order: int) -> Series:
    """All lines from within `distance` times `widths` of x, in all directions within REACH times them."""
    zero = _zeros(1, *x.shape)
    return Series(
        [_widened(x[None], widths * distance), _widened(zero, widths * REACH), *[zero] * (order - 1)]
    )


def _still(x: Series) -> Series:
    return Series([x.terms[0], _zeros(*x.terms[0].shape)])


def _on_ball(claim: Generic, network: Network, order: int) -> Family:
    return Family(
        network, dict.fromkeys(claim.varied, _box(_zeros(1, 1), mpq(1), exact(claim.radius), order))
    )


def moving_pasts(claim: Generic, network: Network, extra: int) -> Pasts:
    """The keys and values on the ball, for every direction within REACH (Lemma G2a)."""
    top, both = plan.prefix_order(claim, network, extra), len(plan.moving(claim)) > 1
    nodes = range(-(top // 2), top - top // 2) if both else [1]
    spread = sum(math.prod(mpq(1 + abs(y), abs(x - y)) for y in nodes if y != x) for x in nodes)
    directions = [(1, node)[: len(claim.varied)] for node in nodes]
    bits = plan.prefix_bits(network, top, BITS + extra)
    sharp, wide = (
        Family.along(network, claim.varied, directions, top - 1, 1, bits),
        _on_ball(claim, network, top),
    )

    def sizes(term: Balls) -> np.ndarray:
        return (np.abs(term.mid) + term.rad).max(axis=0, keepdims=True) * power(-term.bits)

    def narrowed(center: Series, crude: Series, count: int = len(claim.bounds) + 1) -> Series:
        terms = crude.terms[-1:]
        for j, term in reversed(list(enumerate(center.terms))):
            own = _widened(_zeros(*terms[0].shape), sizes(term) * spread * REACH**j) if j else term.at(BITS)
            terms.insert(0, _widened(own, sizes(terms[0]) * top**top * exact(claim.radius)))
        return Series(terms[:count])

    center, h, found = sharp.first_residual(), wide.first_residual(), []
    for block in network.blocks:
        center = sharp.block(block, center, own := Powers())
        h = narrowed(center, wide.block(block, h, crude := Powers()), top + 1)
        found.append(own.own and crude.own and tuple(map(narrowed, own.own, crude.own)))
    return found


class _Sweep:
    """X and S of Lemma G2 after some stages, and the product P of their Jacobians with its error e."""

    def __init__(self, network: Network, radius: mpq, order: int, bits: int) -> None:
        self.gram, first = Matrix.identity(network.subject.window * network.hidden).at(bits), entry(network)
        self.radius, self.order, self.forcing = radius, order, [mpq(0)] * (order + 1)
        self.forcing[1] = 1 + (first.sharp_norm(1) if first else mpq(1))
        first = (first or self.gram).at(bits)
        self.product, self.error = first.center, first.radius

    def settled(self, h: Balls) -> Balls:
        self.radius += h.spread()
        return h.center

    def box(self, h: Balls) -> Series:
        """The input of the next stage."""
        unit, radius = power(self.gram.exponent), self.gram.radius
        squares = (max(int(n) * unit + radius, mpq(1)) for n in self.gram.mid.diagonal())
        widths = np.array(list(map(root, squares)), object).reshape(h.shape)
        return _box(h, widths, self.forcing[1] * self.radius, self.order)

    def bends(self, result: Series) -> tuple[list[mpq], mpq]:
        """Σ C_m S^m from m = 2 on, and how far the stage's Jacobian drifts on its box."""
        norms = [term.norm() for term in result.terms[2:]]
        return composed([mpq(0), mpq(0), *norms], self.forcing), 2 * norms[0] * self.forcing[1] * self.radius

    def block(self, jacobian: Matrix, result: Series, slope: mpq) -> None:
        bends, drift = self.bends(result)
        self.forcing = _total(self.forcing, bends, slope)
        jacobian = jacobian.widened(drift)
        gram = (jacobian @ self.gram @ jacobian.T).plus_identity(mpq(1)).ceiling()
        self.gram, product = gram.at(gram.bits), jacobian @ self.product
        self.product, self.error = product.center, up(self.error + product.radius)


def _total(linear: Iterable[mpq], bends: Sequence[mpq], slope: mpq) -> list[mpq]:
    return [x + y + slope * (j == 1) for j, (x, y) in enumerate(zip(linear, bends, strict=True))]


def confirm_model(claim: Generic, network: Network, pasts: Pasts, phase: int) -> None:
    with within(f"the bounds of phase {phase}"):
        retried(partial(_bounded, claim, network, pasts, phase), MATRIX_BITS, Rejected)


def _bounded(claim: Generic, network: Network, pasts: Pasts, phase: int, bits: int) -> None:
    order, model = len(claim.bounds), Local(claim.models[phase], network.dimension)
    wide, pushed = (_on_ball(claim, network, own) for own in (order, 1))
    rows, paths = network.subject.window, network.state_paths
    center, sweep = (
        Balls.of(model.center().reshape(rows, -1), BITS),
        _Sweep(network, exact(claim.radius), order, bits),
    )
    h = sweep.settled(network.entered(center, paths))
    for block, past in zip(network.blocks, pasts, strict=True):
        values = Values(paths, past and Cache(*(x.terms[0][0] if isinstance(x, Series) else x for x in past)))
        box, after = sweep.box(h), values.block(block, h)
        jets = Jets(values.traces, slice(0, rows), partial(weights, bits=bits), bits, [])
        jacobian = jets.block(block, jets.input).jacobian
        assert jacobian
        slope = (
            pushed.block(block, _still(box), Powers(past)).terms[1].norm() if plan.moving(claim) else mpq(0)
        )
        sweep.block(jacobian, wide.block(block, box, Powers(past)), slope)
        h = sweep.settled(after)

    state, logits = _box(center, mpq(1), sweep.radius, order), wide.logits(sweep.box(h))
    bends, drift = sweep.bends(wide.image(state, logits))
    kept, slope = 1 - exact(network.subject.memory), mpq(2)
    token = head_stage(network, network.head(h[-1:], network.coldness(BITS)), [], bits).jacobian.widened(
        drift / kept
    )
    gain = kept * root((token @ sweep.gram @ token.T).norm)
    for moved in claim.varied:
        steps = {
            name: Series([x.terms[0], _zeros(1, 1, 1) + mpq(name == moved)])
            for name, x in wide.changes.items()
        }
        slope += Family(network, steps).image(_still(state), _still(logits)).terms[1].norm()

    assert model.token
    at_most(
        exact(model.token.margin),
        lead(logits.terms[0][0, 0], model.token.id),
        "margin ≤ the lead on the ball",
    )
    difference = (fed_back(network, token @ sweep.product) - model.jacobian()).sharp_norm(3)
    at_most(difference + gain * sweep.error + 2 * sweep.radius, model.jacobian_error, "‖A − A′‖ + ρ′ ≤ ρ")
    total = _total((gain * x for x in sweep.forcing), bends, slope)
    for m, bound in enumerate(claim.bounds, 1):
        at_most(REACH**m * total[m], exact(bound), f"K′_{m} ≤ K_{m} (Lemma G2)")
