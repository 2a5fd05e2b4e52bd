"""The whole network and the map F, as values."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from audits.arithmetic.balls import Balls
from audits.arithmetic.elementary import power_of_ten, softmax
from audits.arithmetic.rationals import entries, exact
from audits.arithmetic.weights import as_balls, as_rationals, transform
from audits.checkpoint.tensors import Tensor
from audits.network.layers import Attention, Block, Cache, Mlp, Norm, NormTrace
from witnesses.records.subjects import LanguageModel

ROWS = 2048  # of the vocabulary at a time

Prefix = Sequence[Cache | None]  # for each block


class HeadTrace(NamedTuple):
    norm: NormTrace
    logits: Balls
    weights: Balls
    out: Balls


@dataclass(frozen=True)
class Network:
    """The map of a subject. It holds no weights, only their places on disk."""

    subject: LanguageModel
    embedding: Tensor
    positions: Tensor | None
    blocks: list[Block]
    final_norm: Norm
    output: Tensor

    @property
    def vocabulary(self) -> int:
        return self.embedding.stored_shape[0]

    @property
    def hidden(self) -> int:
        return self.embedding.stored_shape[1]

    @property
    def widest(self) -> int:
        """The longest side of an MLP's weights."""
        return max(max(b.body.gate.weight.stored_shape) for b in self.blocks if isinstance(b.body, Mlp))

    @property
    def cached(self) -> list[int]:
        """The numbers in each attention block's keys and values, for one position."""
        return [2 * b.body.groups * b.body.size for b in self.blocks if isinstance(b.body, Attention)]

    def vocabulary_slices(self) -> Iterator[slice]:
        return (slice(start, start + ROWS) for start in range(0, self.vocabulary, ROWS))

    def fixed_start(self) -> np.ndarray:
        return np.tile(as_rationals(self.embedding.read(self.subject.token_ids[-1])), self.subject.window)

    def prefix_inputs(self, bits: int) -> Balls:
        rows, blend = as_rationals(self.embedding.read(self.subject.token_ids)), self.subject.blend
        if blend:
            other = as_rationals(self.embedding.read(blend.token_id))
            rows[blend.position] += (other - rows[blend.position]) * exact(blend.weight)
        return self.placed(Balls.of(rows, bits), 0)

    def placed(self, x: Balls, start: int) -> Balls:
        """The first residual of embeddings at the positions from `start` on."""
        if self.positions:
            return x + as_balls(self.positions.read(slice(start, start + x.shape[0])), x.bits)
        return x

    def state_inputs(self, state: Balls) -> Balls:
        return self.placed(state.reshape(self.subject.window, self.hidden), len(self.subject.token_ids))

    def coldness(self, bits: int) -> Balls:
        """1 / T."""
        number = exact(self.subject.temperature)
        return (
            Balls.of(1 / number, bits)
            if self.subject.temperature_scale == "plain"
            else power_of_ten(-number, bits)
        )

    def logits(self, x: Balls) -> Balls:
        """z, for each row of the final norm's output."""
        z = Balls.join([transform(self.output.read(rows), x) for rows in self.vocabulary_slices()], 1)
        return z + entries(self.subject.logit_bias) if self.subject.logit_bias else z

    def head(self, h: Balls) -> HeadTrace:
        """The soft token after the last position of the residual h."""
        return self.heads(h[-1:], self.coldness(h.bits))

    def heads(self, h: Balls, coldness: Balls) -> HeadTrace:
        """The soft token after each row of h, at one 1 / T or at a column of them."""
        norm = self.final_norm(h)
        logits, coldness = self.logits(norm.out), coldness.reshape(-1, 1)
        rows = range(h.shape[0])  # one at a time, to keep the temporary arrays small
        weights = Balls.join([softmax(logits[i : i + 1] * coldness[i % coldness.shape[0]]) for i in rows])
        return HeadTrace(norm, logits, weights, self.average(self.embedding, weights))

    def average(self, table: Tensor, weights: Balls) -> Balls:
        """Σ p_j · row j, for each row of weights p."""
        parts = [transform(table.read(rows).T, weights[:, rows]) for rows in self.vocabulary_slices()]
        return sum(parts[1:], parts[0])

    def feedback(self, state: Balls, token: Balls) -> Balls:
        """The next state, from the soft token: the window moves on, and the memory is mixed in."""
        moved = Balls.join([state[..., self.hidden :], token.reshape(*state.shape[:-1], -1)], -1)
        return moved + (state - moved) * exact(self.subject.memory)
