"""The programs that `twins` compares: one loop, in our float64 or in transformers, alone or in a batch."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np

from prover.model.forward import Forward, KeysValues, Tensor
from prover.model.setting import Setting
from prover.replay.library import LibraryMap
from prover.search.floats import Floats

Step = Callable[[np.ndarray], tuple[int, np.ndarray]]  # from a state to its token and the next state


@dataclass(frozen=True)
class Feedback:
    """The loop: the map F, or if `growing` Soft Thinking, which appends the average of the `top` tokens.

    The state of Soft Thinking is its newest soft token, and at first the prefix's own last position.
    """

    setting: Setting
    growing: bool
    top: int  # at most the vocabulary

    @property
    def before(self) -> int:
        """The positions before the first state."""
        return len(self.setting.subject.token_ids) - self.growing

    @property
    def truncated(self) -> bool:
        return self.top < self.setting.network.vocabulary

    def forward(self) -> Forward:
        return Forward(Floats(), self.setting.network, self.setting.subject)

    def start(self) -> np.ndarray:
        return self.forward().prefix()[-1] if self.growing else self.setting.start

    def past(self) -> list[KeysValues]:
        """The keys and values of the positions before the first state, in float64."""
        forward = self.forward()
        if self.before:
            forward.last_logits(forward.prefix()[: self.before])
        return forward.ops.lengthened()

    def following(self, forward: Forward, x: Tensor, logits: Tensor, values: np.ndarray) -> Tensor:
        """The next state. The tokens are chosen by `values`, which are one row of the logits as floats."""
        if not self.truncated:
            return forward.advance(x, forward.soft_token(logits))
        kept = np.argpartition(values, -self.top)[-self.top :]
        weights = forward.probabilities(logits[..., kept])
        return forward.ops.product(forward.network.embedding[kept], weights, transposed=True)


@dataclass(frozen=True)
class Program:
    """Computes in transformers in `dtype`, or without one in our float64, as the first of `rows` copies."""

    feedback: Feedback
    dtype: str | None
    rows: int
    library: LibraryMap | None

    def words(self) -> str:
        place = f"transformers in {self.dtype}" if self.library else "orbitproof's float64"
        return f"{place}, " + (f"in a batch of {self.rows}" if self.rows > 1 else "alone")

    def stored(self, x: np.ndarray) -> np.ndarray:
        return self.library.fetch(self.library.put(x)) if self.library else x

    def begin(self) -> Step:
        """The step of a new run. With a growing context it remembers every state that it is given."""
        return self._in_library(self.library) if self.library else self._in_floats()

    def _in_floats(self) -> Step:
        feedback, forward = self.feedback, self.feedback.forward()
        past = [
            (np.broadcast_to(k, (self.rows, *k.shape)), np.broadcast_to(v, (self.rows, *v.shape)))
            for k, v in feedback.past()
        ]

        def step(state: np.ndarray) -> tuple[int, np.ndarray]:
            nonlocal past
            forward.ops = Floats(past)
            x = np.tile(state.reshape(forward.subject.window, -1), (self.rows, 1, 1))
            values = (logits := forward.last_logits(x))[0, 0]
            past = forward.ops.lengthened() if feedback.growing else past
            return int(values.argmax()), feedback.following(forward, x, logits, values)[0].ravel()

        return step

    def _in_library(self, library: LibraryMap) -> Step:
        """As a user would write it, with a cache of keys and values and one product for the average."""
        feedback, subject, torch, cache = self.feedback, library.subject, library.torch, dict[str, Any]()
        temperature, memory = feedback.forward().temperature, float(subject.memory)
        bias = library.put(subject.logit_bias.floats()) if subject.logit_bias else 0

        def logits_of(x: Any, kept: bool) -> Any:
            """Besides the logits, the model returns its cache, under the keyword by which it takes it."""
            inputs, past = (x * library.scale).repeat(self.rows, 1, 1), cache if kept else deepcopy(cache)
            output = dict(library.model(inputs_embeds=inputs, use_cache=True, logits_to_keep=1, **past))
            logits = output.pop("logits")[:, -1] + bias
            past.update(output)
            return logits

        def step(state: np.ndarray) -> tuple[int, np.ndarray]:
            logits = logits_of(x := library.put(state).reshape(subject.window, -1), feedback.growing)
            if feedback.truncated:
                largest, kept = logits.topk(feedback.top)
                token = torch.softmax(largest / temperature, -1)[:, None] @ library.embedding[kept]
            else:
                token = (torch.softmax(logits / temperature, -1) @ library.embedding)[:, None]
            following = torch.cat([x[1:], token[0]]) * (1 - memory) + x * memory
            return int(logits[0].argmax()), library.fetch(following).ravel()

        if feedback.before:
            logits_of(library.prefix[: feedback.before], True)
        return step
