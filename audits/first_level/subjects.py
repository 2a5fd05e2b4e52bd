"""What can be checked about an archive's subject without its checkpoint."""

from collections.abc import Iterable

from audits.arithmetic.rationals import at_most, exact, less
from audits.outcomes.failures import require
from witnesses.archive import Archive
from witnesses.records.subjects import LanguageModel, Source, Subject
from witnesses.sources.layout import ADAPTER_FILES, CONFIG, INDEX, TOKENIZER_FILES, VOCABULARIES, WEIGHTS


def weight_files(names: Iterable[str]) -> set[str]:
    return set(names) - TOKENIZER_FILES - {CONFIG, INDEX}


def has_tokenizer(subject: Subject) -> bool:
    return isinstance(subject, LanguageModel) and not VOCABULARIES.isdisjoint(subject.checkpoint.files)


def check_subject(archive: Archive) -> None:
    subject = archive.subject
    if not isinstance(subject, LanguageModel):
        return
    _check_sources(subject.checkpoint, subject.adapter)
    require(subject.prompt is None or has_tokenizer(subject), "a prompt is given without a tokenizer")
    if subject.temperature_scale == "plain":
        less(0, exact(subject.temperature), "0 < T")
    at_most(0, exact(subject.memory), "0 ≤ β")
    less(exact(subject.memory), 1, "β < 1")
    if subject.blend:
        require(subject.blend.position < len(subject.token_ids), "the blended position is not in the prefix")
    if archive.models:
        check_state(subject, archive.models[0].center.shape[0])
    if subject.logit_bias:
        check_vocabulary(archive, subject, subject.logit_bias.shape[0])


def check_state(subject: LanguageModel, dimension: int) -> None:
    require(dimension > 0 and dimension % subject.window == 0, "the window does not divide the state")
    if subject.steering:  # only the checkpoint knows the width of the residual
        check_steering(subject, subject.steering[0].vector.shape[0])


def check_steering(subject: LanguageModel, hidden: int) -> None:
    for steering in subject.steering:
        require(steering.vector.shape == (hidden,), f"a steering vector does not have shape ({hidden},)")


def check_vocabulary(archive: Archive, subject: LanguageModel, size: int) -> None:
    written = [model.token.id for model in archive.models if model.token]
    check_ids(subject.token_ids + written + ([subject.blend.token_id] if subject.blend else []), size)
    if subject.logit_bias:
        require(subject.logit_bias.shape == (size,), f"the logit bias does not have shape ({size},)")


def check_ids(ids: Iterable[int], size: int) -> None:
    largest = max(ids)
    require(largest < size, f"token id {largest} is outside the vocabulary of {size}")


def _check_sources(checkpoint: Source, adapter: Source | None) -> None:
    for source in filter(None, (checkpoint, adapter)):
        fitting = (source.revision is not None) == (source.place == "hub")
        require(fitting, "a source must have a revision exactly if it is on the hub")
    weights = weight_files(checkpoint.files)
    fitting = bool(weights) if INDEX in checkpoint.files else weights == {WEIGHTS}
    require(CONFIG in checkpoint.files and fitting, "the listed files are not those of a checkpoint")
    if adapter:
        require(set(adapter.files) == ADAPTER_FILES, "the listed files are not those of an adapter")
