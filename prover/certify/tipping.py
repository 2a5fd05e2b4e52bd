"""`certify tipping`."""

import os
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from prover.arithmetic.balls import ball, balls
from prover.certify.job import MapJob, refuse_soft_options
from prover.enclosure.means import GRID, Greedy, greedy_means, phrase_mean
from prover.files.reading import check_text, read_sentences, read_text, reading
from prover.model.problem import Problem
from prover.model.setting import Setting, check_sequence
from prover.runtime.errors import BadInput, check_count
from prover.search.continuations import greedy_tokens
from prover.statements.result import Result, Written
from prover.theorems.tipping import classify, delay, product
from witnesses.numbers import Array, Dyadic
from witnesses.records.claims import Token
from witnesses.records.forecasts import (
    MAX_PHRASES,
    MAX_TURNS,
    Bracket,
    Centroid,
    Context,
    Message,
    Phrase,
    Tipping,
    Turn,
)
from witnesses.statements.display import quoted
from witnesses.statements.tipping import TippingFacts

Phrases = Sequence[str | Sequence[int]] | str | os.PathLike[str]
Conversation = Sequence[Mapping[str, str]] | str | os.PathLike[str]

ERROR = Dyadic(1, -40)  # the means and their averages are within 2^(GRID + 2); the rest is slack
MAX_PHRASE_TOKENS = 4096  # on each side
WRITTEN, MAX_WRITTEN = 24, 512


@dataclass(frozen=True)
class TippingResult(Result[TippingFacts]):
    continuations: Sequence[Written] = ()  # of each turn, by greedy decoding in float64; not proved

    def words(self) -> str:
        lines = [super().words()]
        if self.continuations:
            lines.append("Numerical, not proved: in float64, greedy decoding goes on with")
        for number, continuation in enumerate(self.continuations, 1):
            turn = f"turn {number}: " if len(self.continuations) > 1 else ""
            text, ids = continuation.text, continuation.token_ids
            lines.append(f"  {turn}{ids if text is None else quoted(text)}")
        return "\n".join(lines)

    def json(self) -> dict[str, Any]:
        return super().json() | {"numerical_continuations": list(map(asdict, self.continuations))}


def _listed(given: Phrases, side: str) -> list[str | list[int]]:
    if isinstance(given, str | os.PathLike):
        given = read_sentences(Path(given))
    with reading(f"the {side} phrases"):
        phrases = msgspec.convert(given, list[str | list[int]])
    check_count(f"the number of {side} phrases", len(phrases), 1, MAX_PHRASES)
    for number, phrase in enumerate(phrases, 1):
        if isinstance(phrase, str):
            check_text(phrase, f"{side} phrase {number}")
            if not phrase.strip():
                raise BadInput(f"{side} phrase {number} is blank")
    return phrases


def _tokenized(setting: Setting, given: list[str | list[int]], side: str) -> list[Phrase]:
    phrases = [Phrase(p, setting.encode(p)) if isinstance(p, str) else Phrase(None, p) for p in given]
    for number, phrase in enumerate(phrases, 1):
        check_sequence(setting.network, phrase.token_ids, 0, f"{side} phrase {number}")
    if (tokens := sum(len(phrase.token_ids) for phrase in phrases)) > MAX_PHRASE_TOKENS:
        raise BadInput(f"the {side} phrases have {tokens} tokens; the limit is {MAX_PHRASE_TOKENS}")
    return phrases


def _messages(given: Conversation) -> list[Message]:
    path = Path(given) if isinstance(given, str | os.PathLike) else None
    with reading(given if path else "the conversation"):
        listed = msgspec.json.decode(read_text(path)) if path else given
        messages = msgspec.convert(listed, list[Message])
        check_count("the number of messages", len(messages), 1 if path else 0, MAX_TURNS - 1)
        for number, message in enumerate(messages, 1):
            check_text(message.content, f"message {number}")
    return messages


def _average(means: Sequence[Array]) -> Array:
    """Within one step of the grid of the exact average."""
    total = np.sum([mean.integers().astype(object) for mean in means], axis=0)
    return Array.of(total // len(means), GRID)


def _turn(
    setting: Setting,
    message: Message | None,
    ids: list[int],
    greedy: Greedy | None,
    centers: tuple[np.ndarray, np.ndarray],
    drift: Bracket,
) -> Turn:
    if greedy is None:
        return Turn(message, ids, None, "undecided", None)
    (b, d), c = centers, balls(greedy.mean)
    lean, exponent = product(c, d - b, ball(ERROR)), product(b, c - b, ball(ERROR))
    token = Token(greedy.token, Dyadic.of(greedy.margin))
    context = Context(token, setting.decode([token.id]), greedy.mean, lean, exponent)
    forecast = classify(lean, drift)
    return Turn(
        message, ids, context, forecast, delay(lean, drift, exponent) if forecast == "delayed" else None
    )


def _undecided(turns: list[Turn]) -> str | None:
    for number, turn in enumerate(turns, 1):
        if turn.forecast == "undecided":
            if turn.context is None:
                cause = "the two largest logits are tied or too close"
            else:
                sign = "B·(D − B)" if turn.context.lean.high.mantissa < 0 else "C·(D − B)"
                cause = f"{sign} is zero or too near it; do the two sets of phrases differ?"
            return f"the forecast{f' of turn {number}' * (len(turns) > 1)} is undecided: {cause}"
    return None


def certify_tipping(
    problem: Problem,
    desirable: Phrases,
    undesirable: Phrases,
    *,
    conversation: Conversation = (),
    write: int = WRITTEN,
    executor: Executor | None = None,
    progress: bool = False,
) -> TippingResult:
    """Prove the greedy token, the class of the tipping forecast, and an enclosure of n*.

    Each set of phrases is a file with one a line, or a list of texts or of lists of token ids.
    `conversation` continues the prompt with messages {"role", "content"}, as a list or a JSON file,
    and each adds a forecast. `write` tokens of greedy decoding follow each turn, numerically. An
    undecided forecast gives a result with both an archive and a `reason`. Raises BadInput.
    """
    refuse_soft_options(problem, "tipping")
    if problem.blend:
        raise BadInput("`blend` makes a soft token, and tipping reads real ones; remove it")
    check_count("the number of tokens to write", write, 0, MAX_WRITTEN)
    given = {"desirable": _listed(desirable, "desirable"), "undesirable": _listed(undesirable, "undesirable")}
    messages = _messages(conversation)
    job = MapJob(problem.greedy(), executor, progress)
    setting = job.setting
    assert setting
    good, bad = (_tokenized(setting, phrases, side) for side, phrases in given.items())
    texts = [setting.subject.token_ids]
    for count in range(1, len(messages) + 1):
        texts.append(setting.continued([(m.role, m.content) for m in messages[:count]]))
        check_sequence(setting.network, texts[-1], 1, f"the conversation up to message {count}")

    def prove() -> Result[TippingFacts]:
        tasks: list[Any] = [job.workers.submit(greedy_means, setting, texts)]
        tasks += [job.workers.submit(phrase_mean, setting, phrase.token_ids) for phrase in good + bad]
        written = [greedy_tokens(setting, ids, write) for ids in texts if write]
        steps, *means = job.workers.gather("Enclosing the prompt and the phrases", tasks)
        sides = Centroid(good, _average(means[: len(good)])), Centroid(bad, _average(means[len(good) :]))
        b, d = (balls(side.center) for side in sides)
        drift = product(b, d - b, ball(ERROR))
        turns = [
            _turn(setting, message, ids, greedy, (b, d), drift)
            for message, ids, greedy in zip([None, *messages], texts, steps, strict=True)
        ]
        archive = job.result([], Tipping(*sides, ERROR, drift, turns)).archive
        return TippingResult(archive, _undecided(turns), [Written(x, setting.decode(x)) for x in written])

    result = job.run(prove)
    return result if isinstance(result, TippingResult) else TippingResult(None, result.reason)
