"""The plan for windows, regions, flips and folds: ellipses, degrees and precisions, which floats choose."""

import math
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from gmpy2 import mpq

from audits.arithmetic.analytic import face
from audits.arithmetic.balls import Balls
from audits.arithmetic.logarithms import power_below
from audits.arithmetic.matrices import FINE, NORMAL, SHORT, Matrix
from audits.arithmetic.rationals import exact, magnitude, power, root_below
from audits.network.map import Network
from audits.network.tensors import ROWS
from audits.outcomes.failures import Rejected, require
from audits.planning import effort, memory
from witnesses.archive import Archive
from witnesses.records.claims import Norms
from witnesses.records.intervals import CurveModel, Hints, Region, Window

ARCS = 48, 96, 192  # of each try at a stage
LONG_CENTER = 40  # terms beyond which a stage is first tried on 96 arcs
HEAD_ARCS = 16  # the head has many entries, and is seldom the narrowest stage
REAL_ARCS = 8, 48, 192  # and at the slopes of a moving prefix
BATCH = 108  # rows of a block's input at a time, or the positions of three nodes
LOGITS = 2**21  # at a time, or those of three nodes
LOSS_PER_BLOCK = 11  # bits of a moving prefix: a first guess
FIXED_GUARD = 32  # bits of a fixed prefix below its accuracy
PREFIX_GUARD = 48  # bits of a moving prefix's values below their target
PREFIX_BATCH = 160  # rows of a block's input in one of its tasks, or the positions of one node
MAX_PREFIX_NODES, MAX_PREFIX_GRID = 480, 2**13  # on one axis, and in all
MAX_NODES, MAX_GRID = 192, 384  # likewise, of a matrix curve
GRIDS = {1: 2048, 2: 128}  # nodes on each axis on which a close lead is bounded, by the number of axes
WIDEST = 32  # log₂ of the widest ellipse
NESTING = 3  # every third node of the values is a node of the Jacobians
SHORTFALL = 0.25  # bits of a first try against the hints, so that its ellipses are narrower
FINE_SHARE = power(-65)  # of L. Both L and the effect of rounding grow with G, so a ρ below this needs FINE.
LEG = 12  # blocks in one task
SMALL = 128  # coordinates up to which fine matrices cost little
PROBE_BITS = 96  # η = 2^-96
PROBE_ACCURACY = 176  # of the prefix, for a probe
# In Jacobians of a local model: the Jacobian at a node, the values at a node, and the bounds on an arc.
NODE_COST, VALUE_COST, ARC_COST = 1 / 4, 1 / 16, 1 / 24
PREFIX_NODES = 40  # on each axis of a moving prefix, typically


class Plan(NamedTuple):
    ellipses: list[tuple[mpq, ...]]  # of each stage, for each axis
    nodes: list[tuple[int, ...]]  # likewise, of the Jacobians
    bits: int  # after the point, of values
    matrix_bits: int
    arcs: tuple[int, ...]
    spare: mpq  # the part of L that the head's μ may take. It raises the other bounds in the same ratio.


def prefix_accuracy(hints: Hints, probed: bool) -> int:
    return max(hints.value_bits + 24, PROBE_ACCURACY if probed else 0)


def prefix_width(hints: Hints, axis: int, axes: int, half: mpq) -> float:
    """log₂ of the first ellipse to try for a prefix whose parameter moves by `half` each way."""
    return max(min(_widths(hints)[axis::axes]), min(-magnitude(half), WIDEST))


def plan(saved: CurveModel, dimension: int, axes: int, *, thorough: bool) -> Plan:
    """Each stage reaches about its hinted τ on each axis, on the narrowest ellipse that needs no more nodes.

    A thorough plan is for a second try: it keeps further from the singularities, and is more accurate.
    """
    hints, probed = saved.hints, bool(saved.probe)
    widths, counts, extra = [], [], 8 if thorough else -SHORTFALL
    for hinted in _widths(hints):
        values = min(_reached(hinted, hints.value_bits), hints.value_bits + 32) + extra
        jacobians = min(_reached(hinted, hints.jacobian_bits), FINE) + extra
        low, high = 0.0, hinted * (0.8 if thorough else 1)
        count = _nested(high, values, jacobians)
        require(count <= MAX_NODES, f"the hints ask for more than {MAX_NODES} nodes")
        for _ in range(12):  # bisections
            middle = (low + high) / 2
            low, high = (low, middle) if _nested(middle, values, jacobians) <= count else (middle, high)
        widths.append(high)
        counts.append(count)
    # The bits by which the last term of a stage's input grows on its ellipse.
    rise = math.ceil(NESTING * max(map(operator.mul, widths, [*counts[:axes], *counts])))
    bits = max(prefix_accuracy(hints, probed) + 16, rise + 40 + PROBE_BITS * probed)
    fine = thorough or dimension <= SMALL or exact(saved.jacobian_error) < exact(saved.growth) * FINE_SHARE
    arcs = ARCS[max(saved.center.shape[:-1]) > LONG_CENTER : 4 - axes]  # two axes double what an arc takes
    spare = mpq(0) if thorough else exact(saved.growth) / 64
    stages = [slice(start, start + axes) for start in range(0, len(counts), axes)]
    ellipses, nodes = [tuple(map(ellipse_of, widths[x])) for x in stages], [tuple(counts[x]) for x in stages]
    require(max(map(math.prod, nodes)) <= MAX_GRID, f"the hints ask for more than {MAX_GRID} nodes")
    return Plan(ellipses, nodes, bits, FINE if fine else NORMAL, arcs, spare)


def _nested(width: float, values: float, jacobians: float) -> int:
    return max(nodes_for(width, jacobians), -(-nodes_for(width, values) // NESTING))


def head_weight(plan: Plan, bend: mpq) -> mpq:
    """A μ for the head that uses little of the saved L, given C. Its errors may then be that much larger."""
    return plan.spare / bend if bend else mpq(0)


def principal(weights: np.ndarray) -> Matrix:
    """Nearly orthonormal columns, of which the first few nearly span the columns of these integers."""
    floats = weights.astype(float)
    floats /= np.abs(floats).max(0) + 1
    return Matrix(
        np.ldexp(np.linalg.eigh(floats @ floats.T)[1][:, ::-1], FINE - 1).astype(np.int64), 1 - FINE
    )


def product_bits(size: mpq, allowed: mpq) -> int:
    """The fewest with which a product of that size errs by about what is allowed."""
    return SHORT if size < allowed * 2**15 else NORMAL if size < allowed * 2**32 else FINE


def legs(network: Network) -> list[range]:
    """The blocks of each task."""
    count = len(network.blocks)
    return [range(start, min(start + LEG, count)) for start in range(0, count, LEG)]


def narrowing(width: float) -> Iterator[float]:
    """The log₂ of ever narrower ellipses, down to the first below 1/4."""
    yield width
    while width >= 1 / 4:
        yield (width := width * 15 / 16)


def ball_radius(first: Balls) -> mpq:
    """r of Lemma 22, from the first term of the residual."""
    square = mpq((first.mid * first.mid).sum(-1).min(), first.shape[-1]) * power(-2 * first.bits)
    return power_below(max(root_below(square), power(-40))) * power(-16)


def ellipse_of(width: float) -> mpq:
    """A short number near 2^width, and above 1."""
    return 1 + max(round((2**width - 1) * 2**16), 1) * power(-16)


def nodes_for(width: float, bits: float) -> int:
    """The least number of nodes with τ ≤ 2^-bits on the ellipse 2^width."""
    return max(math.ceil((bits + 2 - math.log2(2**width - 1)) / width), 1) + 1


def _reached(width: float, bits: int) -> float:
    """−log₂ of the τ with which a stage reaches these bits, and at least 2."""
    return max(width * (nodes_for(width, bits) - 1) + math.log2(2**width - 1) - 2, 2)


def _widths(hints: Hints) -> list[float]:
    ellipses = [exact(ellipse) for ellipse in hints.ellipses]
    require(bool(ellipses) and min(ellipses) > 1 + power(-10), "the hinted ellipses are not all above 1")
    return [math.log2(min(ellipse, power(WIDEST))) for ellipse in ellipses]


def first_seconds(archive: Archive) -> float:
    claim: Any = archive.claim
    if isinstance(claim, Window | Region):
        pieces: list[Any] = claim.pieces
        return _joints(claim.region() if isinstance(claim, Window) else claim) + sum(
            _cycle(p.phases, 1, len(p.cells), (cell.norms for cell in p.cells)) for p in pieces
        )
    return _cycle(claim.phases, len(claim.cells) + 2, len(claim.cells), (end.norms for end in claim.ends))


def _joints(region: Region) -> float:
    """A piece's first center is evaluated once for each piece that it touches, which may be all of them."""
    ends = np.array([[list(map(exact, side)) for side in piece.box] for piece in region.pieces], object)
    reaching = (ends[:, None, :, 0] <= ends[None, :, :, 1]).all(-1)
    shapes = (piece.phases[0].center.shape for piece in region.pieces)
    costs = [1e-4 * sum(shape[:-1]) + 1e-5 * math.prod(shape) for shape in shapes]
    return float(((reaching & reaching.T).sum(1) - 1) @ costs)


def _cycle(phases: Sequence[CurveModel], passes: int, cells: int, norms: Iterable[Norms]) -> float:
    size, ranks = phases[0].center.shape[-1], [phase.left.shape[-1] for phase in phases]
    cores = max(math.prod(phase.core.shape[:-2]) for phase in phases)
    terms = max(n for phase in phases for n in (1, *phase.core.shape[:-2], *phase.center.shape[:-1]))
    apart = max(math.prod(phase.center.shape[:-1]) for phase in phases) * (2e-5 + 1e-9 * terms * size)
    steps = sum(effort.step(size, p.left.shape[-1], (p.center, p.left, p.core, p.right)) for p in phases)
    restrictions = 2e-6 * terms**2 + len(phases) * (apart + cores * (1e-4 + 1e-9 * terms * max(ranks) ** 2))
    return passes * steps + cells * restrictions + sum(effort.sweeps(each, ranks, cores) for each in norms)


def second_seconds(archive: Archive, network: Network) -> float:
    """For first tries. The hints decide the nodes, however few terms are saved."""
    claim: Any = archive.claim
    parts: list[Any] = claim.pieces if isinstance(claim, Window | Region) else [claim]
    names = claim.varied if isinstance(claim, Region) else (claim.varied,)
    subject, layers = network.subject, network.blocks[-1].layer + 1
    starts = [subject.steering[x].layer + 1 for x in names if isinstance(x, int)] + [0] * ("blend" in names)
    moving = len(subject.token_ids) * PREFIX_NODES ** len(starts) * (1 - min(starts, default=layers) / layers)
    jacobians = len(parts) * moving * VALUE_COST
    for saved in (phase for part in parts for phase in part.phases):
        axes = len(names) if len(saved.hints.ellipses) > len(network.blocks) + 1 else 1
        own = plan(saved, network.dimension, axes, thorough=False)
        node = NODE_COST + VALUE_COST * NESTING**axes * (1 + bool(saved.probe))
        arcs = sum(part.arcs for x in own.ellipses for i in range(len(x)) for part in face(x, own.arcs[0], i))
        jacobians += (node * sum(map(math.prod, own.nodes)) + ARC_COST * axes * arcs) / len(own.nodes)
    return effort.passes(network, jacobians)


def unpacked(saved: CurveModel) -> int:
    """The bytes of a curve model: vectors as rationals, and matrices with the copies of a product."""
    vectors = [saved.center, *((saved.probe.image, saved.probe.direction) if saved.probe else ())]
    rationals = sum(math.prod(x.shape) * (1024 + 8 * x.width) for x in vectors if x)
    matrices = saved.left, saved.right, saved.core
    return rationals + sum(math.prod(x.shape) * (128 if x.width < 8 else 256 + 4 * x.width) for x in matrices)


def task_memory(network: Network, saved: CurveModel, axes: int) -> int:
    """For the last try that the hints allow. A node has 7 matrices and 8 vectors."""
    try:
        last = plan(saved, network.dimension, axes, thorough=True)
    except Rejected:
        last = plan(saved, network.dimension, axes, thorough=False)
    count, bits = max(map(math.prod, last.nodes)), last.bits
    window, cached, nodes = network.subject.window, memory.cached(network), NESTING**axes * count
    positions, batch = len(network.subject.token_ids) + window, max(min(BATCH // window, nodes), NESTING)
    logits = max(min(LOGITS, nodes * network.vocabulary), NESTING * network.vocabulary)
    held = 8 * nodes * network.dimension + positions * (sum(cached) + batch * cached[0])
    on_nodes = memory.task(network, bits, held=held, batch=batch * window, logits=logits, squares=7 * count)
    # A stage on arcs holds no balls, but 8 or 14 words for each arc and each number that it keeps or copies.
    numbers = 16 * max(memory.widest(network), ROWS) + 4 * positions * cached[0] + 8 * network.dimension
    on_arcs = (
        memory.task(network, bits, squares=7 * count) + (2 + 6 * axes) * memory.WORD * last.arcs[-1] * numbers
    )
    return max(on_nodes, on_arcs) + 2 * unpacked(saved)


def prefix_memory(network: Network, nodes: int, bits: int) -> int:
    """For one block of a moving prefix: five residuals at each node, and one task."""
    positions = len(network.subject.token_ids)
    residuals = 5 * nodes * positions * network.hidden
    return memory.task(network, bits, held=residuals, batch=max(PREFIX_BATCH, positions))


def held(prefix: Iterable[Sequence[Balls] | None]) -> int:
    """The bytes of a prefix."""
    return sum(part.mid.size * memory.footprint(part.bits) for past in prefix for part in past or ())
