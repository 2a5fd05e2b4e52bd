"""`replay`."""

import itertools
import os
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from prover.model.setting import Setting, check_sequence, restore
from prover.replay.library import LibraryMap
from prover.runtime.errors import BadInput, check_count
from prover.runtime.workers import Workers
from prover.search.continuations import Reader, seen
from prover.search.floats import FloatMap
from prover.statements.result import Result, show
from witnesses.records import claims
from witnesses.records.subjects import LanguageModel
from witnesses.statements.decode import DecodeFacts
from witnesses.statements.facts import Facts
from witnesses.statements.fate import FateFacts, start_of
from witnesses.statements.orbits import OrbitFacts, OrbitsFacts
from witnesses.statements.tokens import writing

DTYPES = "float32", "bfloat16", "float16", "float64"
STEPS, MAX_STEPS = 64, 100_000


@dataclass(frozen=True)
class Replay:
    """A run in transformers beside what an archive claims. Errors are the largest of all steps."""

    dtype: str
    device: str
    logit_error: float | None  # None if the run overflows
    state_error: float | None
    plain_state_error: float | None  # if the average is one matrix-vector product
    logit_tolerance: float | None
    state_tolerance: float | None
    within_tolerance: bool | None  # None if the archive has no tolerances
    tokens_agree: bool
    first_difference: int | None  # the step, from 0
    token_ids: list[int]
    text: str | None
    expected_token_ids: list[int | None]
    state: np.ndarray | None  # the last one; greedy decoding has none

    def json(self) -> dict[str, Any]:
        return {"numerical": True} | {key: value for key, value in asdict(self).items() if key != "state"}

    def words(self) -> str:
        def beside(error: float | None, tolerance: float | None) -> str:
            measured = "not finite" if error is None else f"{error:.3g}"
            return f"{measured}; " + (
                "no tolerance is proved" if tolerance is None else f"tolerance {tolerance}"
            )

        lines = [
            f"Numerical, not a proof: {len(self.token_ids)} steps of transformers "
            f"in {self.dtype} on {self.device}.",
            f"  logit error {beside(self.logit_error, self.logit_tolerance)}",
        ]
        if self.state is not None:
            lines.append(f"  state error {beside(self.state_error, self.state_tolerance)}")
        if self.plain_state_error is not None:
            lines.append(f"  With `softmax(z / T) @ E` as one product it is {self.plain_state_error:.3g}.")
        if self.within_tolerance is not None:
            lines.append(
                f"Every step was within {'the tolerance' if self.state is None else 'both tolerances'}."
                if self.within_tolerance
                else "The run is outside the tolerances, so the theorem says nothing about it."
            )
        if (step := self.first_difference) is None:
            lines.append("It writes the tokens that the archive states.")
        else:
            written = self.token_ids[step] if step < len(self.token_ids) else "nothing"
            stated = self.expected_token_ids[step]
            lines.append(
                f"At step {step}, from 0, it writes token {written} where the archive states {stated}."
            )
            lines.append(f"In all it writes {writing(self.text, list(self.token_ids))}.")
        return "\n".join(lines)


def _claimed(
    result: Result[Facts], orbit: int
) -> tuple[np.ndarray, Iterator[int | None], FateFacts | OrbitFacts]:
    """The start, the tokens from there on, and the facts that hold the tolerances."""
    archive, facts = result.archive, result.facts
    assert archive
    if not (isinstance(archive.claim, claims.Orbits | claims.Fate) and isinstance(facts, OrbitsFacts)):
        raise BadInput("only an archive of `certify orbit`, `fate` or `decode` states what a run writes")
    check_count("the orbit's number", orbit, 1, len(facts.orbits))
    if isinstance(facts, FateFacts) and isinstance(archive.claim, claims.Fate):
        tokens = itertools.chain(facts.transient_token_ids, itertools.cycle(facts.cycle_token_ids))
        return start_of(archive, archive.claim).floats(), tokens, facts
    chosen = facts.orbits[orbit - 1]
    return result.centers()[orbit - 1][0], itertools.cycle(chosen.token_ids), chosen


@np.errstate(all="ignore")
def _run(
    setting: Setting, library: LibraryMap, start: np.ndarray, steps: Iterator[int]
) -> tuple[list[int], np.ndarray, np.ndarray]:
    """The tokens, the largest logit, state and plain state errors, and the last state."""
    floats, x = FloatMap(setting), library.fetch(library.put(start))
    tokens: list[int] = []
    errors, forward = np.array([0, 1, 1]) * np.linalg.norm(x - start), floats.forward
    for _ in steps:
        logits, following, plain = library.step(x, forward.temperature)
        if not np.isfinite(following).all():
            return tokens, errors * np.nan, x
        token = forward.soft_token(logits[None])
        exact = forward.advance(x.reshape(setting.subject.window, -1), token).ravel()
        found = (
            np.ptp(logits - floats.logits(x)) / 2,
            *(np.linalg.norm(y - exact) for y in (following, plain)),
        )
        tokens.append(int(logits.argmax()))
        errors, x = np.maximum(errors, found), following
    return tokens, errors, x


def _first_difference(tokens: list[int], expected: Sequence[int | None]) -> int | None:
    return next(
        (t for t, pair in enumerate(itertools.zip_longest(tokens, expected)) if pair[0] != pair[1]), None
    )


def _greedy_tokens(facts: DecodeFacts, steps: int | None) -> list[int]:
    """Those that the archive states for so many steps."""
    start, cycle = facts.transient_token_ids or [], facts.cycle_token_ids
    steps = max(len(facts.token_ids), STEPS + len(start) if cycle else 0) if steps is None else steps
    check_count("the number of steps", steps, 1, MAX_STEPS if cycle or facts.ended else len(facts.token_ids))
    return list(
        itertools.islice(itertools.chain(start, itertools.cycle(cycle)) if cycle else facts.token_ids, steps)
    )


@np.errstate(all="ignore")
def _decode(
    setting: Setting, facts: DecodeFacts, expected: list[int], dtype: str, device: str, workers: Workers
) -> Replay:
    check_sequence(
        setting.network, setting.subject.token_ids, len(seen(expected[:-1], facts.context)), "the text"
    )
    run, reader = LibraryMap(setting, dtype, device).decoding(facts.context), Reader(setting)
    tokens, error = list[int](), 0.0
    for _ in workers.track("Steps", expected, len(expected)):
        logits = run.send(tokens[-1]) if tokens else next(run)
        error = np.maximum(error, np.ptp(logits - reader.logits(seen(tokens, facts.context))) / 2)
        if not np.isfinite(error):
            break
        tokens.append(int(logits.argmax()))
        if tokens[-1] in facts.stop_token_ids:
            break
    first = _first_difference(tokens, expected)
    return Replay(
        dtype=dtype,
        device=device,
        logit_error=float(error) if np.isfinite(error) else None,
        state_error=None,
        plain_state_error=None,
        logit_tolerance=facts.logit_tolerance,
        state_tolerance=None,
        within_tolerance=bool(error <= facts.logit_tolerance),
        tokens_agree=first is None,
        first_difference=first,
        token_ids=tokens,
        text=setting.decode(tokens),
        expected_token_ids=[*expected],
        state=None,
    )


def replay_archive(
    archive: Result[Facts] | str | os.PathLike[str],
    *,
    dtype: str = "float32",
    device: str = "cpu",
    steps: int | None = None,
    orbit: int = 1,
    model: str | Path | None = None,
    adapter: str | Path | None = None,
    progress: bool = False,
) -> Replay:
    """Run an orbit, a fate or a greedy text in transformers, and measure the errors against float64.

    The run begins at the fate's start, or at the first center of the `orbit`, counted from 1. By default it
    takes 64 steps beyond any transient, or those of a greedy text. `model` and `adapter` say where the
    archive's files are, if they have moved. Needs torch, and for an adapter PEFT. Nothing is proved or
    audited. Raises BadInput.
    """
    if dtype not in DTYPES:
        raise BadInput(f"the dtype must be one of {', '.join(DTYPES)}, not {dtype}")
    result = archive if isinstance(archive, Result) else show(archive)
    if result.archive is None or not isinstance(subject := result.located().subject, LanguageModel):
        raise BadInput("only a theorem about a language model can be run in transformers")
    if isinstance(result.facts, DecodeFacts):
        check_count("the orbit's number", orbit, 1, 1)
        stated = _greedy_tokens(result.facts, steps)
        return _decode(
            restore(subject, model, adapter), result.facts, stated, dtype, device, Workers(None, progress)
        )
    try:
        start, claimed, facts = _claimed(result, orbit)
    except OverflowError as error:
        raise BadInput("the archive's start is not a float64 state") from error
    steps = STEPS + len(getattr(facts, "transient_token_ids", ())) if steps is None else steps
    check_count("the number of steps", steps, 1, MAX_STEPS)
    setting = restore(subject, model, adapter)
    if start.shape != (subject.window * setting.network.width,):
        raise BadInput("the archive's states do not fit its model")

    counted = Workers(None, progress).track("Steps", range(steps), steps)
    tokens, errors, state = _run(setting, LibraryMap(setting, dtype, device), start, counted)
    logit, own, plain = (float(error) if np.isfinite(error) else None for error in errors)
    expected, limits = list(itertools.islice(claimed, steps)), (facts.logit_tolerance, facts.state_tolerance)
    first = _first_difference(tokens, expected)
    within = None if None in limits else bool((errors[:2] <= limits).all())
    text = setting.decode(tokens)
    return Replay(
        dtype, device, logit, own, plain, *limits, within, first is None, first, tokens, text, expected, state
    )
