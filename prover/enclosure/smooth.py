"""A language model's Taylor coefficients along lines, and bounds on all its derivatives (Lemma G2)."""

import functools
from collections.abc import Sequence

import numpy as np
from flint import arb, arb_poly

from prover.arithmetic.balls import (
    balls,
    exponent_above,
    floor,
    largest,
    length,
    midpoints,
    on_grid,
    power,
    precision,
)
from prover.arithmetic.digits import BITS, Digits, places_for
from prover.arithmetic.forms import Form
from prover.arithmetic.matrices import Matrix
from prover.arithmetic.platform import check_platform
from prover.arithmetic.taylor import Taylor
from prover.enclosure.curves.along import moves_prefix
from prover.enclosure.descent import SCALARS, Descent
from prover.enclosure.long import Long
from prover.enclosure.powers import along, constant, prefix_of, state_of, terms_of
from prover.enclosure.prefix import Past, after_prefix, stored_prefix
from prover.enclosure.stages import block_stage
from prover.enclosure.values import Balls
from prover.enclosure.weights import entry_matrix
from prover.model.forward import Forward
from prover.model.setting import Setting
from prover.premises.smooth import Images, Lines, Smooth
from witnesses.numbers import Array
from witnesses.records.intervals import Varied

LOSS = 28  # bits that a series loses in a block of a prefix; a guess, which decides no verdict
HEAD_PLACES = 2  # more than a block has, since sums over the vocabulary lose more
ROUGH = 96  # bits of the balls of a bound
REACH = 2  # of the directions in each coordinate, which pays for polarization
SLOPES = -2, -1, 0, 1, 2  # of the directions (1, t) that stand for all those of two parameters
SPREAD = 8  # at least the sum of the coefficients of Lagrange's polynomials at these nodes


def images(setting: Setting, varied: Sequence[Varied], lines: Lines, bits: int, accuracy: int) -> Images:
    """With so many bits. Each stage starts from midpoints, and what that drops is the disturbance.

    A prefix that does not move is the stored one of this `accuracy`.
    """
    check_platform()
    places, network, order = places_for(bits), setting.network, lines.terms.shape[2] - 1
    early = places + places_for(LOSS * network.prefix_blocks) * any(map(moves_prefix, varied))
    with precision(BITS * (early + HEAD_PLACES) + SCALARS):
        starts = zip(balls(lines.parameters), zip(*lines.directions, strict=True), strict=True)
        free, dropped = dict(zip(varied, starts, strict=True)), []

        def at(places: int, past: Past) -> Forward:
            return along(Long(places), setting, free, order, past)

        def settled(x: Taylor, places: int) -> Taylor:
            x = x.each(lambda term: term.at(places))
            size = arb(x.shape[-2] * x.shape[-1]).sqrt() * power(-BITS * places)
            dropped.append(largest(arb(term.radius) for term in x.terms) * size)
            return x.each(lambda term: term.center)

        if early > places:
            past = prefix_of(at(early, []))
        else:
            stored = stored_prefix(setting, accuracy)[1]
            past = [(constant(keys, 2), constant(values, 2)) for keys, values in stored]
        past = [(k.each(lambda t: t.at(places)), v.each(lambda t: t.at(places))) for k, v in past]
        forward, fine = at(places, past), places + HEAD_PLACES
        state = state_of(Digits.of(lines.terms, fine), setting.subject.window)
        h = settled(forward.enter(state), places)
        for index in range(len(network.blocks)):
            h = settled(forward.block(index, h), places)
        head, h = at(fine, []), h[..., -1:, :].each(lambda term: term.at(fine).center)
        image = settled(head.advance(state, head.soft_token(head.logits(h))), places)
        found = on_grid(terms_of(image.each(Digits.balls)), -BITS * places)  # on which the midpoints lie
        return Images(found, exponent_above(sum(dropped)))


def _moving_past(setting: Setting, values: dict[Varied, arb], order: int, bits: int) -> Past:
    """Series that hold the keys and values for these balls of parameters, and all directions in reach."""
    moving = [name for name in values if moves_prefix(name)]
    with precision(bits + ROUGH):
        passes = []
        for direction in [(1, slope) for slope in SLOPES] if len(moving) > 1 else [(1,)]:
            lines = {name: (values[name], [step]) for name, step in zip(moving, direction, strict=True)}
            passes.append(prefix_of(along(Balls(), setting, lines, order, [])))

    def hull(parts: Sequence[Taylor]) -> Taylor:
        first, *others = zip(*(part.terms for part in parts), strict=True)
        spread, union = SPREAD if len(moving) > 1 else 1, np.frompyfunc(arb.union, 2, 1)
        terms = (functools.reduce(union, own) * arb(0, spread * REACH**j) for j, own in enumerate(others, 1))
        return Taylor([first[0], *terms])

    return [(hull([k for k, _ in layer]), hull([v for _, v in layer])) for layer in zip(*passes, strict=True)]


def _box(x: np.ndarray, distance: arb, order: int) -> Taylor:
    """All lines from within `distance` of x, in all directions in reach."""
    terms = [x + arb(0, distance.upper()), *(np.full(x.shape, arb(0, REACH * (not j))) for j in range(order))]
    return Taylor([term[None, None] for term in terms])


def _composed(image: Taylor, majorant: arb_poly, least: int) -> arb_poly:
    """Σ C_m U^m from m = `least` on, with the C_m that a stage shows on a box."""
    sizes = [length(term) for term in image.terms[least:]]
    return arb_poly([0] * least + sizes)(majorant).truncate(len(image.terms))


def smooth(
    setting: Setting, varied: Sequence[Varied], parameters: Array, center: Array, bits: int, order: int
) -> Smooth:
    """Up to this order, within 2^-bits of the center and of the parameters, which the setting must have."""
    check_platform()
    network, radius, tau = setting.network, power(-bits), arb_poly([0, 1])
    with precision(bits + ROUGH):
        values = {name: x + arb(0, radius) for name, x in zip(varied, balls(parameters), strict=True)}
    moving = _moving_past(setting, values, order, bits) if any(map(moves_prefix, varied)) else None
    state = balls(center).reshape(setting.subject.window, -1)

    def sweep(descent: Descent, exact: Forward) -> Smooth:
        h = exact.enter(exact.ops.constant(state))
        with precision(ROUGH):
            rough = (
                (x.at(min(x.places, places_for(ROUGH))).balls() for x in pair) for pair in exact.ops.past
            )
            past = moving or [(constant(keys, 2), constant(rows, 2)) for keys, rows in rough]
            lines = {name: (value, [arb(0, REACH)]) for name, value in values.items()}
            wide = along(Balls(), setting, lines, order, past)
        entry = entry_matrix(network, len(state))
        forcing = tau * (1 + (entry.norm(1) if entry else 1))
        gram = Form.round(h.size, arb(1))
        for index, block in enumerate(network.blocks):
            stage = block_stage(exact, index, h)
            with precision(ROUGH):
                majorant = forcing * gram.gain + tau
                image = wide.block(index, _box(h.balls(), majorant[1] * radius, order))
                forcing += _composed(image, majorant, 2) + tau * length(image.terms[1]) * bool(moving)
                jacobian = stage.jacobian.plus_identity(float(block.residual))
                turned = Matrix(
                    jacobian.mid.T, jacobian.rad + 2 * length(image.terms[2]) * majorant[1] * radius
                )
                gram = Form.above(gram.pulled(lambda x, turned=turned: x @ turned), arb(1))  # type: ignore[misc]
            h = descent.settled(exact, index, exact.leave(index, h, stage.value))
        with precision(ROUGH):
            majorant = forcing * gram.gain + 2 * tau
            logits = wide.logits(_box(h.balls()[-1:], majorant[1] * radius, order))
            image = wide.advance(_box(state, radius, order), wide.soft_token(logits))
            total, z = _composed(image, majorant, 1) + tau, logits.terms[0].ravel()
            token = int(midpoints(z).argmax())
            bounds = [exponent_above(total[m] * REACH**m + 1) for m in range(1, order + 1)]
            return Smooth(bounds, token, floor(z[token] - largest(np.delete(z, token))))

    return after_prefix(setting, sweep)
