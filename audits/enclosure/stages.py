"""The stages of Lemma 7: each block and the head, with the data that the lemma takes from them."""

from dataclasses import dataclass

from gmpy2 import mpq

from audits.arithmetic.matrices import Matrix
from audits.enclosure import attention, head, mlp
from audits.enclosure.constants import AttentionNorms, MlpNorms, gain, largest_gain
from audits.enclosure.curves import INPUT, normalized
from audits.enclosure.norms import pulled, pushed
from audits.network.forward import HeadTrace, Network
from audits.network.layers import Attention, AttentionTrace, Block, BlockTrace, Mlp, MlpTrace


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
    r = entry.slope * radius
    match block.body, trace.body, norms:
        case Attention() as body, AttentionTrace() as values, AttentionNorms() as sizes:
            blocks, curve = attention.derive(body, values, sizes, gain(block.before), r, bits)
        case Mlp() as body, MlpTrace() as values, MlpNorms() as sizes:
            blocks, curve = mlp.derive(body, values, sizes, r, bits)
        case _:
            raise TypeError("the trace or the norms belong to another block")
    if block.after and trace.after:
        curve = normalized(curve, trace.after, r).times(largest_gain(block.after))

    count, hidden = trace.out.shape
    grid = [[Matrix.zeros(hidden, hidden)] * count for _ in range(count)]
    for (i, m), matrix in blocks.items():
        grid[i][m] = pushed(pulled(matrix, block.before, trace.before, m), block.after, trace.after, i)
    jacobian = Matrix.blocks(grid) + Matrix.identity(count * hidden)
    return Stage(jacobian, trace.out.spread(), curve.after(entry).bend, radius)


def head_stage(network: Network, trace: HeadTrace, radius: mpq, bits: int) -> tuple[Stage, mpq]:
    """The last stage, and α_n max ‖Z_j − Z̄‖, which bounds the slope of every centered logit."""
    entry = normalized(INPUT, trace.norm, radius)
    matrix, curve, longest_row = head.derive(network, trace, entry.slope * radius, bits)
    unseen = Matrix.zeros(network.hidden, network.hidden * (network.subject.window - 1))
    jacobian = Matrix.blocks([[unseen, pulled(matrix, network.final_norm, trace.norm, 0)]])
    return Stage(jacobian, trace.out.spread(), curve.after(entry).bend, radius), entry.slope * longest_row
