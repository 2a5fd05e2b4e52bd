"""The second level of an audit: everything that needs the checkpoint."""

from collections.abc import Callable
from concurrent.futures import Executor
from pathlib import Path
from typing import Any

from audits.arithmetic.balls import Imprecise, footprint
from audits.checkpoint.architectures import read_network
from audits.checkpoint.sources import Departures, judging, locate, pin, pin_checkpoint
from audits.checkpoint.texts import check_texts
from audits.claims.evidence import Evidence, Local
from audits.enclosure.constants import BITS
from audits.enclosure.rebuild import Shared, confirm
from audits.failures import Rejected, Unavailable, require, within
from audits.forecasts import means, transitions
from audits.intervals import cycles
from audits.network.forward import Network
from audits.network.prefix import ACCURACY, compute_prefix
from audits.subjects import check_vocabulary, has_tokenizer, weight_files
from audits.workers import Progress, Workers, local_executor
from witnesses.archive import Archive
from witnesses.records.claims import Chaos, Fate, Orbits
from witnesses.records.forecasts import Reach, Tipping
from witnesses.records.intervals import Flip, Fold, Window
from witnesses.records.subjects import LanguageModel

SMALL_STATE = 64  # a map with no more coordinates than this runs in the calling process
EXTRA_BITS = 0, 256, 1024  # of the prefix, if a state loses more bits than the prefix did

Hire = Callable[[int], Workers]  # workers for a need in bytes

# What confirms each kind of claim, besides its local models. Each gets the network and the memory limit.
CONFIRMATIONS: dict[type, list[Callable[[Any, Network, int, Hire], None]]] = {
    Orbits: [],
    Fate: [],
    Chaos: [],
    Window: [cycles.confirm],
    Flip: [cycles.confirm],
    Fold: [cycles.confirm],
    Tipping: [means.confirm],
    Reach: [transitions.confirm],
}


@judging()
def verify(
    archive: Archive,
    evidence: Evidence,
    model: str | Path | None,
    adapter: str | Path | None,
    executor: Executor | None,
    progress: Progress | None,
) -> list[str]:
    """Raise Rejected unless the subject is as stated, and the claim and every local model hold for it.

    Returns what a pass leaves unchecked: where the rules of version 1 departed from transformers.
    """
    subject = archive.subject
    require(type(archive.claim) in CONFIRMATIONS, "this auditor cannot confirm the kind of the claim")
    if not isinstance(subject, LanguageModel):
        raise Rejected("a custom map has no checkpoint to verify; --witnesses-only checks the rest")
    departures = Departures(subject.rules)
    files = pin_checkpoint(subject, locate(subject.checkpoint, model), departures)
    adapter_files = pin(subject.adapter, locate(subject.adapter, adapter)) if subject.adapter else None
    network = read_network(subject, files, adapter_files, departures, evidence.length)
    check_vocabulary(archive, subject, network.vocabulary)
    if has_tokenizer(subject):
        check_texts(subject, files, evidence.texts, evidence.encodings, departures)
    for check in evidence.checks:
        check(network)
    dimension = network.hidden * subject.window
    weights = sum(len(files.read(name)) for name in weight_files(files.digests))  # each worker has a copy

    def hire(need: int) -> Workers:
        limit = evidence.memory
        require(need <= limit, f"a worker may need {need >> 20} MiB; the limit is {limit >> 20}")
        pooled = executor is None and dimension > SMALL_STATE
        return Workers(local_executor(need + weights + 2**29) if pooled else executor, progress)

    for confirmation in CONFIRMATIONS[type(archive.claim)]:
        confirmation(archive.claim, network, evidence.memory, hire)
    if archive.models:
        _confirm_models(archive, evidence, network, hire)
    unchecked = "That transformers runs and reads the same, as the archive follows format version 1"
    return [f"{unchecked}: {reason}." for reason in departures.noted]


def _confirm_models(archive: Archive, evidence: Evidence, network: Network, hire: Hire) -> None:
    dimension = network.hidden * network.subject.window
    require(evidence.dimension == dimension, f"the state does not have {dimension} coordinates")
    workers = hire(_memory_needed(network))
    models = [
        (Local(saved, dimension), evidence.passages.get(i), i) for i, saved in enumerate(archive.models)
    ]
    for extra in EXTRA_BITS:
        with within("the prefix"):
            shared = Shared(network, compute_prefix(network, BITS + extra, workers, ACCURACY + extra))
        try:
            receipts = workers.run(confirm, [(shared, *model) for model in models], "local models")
        except Imprecise:
            if extra == EXTRA_BITS[-1]:
                raise
            continue
        if receipts != list(range(len(models))):
            raise Unavailable("a local model was not confirmed by its own task")
        return


def _memory_needed(network: Network) -> int:
    """An estimate for one task: the stages' Jacobians and bends, the widest weights, and the prefix."""
    dimension, positions = network.hidden * network.subject.window, len(network.subject.token_ids)
    matrices = dimension**2 * (3 * len(network.blocks) + 32) + 16 * network.widest * network.hidden
    return 8 * matrices + footprint(BITS + 8 * len(network.blocks)) * sum(network.cached) * positions
