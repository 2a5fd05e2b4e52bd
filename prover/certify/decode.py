"""`certify decode`, and what it shares with `certify reach --growing`."""

import itertools
from collections.abc import Iterator
from concurrent.futures import Executor
from typing import Any

from msgspec.structs import replace

from prover.certify.job import MapJob, producer, refuse_soft_options
from prover.enclosure.continuations import Lead, greedy_leads
from prover.maps.language import float_operations
from prover.model import sources
from prover.model.problem import Problem
from prover.model.setting import Setting
from prover.runtime.errors import BadInput, NotProved, check_count
from prover.search.continuations import Reader, Singles, seen
from prover.search.floats import Floats
from prover.statements.result import Result
from witnesses.archive import VERSION, Archive
from witnesses.numbers import Dyadic
from witnesses.records.claims import Token
from witnesses.records.decoding import MAX_SEEN, MAX_TOKENS, Decode, Generation, Growing, Loop, Thinnest
from witnesses.sources.generation import GREEDY, read_generation
from witnesses.sources.layout import GENERATION
from witnesses.sources.pinned import PinnedFiles
from witnesses.statements.decode import DecodeFacts
from witnesses.statements.reach import named


class DecodingJob(MapJob):
    """A proof about texts of up to `longest` tokens after the prefix, which pins the generation's options."""

    setting: Setting

    def __init__(
        self,
        problem: object,
        longest: int,
        neutral: dict[str, Any],
        executor: Executor | None,
        progress: bool,
    ) -> None:
        if not isinstance(problem, Problem):
            raise BadInput(
                f"ordinary decoding needs a language model's problem, not a {type(problem).__name__}"
            )
        refuse_soft_options(problem, "ordinary decoding")
        super().__init__(problem, executor, progress)
        subject, network = self.setting.subject, self.setting.network
        if longest > (room := network.max_positions - len(subject.token_ids)):
            raise BadInput(
                f"the model's context or sliding window holds {network.max_positions} positions, so it can "
                f"read {room} tokens after the prompt and take {room + 1} steps; ask for fewer"
            )
        if network.vocabulary < 2:
            raise BadInput("ordinary decoding needs a vocabulary of two tokens or more")
        with sources.refusing():
            folder = sources.find(subject.checkpoint.name, subject.checkpoint.revision)
            files = subject.checkpoint.files | folder.pin(folder.names & {GENERATION}).digests
            self.generation: Generation = read_generation(PinnedFiles(folder.path, files), neutral)
        self.subject = replace(
            subject, checkpoint=replace(subject.checkpoint, files=dict(sorted(files.items())))
        )
        self.floats = float_operations(self.setting)

    def archived(self, claim: Decode | Growing, reason: str | None) -> Result[Any]:
        return Result(Archive(VERSION, self.subject, [], claim, producer()), reason)


def check_steps(steps: int, context: int | None) -> None:
    check_count("the number of steps", steps, 1, MAX_TOKENS)
    if context is not None:
        check_count("the context", context, 1, MAX_TOKENS)
        if context < steps - 1 and steps * context > MAX_SEEN:
            most = max(MAX_SEEN // context, context + 1)
            raise BadInput(f"with a context of {context} there can be at most {most} steps")


def certify_decode(
    problem: Problem,
    steps: int,
    *,
    context: int | None = None,
    executor: Executor | None = None,
    progress: bool = False,
) -> Result[DecodeFacts]:
    """Prove the next `steps` tokens of greedy decoding, or those up to an end-of-text token.

    With a `context`, the model reads the prefix and only so many of the last tokens, and a repeat within
    the steps is proved to go on forever. If at some step no token is proved to lead, the result holds the
    tokens before it, and a `reason`. The temperature plays no part. Raises BadInput.
    """
    check_steps(steps, context)
    steps, context = int(steps), context and int(context)
    problem = problem.greedy() if isinstance(problem, Problem) else problem
    job = DecodingJob(problem, min(context or steps, steps - 1), GREEDY, executor, progress)

    def prove() -> Result[DecodeFacts]:
        job.prepare(None)
        leads = list[Lead]()
        for lead in _leads(job, steps, context):
            if not lead.margin > 0:
                rivals = (named(job.setting.decode([token]), token) for token in (lead.token, lead.rival))
                reason = (
                    f"at step {len(leads)}, from 0, no token is proved to lead: {' and '.join(rivals)} are "
                    "tied or too close, so implementations may differ there"
                )
                if not leads:
                    raise NotProved(reason)
                return job.archived(_claim(job, leads, context), f"{reason}; the tokens before it are proved")
            leads.append(lead)
        return job.archived(_claim(job, leads, context), None)

    return job.run(prove)


def _leads(job: DecodingJob, steps: int, context: int | None) -> Iterator[Lead]:
    """Floats guess the text, and one pass confirms all its steps. After a wrong guess they guess again."""
    written, stops = list[int](), job.generation.stops
    reader = Reader(job.setting, Singles if job.floats is Floats else job.floats)
    while len(written) < steps and not set(written[-1:]) & set(stops):
        guess, left = list(written), steps - len(written)
        tokens = itertools.islice(reader.greedy(written, context), left - 1)
        guess += job.workers.track(
            "Guessing", itertools.takewhile(lambda token: token not in stops, tokens), left - 1
        )
        texts = [seen(guess[:step], context) for step in range(len(written), len(guess) + 1)]
        leads = greedy_leads(job.setting, texts, job.workers)
        while len(written) < steps and not set(written[-1:]) & set(stops) and seen(written, context) in leads:
            yield (lead := leads[seen(written, context)])
            written.append(lead.token)
        reader = Reader(job.setting, job.floats)


def _claim(job: DecodingJob, leads: list[Lead], context: int | None) -> Decode:
    ids, text = [lead.token for lead in leads], job.setting.decode
    step, thin = min(enumerate(leads), key=lambda pair: pair[1].margin)
    return Decode(
        generation=job.generation,
        context=context,
        tokens=[Token(lead.token, Dyadic.of(lead.margin)) for lead in leads],
        text=text(ids),
        thinnest=Thinnest(step, text([thin.token]), thin.rival, text([thin.rival]), Dyadic.of(thin.ceiling)),
        loop=_loop(job.setting, ids, context) if context else None,
    )


def _loop(setting: Setting, ids: list[int], context: int) -> Loop | None:
    """From the first run of `context` tokens that comes again (Lemma D1)."""
    first: dict[tuple[int, ...], int] = {}
    for place in range(len(ids) - context + 1):
        if (start := first.setdefault(tuple(ids[place : place + context]), place)) < place:
            return Loop(start, place - start, setting.decode(ids[:start]), setting.decode(ids[start:place]))
    return None
