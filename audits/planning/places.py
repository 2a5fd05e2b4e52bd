"""Where to look for an archive's sources. Their hashes decide."""

from pathlib import Path

from audits.outcomes.failures import Unavailable
from witnesses.archive import places
from witnesses.records.subjects import Source
from witnesses.sources.pinned import Folder


def locate(source: Source, given: str | Path | None, archive: Path, role: str) -> Folder:
    """`given` is a folder or a hub name that replaces the archive's own."""
    if given is None and source.place == "folder" and (given := places.find(source, archive)) is None:
        raise Unavailable(
            f"{archive}: there is no folder {source.name} with the {role}; name it with --{role}"
        )
    if given is not None and Path(given).is_dir():
        return Folder(Path(given).absolute())

    from witnesses.sources.hub import Snapshot  # slow to import

    name = source.name if given is None else str(given)
    return Snapshot(name, source.revision if name == source.name else None)
