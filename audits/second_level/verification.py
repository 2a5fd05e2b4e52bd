"""What all kinds of claim share in the second level: the subject is as stated, and no task is lost.

Tasks run in this process or on an executor, and each must answer under its own number.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from audits.checkpoint.sources import Departures, judging, pin, pin_checkpoint
from audits.families import read_network
from audits.first_level.evidence import Encoding, Evidence, check_vocabulary, has_tokenizer
from audits.network.map import Network
from audits.outcomes.failures import Rejected, Unavailable, require
from audits.planning import memory
from audits.second_level.receipts import Receipts
from witnesses.archive import places
from witnesses.records.subjects import LanguageModel
from witnesses.sources.pinned import PinnedFiles
from witnesses.sources.tokenizer import Tokenizer, library

Item = TypeVar("Item")
Progress = Callable[[str, int, int], None]  # the name of a phase, the tasks done, and the tasks in all


@dataclass(frozen=True)
class Workers:
    executor: Executor | None = None
    progress: Progress | None = None
    receipts: Receipts = field(default_factory=Receipts)

    def run(
        self, function: Callable[..., Item], tasks: Sequence[tuple[Any, ...]], name: str = ""
    ) -> list[Item]:
        """The result of every task, in order. A task that is lost raises Unavailable."""
        mapper = self.executor.map if self.executor else map
        results, keep = self.receipts.open(function, tasks, bool(name))
        numbers = [number for number in range(len(tasks)) if number not in results]
        try:
            answers = mapper(partial(_numbered, function), numbers, [tasks[number] for number in numbers])
            for number, (own, result) in zip(numbers, self.shown(answers, len(numbers), name), strict=True):
                if own != number:
                    raise Unavailable("a task was not confirmed under its own number")
                results[number] = keep(number, result)
        except (Rejected, Unavailable):
            raise
        except Exception as error:  # each executor reports a lost worker by a type of its own
            reason = str(error).strip().partition("\n")[0]
            raise Unavailable(f"a task did not finish: {type(error).__name__}: {reason}") from error
        return [results[number] for number in range(len(tasks))]

    def shown(self, items: Iterable[Item], total: int, name: str) -> Iterator[Item]:
        report = self.progress if self.progress and name else lambda *_: None
        report(name, 0, total)
        for done, item in enumerate(items, 1):
            yield item
            report(name, done, total)


Hire = Callable[[int], Workers]  # workers for tasks that need so many bytes each
Confirmation = Callable[[Evidence, Network, Hire], None]  # raises Rejected unless the evidence holds


def _numbered(function: Callable[..., Item], number: int, arguments: tuple[Any, ...]) -> tuple[int, Item]:
    return number, function(*arguments)


@judging()
def verify(
    evidence: Evidence,
    confirmations: Iterable[Confirmation],
    path: Path,
    model: str | Path | None = None,
    adapter: str | Path | None = None,
    executor: Executor | None = None,
    progress: Progress | None = None,
) -> list[str]:
    """Raise Rejected unless the subject is as stated, and the confirmations pass on its network.

    Returns what a pass leaves unchecked: where version 1 departs from transformers, and what was resumed.
    """
    subject = evidence.subject
    if not isinstance(subject, LanguageModel):
        raise Rejected("a custom map has no checkpoint to verify; --witnesses-only checks the rest")
    departures = Departures(subject.rules)
    folder = places.locate(subject.checkpoint, model, path, "model")
    files, source = pin_checkpoint(subject, folder, departures), subject.adapter
    adapter_files = pin(source, places.locate(source, adapter, path, "adapter")) if source else None
    network = read_network(subject, files, adapter_files, departures, evidence.length)
    check_vocabulary(evidence.archive, subject, network.vocabulary)
    if has_tokenizer(subject):
        check_texts(subject, files, evidence, departures)
    for check in evidence.checks:
        check(network)
    evidence.budget.admit_second_level(network)

    def hire(need: int) -> Workers:
        hired = memory.executor_for(executor, network, need, evidence.budget.memory)
        return Workers(hired, progress, receipts)

    with Receipts(path) as receipts:
        for confirm in confirmations:
            confirm(evidence, network, hire)
    unchecked = "That transformers runs and reads the same, as the archive follows format version 1"
    return [f"{unchecked}: {reason}." for reason in departures.noted] + receipts.remarks()


def check_texts(
    subject: LanguageModel, files: PinnedFiles, evidence: Evidence, departures: Departures
) -> None:
    """The prompt and the texts, by the checkpoint's tokenizer. No theorem depends on them."""
    tokenizer, encodings = Tokenizer(files, departures.note), evidence.encodings
    hint = f"; the archive was made with {subject.library[:100]}" if subject.library else ""
    hint = "" if subject.library == library() else hint
    if subject.prompt:
        encodings = [Encoding("the prompt", subject.prompt, [], subject.token_ids), *encodings]
    for name, prompt, later, stated in encodings:
        messages = [(message.role, message.content) for message in later]
        if tokenizer.prompt(prompt, messages) != stated:
            reason = f"the token ids are not those of {name}{hint}"
            require(tokenizer.prompt(prompt, messages, sanitized=False) == stated, reason)
            departures.note(Rejected(f"transformers takes the control tokens within {name} as plain text"))
    reasons = []
    for ids, text in evidence.texts:
        if (found := tokenizer.decode(ids)) != text:
            reasons.append(f"the tokens {ids} read {found!r}, not {text[:200]!r}")
            require(tokenizer.decode_alone(ids) == text, reasons[-1] + hint)
    if reasons:
        reason = f"the texts are those of the tokens at a text's start; in context {reasons[0]}"
        departures.note(Rejected(reason))
