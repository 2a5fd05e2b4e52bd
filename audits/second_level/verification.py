"""What all kinds of claim share in the second level: the subject is as stated."""

from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from pathlib import Path

from audits.checkpoint.sources import pin, pin_checkpoint
from audits.families import read_network
from audits.first_level.evidence import Evidence, check_vocabulary, has_tokenizer
from audits.network.map import Network
from audits.outcomes.failures import Rejected, require
from audits.outcomes.handling import Departures, judging
from audits.planning import memory
from audits.second_level.receipts import Receipts
from audits.second_level.texts import check_texts
from audits.second_level.workers import Progress, Workers
from witnesses.archive import places
from witnesses.records.subjects import LanguageModel

Hire = Callable[[int], Workers]  # workers for tasks that need so many bytes each
Confirmation = Callable[[Evidence, Network, Hire], None]  # raises Rejected unless the evidence holds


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
        raise Rejected(
            "a custom map has no checkpoint or formula to verify; --witnesses-only checks the rest"
        )
    departures = Departures(subject.rules)
    folder = places.locate(subject.checkpoint, model, path, "model")
    files, source = pin_checkpoint(subject, folder, departures), subject.adapter
    for name in sorted(evidence.consulted & folder.names):
        require(
            name in files.digests, f"transformers reads {name} of the model's folder, which is not pinned"
        )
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
        return Workers(hired, progress, receipts, local=hired is not executor)

    with Receipts(path) as receipts:
        for confirm in confirmations:
            confirm(evidence, network, hire)
    unchecked = "That transformers runs and reads the same, as the archive follows format version 1"
    return [f"{unchecked}: {reason}." for reason in departures.noted] + receipts.remarks()
