"""From a network, a point and a set about it to bounds on the whole map (Lemma 7)."""

import contextlib
import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
from flint import arb

from prover.arithmetic.balls import balls, ceiling, floor, length, point, precise, require
from prover.arithmetic.ellipsoids import Ellipsoid
from prover.arithmetic.matrices import Matrix
from prover.arithmetic.platform import check_platform
from prover.enclosure.descent import Descent, at_head
from prover.enclosure.head import Head
from prover.enclosure.jets import Room
from prover.enclosure.prefix import after_prefix
from prover.enclosure.stages import Slopes, Stage, block_stage
from prover.enclosure.weights import entry_matrix
from prover.model.forward import Forward
from prover.model.network import Block
from prover.model.setting import Setting
from prover.premises.local import Axes, LocalModel, SetModel, Shape
from prover.runtime.errors import TRY_NEARBY, NotProved
from witnesses.numbers import Array

RADII = [2.0**-bits for bits in (20, 26, 32, 40, 48)]  # of a validity ball
_Link = tuple[Block, Stage, arb]  # a block with its stage, and the reach of Y_k


@dataclass(frozen=True)
class Expansion:
    """Lemma 7 for the soft token G: DG(c + sv) w lies within `rounding` of `jacobian` · w + s · `bend`.

    That holds for s up to the share of `room`.
    """

    head: Head
    image: np.ndarray  # F(c), as balls
    jacobian: Matrix
    bend: Ellipsoid
    rounding: arb
    room: Room


def _forward_sweep(
    state: np.ndarray, slopes: Slopes, descent: Descent, forward: Forward
) -> tuple[list[_Link], np.ndarray, Slopes]:
    """From the set at the first block: the blocks' links, the last residual and its set."""
    h, links = forward.enter(forward.ops.constant(state)), []
    for index, block in enumerate(forward.network.blocks):
        stage = block_stage(forward, index, h, slopes)
        assert stage.image and stage.bend
        h = descent.settled(forward, index, forward.leave(index, h, stage.value))
        links.append((block, replace(stage, image=None), slopes.reach))  # the way back needs no image
        image = slopes.axes + stage.image if block.residual else stage.image
        slopes = Slopes.of(Ellipsoid.sum([Ellipsoid.of(image), stage.bend]))
    return links, h.balls(), slopes


def expansion(setting: Setting, center: Array, first: Slopes) -> Expansion:
    check_platform()
    state = balls(center).reshape(setting.subject.window, -1)
    entry = entry_matrix(setting.network, len(state))
    slopes = Slopes.of(Ellipsoid.of(entry @ first.axes)) if entry else first
    links, h, slopes = after_prefix(setting, functools.partial(_forward_sweep, state, slopes))
    forward = at_head(setting)
    head, room = Head(forward, h, slopes), min(stage.room for _, stage, _ in links)
    product, rounding = Matrix(head.stage.jacobian.mid), head.stage.jacobian.rad * slopes.reach

    def bends() -> Iterator[Ellipsoid]:
        """The way back, on which `product` runs through B_n−1 to B_0."""
        nonlocal product, rounding
        assert head.stage.bend
        yield head.stage.bend
        while links:
            block, stage, reach = links.pop()
            assert stage.bend
            yield stage.bend.image(product)
            earlier = product + product @ stage.jacobian if block.residual else product @ stage.jacobian
            product, rounding = Matrix(earlier.mid), rounding + earlier.rad * reach

    bend = Ellipsoid.sum(bends())
    if entry:
        earlier = product @ entry
        product, rounding = Matrix(earlier.mid), rounding + earlier.rad * first.reach
    return Expansion(head, forward.advance(state, head.stage.value).ravel(), product, bend, rounding, room)


def _whole(setting: Setting, part: Matrix) -> Matrix:
    """From the soft token to the state: 1 − β times these rows, as the last of the window."""
    scaled = part * (1 - arb(float(setting.subject.memory)))
    return Matrix(np.pad(scaled.mid, (((setting.subject.window - 1) * len(part.mid), 0), (0, 0))), scaled.rad)


def _on_ball(setting: Setting, center: Array, radius: float) -> LocalModel:
    subject, dimension = setting.subject, center.shape[0]
    found = expansion(setting, center, Slopes(Matrix(np.eye(dimension) * radius), arb(radius)))
    kept = 1 - found.head.forward.memory
    bend = found.bend.gram.norm(1).sqrt() / radius
    require(radius == RADII[-1] or bend < found.jacobian.size / 8 + 2.0**-10, "the ball is too wide")
    require(radius * found.room.share >= RADII[-1], f"{found.room.tie}; {TRY_NEARBY}")
    share = 2.0 ** (math.frexp(found.room.share)[1] - 1)  # a power of two, so that the radius is exact
    value, jacobian = point(found.image), _whole(setting, found.jacobian)
    token, margin, margin_gain = found.head.lead()
    return LocalModel(
        center=center,
        radius=radius * share,
        value=value,
        value_error=ceiling(length(found.image - balls(value))),
        jacobian=jacobian.mid,
        jacobian_error=ceiling(kept * found.rounding / radius + jacobian.rad),
        growth=ceiling(kept * bend / radius),
        token=token,
        margin=floor(margin + (1 - arb(share)) * margin_gain),
        margin_gain=margin_gain * share,
        carry=float(subject.memory),
        shift=setting.network.width if subject.window > 1 else 0,
    )


@precise
def local_model(setting: Setting, center: Array) -> LocalModel:
    """On the first of the RADII that is narrow enough for the bends not to feed on themselves."""
    for radius in RADII[:-1]:
        with contextlib.suppress(NotProved):
            return _on_ball(setting, center, radius)
    return _on_ball(setting, center, RADII[-1])


@precise
def set_model(setting: Setting, center: Array, shape: Shape, logit_error: float) -> SetModel:
    slopes = Slopes.of(Ellipsoid.shaped(shape.axes, shape.floor))
    found, memory = expansion(setting, center, slopes), arb(float(setting.subject.memory))
    require(found.room.share > 0, found.room.tie)
    token = found.jacobian @ slopes.axes
    moved = Matrix(np.concatenate([slopes.axes.mid[len(token.mid) :], token.mid]), token.rad + found.rounding)
    parts = (
        moved * (1 - memory) + slopes.axes * memory,
        _whole(setting, found.bend.axes),
        _whole(setting, found.head.noise(logit_error).axes),
    )
    image, bend, noise = (Axes(part.mid, ceiling(part.rad)) for part in parts)
    leader, margin, gain = found.head.lead()
    return SetModel(
        image=image,
        bend=bend,
        noise=noise,
        logit_error=logit_error,
        token=leader,
        margin=margin,
        margin_gain=gain,
        room=found.room.share,
    )


@precise
def approximate_value(setting: Setting, center: Array) -> Array:
    """F(center) to about 70 bits. It only serves to choose centers."""
    state, head = balls(center).reshape(setting.subject.window, -1), at_head(setting)
    h = after_prefix(setting, lambda descent, forward: descent.through(forward, forward.ops.constant(state)))
    return point(head.advance(state, head.soft_token(head.logits(h[-1:].balls()))).ravel())
