"""A language model's Jacobian on a ball, and bounds on all its derivatives there (Lemmas G2 and G2a)."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from types import SimpleNamespace
from typing import Any

import numpy as np
from flint import arb, arb_poly

from prover.arithmetic.balls import (
    balls,
    bound,
    ceiling,
    exponent_above,
    floors,
    power,
    precise,
    precision,
    sizes,
    up,
)
from prover.arithmetic.digits import BITS, Digits, places_for
from prover.arithmetic.forms import Form
from prover.arithmetic.matrices import Matrix, frobenius
from prover.arithmetic.platform import check_platform
from prover.arithmetic.rough import Rough
from prover.arithmetic.taylor import Taylor
from prover.enclosure.curves.along import moves_prefix
from prover.enclosure.descent import SCALARS
from prover.enclosure.head import Head
from prover.enclosure.lines import dropped, fixed_prefix, moved_prefix
from prover.enclosure.long import Long
from prover.enclosure.powers import along, first_residual, image
from prover.enclosure.prefix import Past
from prover.enclosure.stages import Slopes, block_stage
from prover.enclosure.values import Balls
from prover.enclosure.weights import entry_matrix
from prover.model.activations import Pointwise
from prover.model.forward import Forward
from prover.model.setting import Setting
from prover.premises.smooth import Smooth
from witnesses.numbers import Array
from witnesses.records.intervals import Varied

PLACES = places_for(150)  # of the values at the center
REACH = 2  # of the directions in each coordinate, which pays for polarization
GROWTH = 16  # bits by which a crude term grows in a block of the prefix; a guess, which decides no verdict


class OnRough(Balls):
    """Tensors are `Rough`, and scalars are balls."""

    xp = SimpleNamespace(concatenate=Rough.concatenate)

    def constant(self, array: np.ndarray | Array) -> Any:
        return Rough.of(balls(array) if isinstance(array, Array) else array)

    def table(self, numbers: np.ndarray) -> Any:
        return Rough.of(numbers)

    def product(self, weight: np.ndarray, x: Any, transposed: bool = False) -> Any:
        return x.through(weight if transposed else weight.T)

    def matmul(self, a: Any, b: Any) -> Any:
        return a @ b

    def softmax(self, scores: Any, visible: np.ndarray | None = None) -> Any:
        return scores.by_arb(partial(Balls().softmax, visible=visible))

    def apply(self, function: Pointwise, x: Any) -> Any:
        return x.by_arb(partial(function.on_balls, Balls()))


def _spread(nodes: Sequence[int]) -> arb:
    """At least the sum of the absolute coefficients of Lagrange's polynomials at these nodes."""
    return sum(
        math.prod((arb(1 + abs(y)) / abs(x - y) for y in nodes if y != x), start=arb(1)) for x in nodes
    )


def _moving(setting: Setting, values: Mapping[Varied, arb], order: int, bits: int) -> tuple[Past, Past]:
    """Lemma G2a. The keys and values at these parameters, and series that hold them within 2^-bits."""
    moving = {name: x for name, x in values.items() if moves_prefix(name)}
    network, steering, radius = setting.network, setting.subject.steering, power(-bits)
    first = min(network.blocks_before(steering[x].layer + 1) if isinstance(x, int) else 0 for x in moving)
    blocks = max(network.prefix_blocks - first, 1)
    top = order + math.ceil(GROWTH * blocks / (bits - 32))
    nodes = range(-(top // 2), top - top // 2) if len(moving) > 1 else [0]
    lines = dict(zip(moving, zip(moving.values(), ([1] * len(nodes), nodes), strict=False), strict=True))
    residuals, exact = moved_prefix(setting, lines, top - 1, 1, BITS * PLACES)
    box = {name: (x + arb(0, radius), [arb(0, REACH)]) for name, x in moving.items()}
    wide, spread = along(Balls(), setting, box, top), _spread(nodes)

    def narrowed(center: Taylor, crude: Taylor, count: int = order + 1) -> Taylor:
        terms = crude.terms[len(center.terms) :]
        for j, term in reversed(list(enumerate(center.terms))):
            own = balls(sizes(term).max(0, keepdims=True)) * arb(0, spread * REACH**j) if j else term
            terms.insert(0, own + terms[0] * arb(0, top**top * radius) if terms else own)
        return Taylor(terms[:count])

    h = first_residual(wide)
    for index, center in enumerate(residuals):
        h = narrowed(center, wide.block(index, h), top + 1)
    pairs = zip(exact, wide.ops.seen.values(), strict=True)
    return exact, [(narrowed(k, keys), narrowed(v, rows)) for (k, v), (keys, rows) in pairs]


def _box(x: Digits, widths: np.ndarray, distance: arb, order: int) -> Taylor:
    """All lines from within `distance` times `widths` of x, in all directions within REACH times them."""
    zero = Rough.of(np.zeros(x.shape))
    terms = Rough.of(x).widened(widths * bound(distance)), zero.widened(REACH * widths), *[zero] * (order - 1)
    return Taylor([term[None, None] for term in terms])


def _still(x: Taylor) -> Taylor:
    """The same first term, at rest to the first order."""
    return Taylor([x.terms[0], Rough.of(np.zeros(x.terms[0].shape))])


class _Sweep:
    """X and S of Lemma G2 after some stages, and the product P of their Jacobians with its error e."""

    def __init__(self, entry: Matrix | None, size: int, radius: arb, order: int) -> None:
        self.gram, self.radius, self.order = Form.round(size, arb(1)), radius, order
        self.forcing = arb_poly([0, 1 + (entry.norm(1) if entry else 1)])
        self.product, self.error = (Matrix(entry.mid), entry.rad) if entry else (Matrix(np.eye(size)), arb(0))

    def settled(self, h: Digits) -> Digits:
        self.radius += dropped(h := h.at(PLACES))
        return h.center

    def box(self, h: Digits) -> Taylor:
        """The input of the next stage."""
        widths = up(np.sqrt(np.maximum(self.gram.matrix.mid.diagonal(), 1))).reshape(h.shape)
        return _box(h, widths, self.forcing[1] * self.radius, self.order)

    def linked(self, jacobian: Matrix, result: Taylor) -> tuple[Matrix, arb_poly]:
        """The stage's Jacobian on its box, and Σ C_m S^m from m = 2 on."""
        norms = [frobenius(term.sizes) for term in result.terms[2:]]
        drift = 2 * norms[0] * self.forcing[1] * self.radius
        bends = arb_poly([0, 0, *norms])(self.forcing).truncate(self.order + 1)
        return Matrix(jacobian.mid, jacobian.rad + drift), bends

    def block(self, jacobian: Matrix, result: Taylor, slope: arb) -> None:
        jacobian, bends = self.linked(jacobian, result)
        self.forcing += bends + arb_poly([0, slope])
        self.gram = Form.above(self.gram.pulled(lambda x: x @ jacobian.T), arb(1))
        product = jacobian @ self.product
        self.product, self.error = Matrix(product.mid), self.error + product.rad


@precise
def smooth(
    setting: Setting,
    varied: Sequence[Varied],
    parameters: Array,
    center: Array,
    bits: int,
    order: int,
    accuracy: int,
) -> Smooth:
    """Up to this order, within 2^-bits of the center and of the parameters.

    A prefix that does not move is the stored one of this `accuracy`.
    """
    check_platform()
    network, subject, radius = setting.network, setting.subject, power(-bits)
    values, moving = dict(zip(varied, balls(parameters), strict=True)), any(map(moves_prefix, varied))
    centers, series = (
        _moving(setting, values, order, bits) if moving else [fixed_prefix(setting, accuracy)] * 2
    )
    rough = [(keys.each(Rough.of), rows.each(Rough.of)) for keys, rows in series]

    def on_boxes(order: int, steps: Mapping[Varied, Any]) -> Forward:
        lines = {name: (x + arb(0, radius), [steps.get(name, 0)]) for name, x in values.items()}
        past = [(Taylor(k.terms[: order + 1]), Taylor(v.terms[: order + 1])) for k, v in rough]
        return along(OnRough(), setting, lines, order, past)

    wide, pushed = (on_boxes(own, dict.fromkeys(varied, arb(0, REACH))) for own in (order, 1))
    past = [(Digits.of(k.terms[0][0, 0], PLACES), Digits.of(v.terms[0][0, 0], PLACES)) for k, v in centers]
    state = Digits.of(center, PLACES).reshape(subject.window, -1)
    with precision(BITS * PLACES + SCALARS):
        exact = Forward(Long(PLACES, past), network, subject, values)
        h = exact.enter(state)
        sweep = _Sweep(entry_matrix(network, subject.window), h.size, radius, order)
        for index, block in enumerate(network.blocks):
            stage, box = block_stage(exact, index, h := sweep.settled(h)), sweep.box(h)
            slope = frobenius(pushed.block(index, _still(box)).terms[1].sizes) if moving else arb(0)
            sweep.block(stage.jacobian.plus_identity(float(block.residual)), wide.block(index, box), slope)
            h = exact.leave(index, h, stage.value)
    axes = [on_boxes(1, {name: 1}) for name in varied]
    return _head(sweep, Forward(Balls(), network, subject, values), wide, axes, state, sweep.settled(h))


def _head(
    sweep: _Sweep, exact: Forward, wide: Forward, axes: Sequence[Forward], state: Digits, h: Digits
) -> Smooth:
    """The last stage. In each of `axes` one parameter moves."""
    x = _box(state, np.ones(state.shape), sweep.radius, sweep.order)
    logits = wide.logits(sweep.box(h)[..., -1:, :])
    unused = Slopes(Matrix(np.full((h.size, 1), 2.0**-64)), power(-56))  # a set for the head's bend
    jacobian = Head(exact, h.balls(), unused).stage.jacobian * (1 - exact.memory)
    jacobian, bends = sweep.linked(jacobian, image(wide, x, logits))
    slope = sum(frobenius(image(axis, _still(x), _still(logits)).terms[1].sizes) for axis in axes)
    gain, whole = sweep.gram.norm(jacobian.T), jacobian @ sweep.product
    total = sweep.forcing * gain + bends + arb_poly([0, 2 + slope])
    z, carry = logits.terms[0].reshape(-1), float(exact.memory)
    token, unseen = int(z.mid.argmax()), state.size - state.shape[1]
    return Smooth(
        bounds=[exponent_above(total[m] * REACH**m + 1) for m in range(1, sweep.order + 1)],
        jacobian=np.pad(whole.mid, ((unseen, 0), (0, 0))),
        jacobian_error=ceiling(
            whole.rad + gain * sweep.error + 2 * (abs(exact.memory - carry) + sweep.radius)
        ),
        carry=carry,
        shift=state.shape[1] * bool(unseen),
        token=token,
        margin=float(np.delete(floors(z[token : token + 1] + -z), token).min()),
    )
