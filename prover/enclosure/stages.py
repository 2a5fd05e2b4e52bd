"""One stage of Lemma 7: a body behind an optional norm, at the center and on a set about it."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from flint import arb

from prover.arithmetic.ellipsoids import Ellipsoid, joined
from prover.arithmetic.matrices import Matrix
from prover.enclosure.calculus import Calculus
from prover.enclosure.jets import WHOLE_SET, Jet, Room
from prover.enclosure.values import Balls
from prover.model.forward import Forward, Tensor
from prover.model.norms import Norm, Normalization

Body = Callable[[Tensor, Matrix | None], Jet]  # from its input at the center, and the axes of its set


@dataclass(frozen=True)
class Slopes:
    """The set Y_k of Lemma 7, and a bound on the norms of its points."""

    axes: Matrix
    reach: arb

    @staticmethod
    def of(ellipsoid: Ellipsoid) -> "Slopes":
        return Slopes(ellipsoid.axes, ellipsoid.reach)


@dataclass(frozen=True)
class Stage:
    """The body's value and its Jacobian by the stage's input. On a set Y also Jacobian · Y, and a bend."""

    value: Tensor
    jacobian: Matrix
    image: Matrix | None = None
    bend: Ellipsoid | None = None
    room: Room = WHOLE_SET


def stage(ops: Balls, norm: Norm | None, body: Body, h: Tensor, slopes: Slopes | None) -> Stage:
    n = Normalization(ops, norm, h) if norm else None
    if slopes is None:
        jet = body(n.value if n else h, None)
        return Stage(jet.value, n.before(jet.jacobian) if n else jet.jacobian)
    if n is None:
        jet = body(h, slopes.axes)
        return Stage(jet.value, jet.jacobian, jet.jacobian @ slopes.axes, jet.bends[0])
    share, rest = n.bend(slopes.axes, slopes.reach, inner := n.after(slopes.axes))
    jet = body(n.value, joined(inner * (1 + share), rest))
    image = jet.jacobian @ inner
    parts = *jet.bends, Ellipsoid.of(joined(image * share, jet.jacobian @ rest))
    return Stage(jet.value, n.before(jet.jacobian), image, Ellipsoid.sum(parts))


def block_stage(forward: Forward, index: int, h: Tensor, slopes: Slopes | None = None) -> Stage:
    """The body of block `index`, behind its norm."""
    block, ops, rooms = forward.network.blocks[index], forward.ops, [WHOLE_SET]
    assert isinstance(ops, Balls)
    found = stage(ops, block.norm, lambda x, axes: block.body(Calculus(ops, axes, rooms), Jet(x)), h, slopes)
    return replace(found, room=min(rooms))
