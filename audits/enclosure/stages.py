"""The stages of Lemma 7: each block and the head, with the data that the lemma takes from them."""

from dataclasses import dataclass

from gmpy2 import mpq

from audits.arithmetic.matrices import Matrix
from audits.enclosure import attention, head, mlp
from audits.enclosure.constants import AttentionNorms, Blocks, MlpNorms, gain, largest_gain, matrices
from audits.enclosure.curves import INPUT, normalized
from audits.enclosure.norms import pulled, pushed
from audits.network.forward import HeadTrace, Network
from audits.network.layers import Attention, AttentionTrace, Block, BlockTrace, Mlp, MlpTrace, NormTrace


@dataclass(frozen=True)
class Stage:
    jacobian: Matrix  # A_k, with ρ_k as its radius
    defect: mpq  # e_k; the next node is the midpoint of the trace's result
    bend: mpq  # H_k, on the ball of radius R_k
    radius: mpq  # R_k


def block_stage(
    block: Block, trace: BlockTrace, norms: AttentionNorms | MlpNorms, radius: mpq, bits: int
) -> Stage:
    entry = normalized(INPUT, trace.before, radius) if trace.before else INPUT
    r, weights = entry.slope * radius, matrices(block.body, bits)
    match block.body, trace.body, norms:
        case Attention() as body, AttentionTrace() as values, AttentionNorms() as sizes:
            blocks, curve = attention.derive(body, values, sizes, gain(block.before), r, weights)
        case Mlp() as body, MlpTrace() as values, MlpNorms() as sizes:
            blocks, curve = mlp.derive(body, values, sizes, r, weights)
        case _:
            raise TypeError("the trace or the norms belong to another block")
    if block.after and trace.after:
        curve = normalized(curve, trace.after, r).times(largest_gain(block.after))
    return Stage(_assembled(block, trace, blocks), trace.out.spread(), curve.after(entry).bend, radius)


def block_jacobian(block: Block, trace: BlockTrace, weights: list[Matrix]) -> Matrix:
    """The Jacobian alone, from the body's `matrices`."""
    match block.body, trace.body:
        case Attention() as body, AttentionTrace() as values:
            return _assembled(block, trace, attention.linearize(body, values, weights)[0])
        case Mlp() as body, MlpTrace() as values:
            return _assembled(block, trace, mlp.linearize(body, values, weights)[0])
    raise TypeError("the trace belongs to another block")


def _assembled(block: Block, trace: BlockTrace, blocks: Blocks) -> Matrix:
    count, hidden = trace.out.shape
    grid = [[Matrix.zeros(hidden, hidden)] * count for _ in range(count)]
    for (i, m), matrix in blocks.items():
        grid[i][m] = pushed(pulled(matrix, block.before, trace.before, m), block.after, trace.after, i)
    return Matrix.blocks(grid) + Matrix.identity(count * hidden)


def head_jacobian(network: Network, matrix: Matrix, trace: NormTrace, row: int) -> Matrix:
    """The head's Jacobian by the whole residual, from that by the final norm's output."""
    unseen = Matrix.zeros(network.hidden, network.hidden * (network.subject.window - 1))
    return Matrix.blocks([[unseen, pulled(matrix, network.final_norm, trace, row)]])


def head_stage(network: Network, trace: HeadTrace, radius: mpq, bits: int) -> tuple[Stage, mpq]:
    """The last stage, and α_n max ‖Z_j − Z̄‖, which bounds the slope of every centered logit."""
    entry = normalized(INPUT, trace.norm, radius)
    matrix, curve, longest_row = head.derive(network, trace, entry.slope * radius, bits)
    jacobian = head_jacobian(network, matrix, trace.norm, 0)
    return Stage(jacobian, trace.out.spread(), curve.after(entry).bend, radius), entry.slope * longest_row
