"""The whole network, and the parts of the map F that come before and after its blocks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from audits.arithmetic.balls import Balls
from audits.arithmetic.elementary import nth_root, power_of_ten, softmax
from audits.arithmetic.rationals import entries, exact
from audits.network.layers import Block, Linear, Norm
from audits.network.tensors import ROWS, Tensor, as_balls, as_rationals, transform
from audits.network.values import Paths, Traces, Values, consecutive
from witnesses.records.subjects import LanguageModel

if TYPE_CHECKING:
    from audits.network.caps import Cap


class Head(NamedTuple):
    """The way from some rows of the last residual to their soft tokens `out`."""

    traces: Traces
    read: Balls  # by the output matrix
    unbiased: Balls  # the logits without the subject's bias
    logits: Balls
    coldness: Balls  # a column of 1 / T
    weights: Balls
    out: Balls


@dataclass(frozen=True)
class Network:
    """The map of a subject. An embedding x enters as project_in(√stretch · x) plus its position's row."""

    subject: LanguageModel
    embedding: Tensor
    blocks: list[Block]
    final_norm: Norm | None
    output: Linear
    stretch: int = 1
    project_in: Linear | None = None
    positions: Tensor | None = None
    project_out: Linear | None = None
    cap: "Cap | None" = None  # on the logits

    @property
    def vocabulary(self) -> int:
        return self.embedding.shape[0]

    @property
    def width(self) -> int:
        """Of an embedding."""
        return self.embedding.shape[1]

    @property
    def hidden(self) -> int:
        """The width of the residual."""
        return self.project_in.weight.shape[0] if self.project_in else self.width

    @property
    def dimension(self) -> int:
        return self.width * self.subject.window

    @property
    def state_paths(self) -> Paths:
        return consecutive(len(self.subject.token_ids), self.subject.window)

    def embeddings(self, tokens: Sequence[int], bits: int) -> Balls:
        """With a blend, the tokens must begin with the prefix."""
        rows, blend = as_rationals(self.embedding.read(tokens)), self.subject.blend
        if blend:
            other = as_rationals(self.embedding.read(blend.token_id))
            rows[blend.position] += (other - rows[blend.position]) * exact(blend.weight)
        return Balls.of(rows, bits)

    def lifted(self, x: Balls) -> Balls:
        """The linear part of the entry, for each row."""
        x = x * nth_root(self.stretch, 2, x.bits) if self.stretch != 1 else x
        return Values().linear(self.project_in, x) if self.project_in else x

    def entered(self, x: Balls, paths: Paths) -> Balls:
        """The first residual, from an embedding for each path."""
        h, positions = self.lifted(x.reshape(len(paths), -1)), [len(path) - 1 for path in paths]
        return h + as_balls(self.positions.read(positions), h.bits) if self.positions else h

    def coldness(self, bits: int) -> Balls:
        """1 / T."""
        number, plain = exact(self.subject.temperature), self.subject.temperature_scale == "plain"
        return Balls.of(1 / number, bits) if plain else power_of_ten(-number, bits)

    def logits(self, x: Balls, tokens: Any = slice(None)) -> tuple[Balls, Balls]:
        """For each row that the output matrix reads, some logits without and with the subject's bias."""
        weight, bias, ids = self.output.weight, self.output.bias, np.arange(self.vocabulary)[tokens]
        z = Balls.join([transform(weight.read(ids[i : i + ROWS]), x) for i in range(0, len(ids), ROWS)], 1)
        z = z + as_balls(bias.read(ids), z.bits) if bias else z
        z = self.cap(z) if self.cap else z
        return z, z + entries(self.subject.logit_bias)[ids] if self.subject.logit_bias else z

    def head(self, h: Balls, coldness: Balls) -> Head:
        """For each row of the last residual, with its own 1 / T."""
        values, coldness = Values(), coldness.reshape(-1, 1)
        read = values.final(self, h)
        unbiased, logits = self.logits(read)
        rows = range(h.shape[0])  # one at a time, to keep the temporary arrays small
        p = Balls.join([softmax(logits[i : i + 1] * coldness[i]) for i in rows])
        return Head(values.traces, read, unbiased, logits, coldness, p, self.average(self.embedding, p))

    def average(self, table: Tensor, weights: Balls) -> Balls:
        """Σ p_j · row j, for each row of weights p."""
        parts = [transform(table.read(rows).T, weights[:, rows]) for rows in self.embedding.slices()]
        return sum(parts[1:], parts[0])

    def feedback(self, state: Balls, token: Balls) -> Balls:
        """The next state, from the soft token: the window moves on, and the memory is mixed in."""
        moved = Balls.join([state[..., self.width :], token.reshape(*state.shape[:-1], -1)], -1)
        return moved + (state - moved) * exact(self.subject.memory)
