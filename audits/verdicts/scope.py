"""What an audit that passes has not checked."""

import os
from pathlib import Path

from witnesses.archive import Archive
from witnesses.records.subjects import LanguageModel, Source
from witnesses.statements.display import quoted
from witnesses.statements.subject import source_name

FLOATS = "That any floating-point run keeps within a tolerance, or follows the exact map."
TUBES = "The tolerances, and the tubes that prove them, from which the basin radii may come."


def after_first_level(archive: Archive, tubes: bool = False) -> list[str]:
    if not isinstance(archive.subject, LanguageModel):
        return ["That the map of that name satisfies the saved bounds."]
    return [
        "The hypotheses, and the model's name and hashes. Everything was rechecked from the saved bounds, "
        "not from the checkpoint.",
        "That those bounds hold for the model, with its tokens, their leads and any fixed start.",
        *([TUBES] if tubes else []),
        "That any text or prompt is that of its token ids.",
        FLOATS,
    ]


def after_second_level(archive: Archive, model: str | Path | None, adapter: str | Path | None) -> list[str]:
    """`model` and `adapter` are what the caller gave in place of the archive's own."""
    subject = archive.subject
    assert isinstance(subject, LanguageModel)
    sources = ("model", subject.checkpoint, model), ("adapter", subject.adapter, adapter)
    return [*(_name(role, source, given) for role, source, given in sources if source), FLOATS]


def _name(role: str, source: Source, given: str | Path | None) -> str:
    if _fetched_by_name(source, given):
        return f"Who published that revision of the {role}."
    name = quoted(source_name(source)) + " and revision" * bool(source.revision)
    return f"The {role}'s name {name}. Only the hashes of its files were compared."


def _fetched_by_name(source: Source, given: str | Path | None) -> bool:
    """Whether the hub, or its cache, was asked for the very name and revision that the archive states."""
    return source.place == "hub" and (given is None or (given == source.name and not os.path.isdir(given)))
