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
from audits.network.layers import Block, Cache, Norm, NormTrace
from witnesses.subjects import LanguageModel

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
        norm = self.final_norm(h[-1:])
        logits = self.logits(norm.out)
        weights = softmax(logits * self.coldness(h.bits))
        return HeadTrace(norm, logits, weights, self.average(self.embedding, weights))

    def average(self, table: Tensor, weights: Balls) -> Balls:
        """Σ p_j · row j, for one row of weights p."""
        parts = [transform(table.read(rows).T, weights[:, rows]) for rows in self.vocabulary_slices()]
        return sum(parts[1:], parts[0])

    def feedback(self, state: Balls, token: Balls) -> Balls:
        """The next state, from the soft token: the window moves on, and the memory is mixed in."""
        moved = Balls.join([state[self.hidden :], token.reshape(-1)])
        return moved + (state - moved) * exact(self.subject.memory)

    def step(self, state: Balls, prefix: Prefix) -> Balls:
        """F(state). Without nodes in between, about 30 bits of accuracy are lost in each layer."""
        h = self.state_inputs(state)
        for block, past in zip(self.blocks, prefix, strict=True):
            h = block(h, past).out
        return self.feedback(state, self.head(h).out)
