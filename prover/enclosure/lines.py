"""A language model's Taylor coefficients along lines, in digits (Lemma G4)."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import accumulate
from typing import Any

import numpy as np
from flint import arb

from prover.arithmetic.balls import balls, exponent_above, on_grid, power, precision
from prover.arithmetic.digits import BITS, Digits, places_for
from prover.arithmetic.platform import check_platform
from prover.arithmetic.taylor import Taylor
from prover.enclosure.curves.along import moves_prefix
from prover.enclosure.descent import GUARD, SCALARS, Descent, descend
from prover.enclosure.long import Long
from prover.enclosure.powers import along, constant, first_residual, image, state_of, terms_of
from prover.enclosure.prefix import Past, stored_prefix
from prover.enclosure.values import Balls
from prover.model.setting import Setting
from prover.premises.smooth import Images, Lines
from prover.runtime.errors import Widened
from witnesses.records.intervals import Varied

LOSS_PER_BLOCK, LOSS_PER_ORDER = 12, 24  # bits, in a prefix; a first guess, which decides the time only
HEAD_PLACES = 2  # more than a block has, since sums over the vocabulary lose more

Free = Mapping[Varied, tuple[arb, Sequence[Any]]]  # each parameter's value, and its direction on each line


class _Steady(Long):
    """A product keeps the places of its factor, so terms of different precision never share a radius."""

    def product(self, weight: np.ndarray, x: Any, transposed: bool = False) -> Any:
        return super().product(weight, x, transposed).at(x.places)


class _OnLines(Balls):
    def matmul(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        count = max(len(a), len(b))
        return super().matmul(
            *(x if x.ndim < 5 else np.broadcast_to(x, (count, *x.shape[1:])) for x in (a, b))
        )


def moved_prefix(
    setting: Setting, free: Free, order: int, delay: int, accuracy: int
) -> tuple[list[Taylor], Past]:
    """The prefix's residual after each block, and its keys and values, as series of Arb's balls, about
    2^-accuracy wide. At such lengths those are as quick as digits, and lose less."""
    blocks = setting.network.prefix_blocks

    def work(descent: Descent) -> tuple[list[Taylor], Past]:
        forward = along(_OnLines(), setting, free, order, (), delay)
        found = [first_residual(forward)]
        for index in range(blocks):
            found.append(h := forward.block(index, found[-1]))
            if not (widest := max(map(arb.rad, h.terms[-1].flat))) < power(-accuracy):
                lost = descent.bits + exponent_above(widest.min(power(descent.bits)))
                raise Widened(accuracy + 2 * GUARD + lost * blocks // (index + 1))
        return found[1:], list(forward.ops.seen.values())

    return descend(work, blocks, accuracy, accuracy + LOSS_PER_BLOCK * blocks + LOSS_PER_ORDER * order)


def in_digits(past: Past, bits: int) -> Past:
    cut = partial(Digits.of, places=places_for(bits))
    return [(keys.each(cut), values.each(cut)) for keys, values in past]


def fixed_prefix(setting: Setting, accuracy: int) -> Past:
    """The stored keys and values of this accuracy, as constants."""
    return [(constant(keys, 2), constant(values, 2)) for keys, values in stored_prefix(setting, accuracy)[1]]


def dropped(x: Digits) -> arb:
    """At least the distance of each member from the midpoint, in the last two axes."""
    return arb(x.radius) * arb(x.shape[-2] * x.shape[-1]).sqrt() * power(-BITS * x.places)


def images(
    setting: Setting, varied: Sequence[Varied], lines: Lines, bits: Sequence[int], accuracy: int
) -> Images:
    """With so many bits for each power. Each stage starts from midpoints, and what that drops is the
    disturbance. A prefix that does not move is the stored one of this `accuracy`."""
    check_platform()
    places = [*accumulate(map(places_for, reversed(bits)), max)][::-1]  # a term's errors enter all later ones
    order, finest, errors = len(places) - 1, BITS * places[0], [arb(0)] * len(places)

    def graded(x: Taylor, more: int = 0) -> Taylor:
        return Taylor([term.at(own + more) for term, own in zip(x.terms, places, strict=True)])

    def settled(x: Taylor) -> Taylor:
        for j, term in enumerate((x := graded(x)).terms):
            errors[j] += dropped(term)
        return x.each(lambda term: term.center)

    with precision(finest + BITS * HEAD_PLACES + SCALARS):
        starts = zip(balls(lines.parameters), zip(*lines.directions, strict=True), strict=True)
        free = dict(zip(varied, starts, strict=True))
        if any(map(moves_prefix, varied)):
            past = moved_prefix(setting, free, order, lines.delay, finest)[1]
        else:
            past = fixed_prefix(setting, accuracy)
        forward = along(_Steady(places[0]), setting, free, order, in_digits(past, finest), lines.delay)
        state = state_of(Digits.of(lines.terms, places[0] + HEAD_PLACES), setting.subject.window, lines.delay)
        h = settled(forward.enter(state))
        for index in range(len(setting.network.blocks)):
            h = settled(forward.block(index, h))
        head = along(_Steady(places[0] + HEAD_PLACES), setting, free, order, (), lines.delay)
        logits = head.logits(graded(h[..., -1:, :], HEAD_PLACES).each(lambda term: term.center))
        found = terms_of(settled(image(head, state, logits)).each(Digits.balls))
        return Images(on_grid(found, -finest), list(map(exponent_above, errors)))  # the midpoints lie on it
