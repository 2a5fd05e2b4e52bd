"""Where the folder of a model or an adapter is, said without giving away anyone's path.

An archive records the way from its own folder, with `*` for each folder on the way but the last. So
`../models/tiny` becomes `../*/tiny`. The real path stays in a private record of the user's. Both only
say where to look: the hashes decide.
"""

import contextlib
import hashlib
import itertools
import json
import os
from collections.abc import Callable, Iterator
from pathlib import Path, PurePath

import platformdirs
from msgspec.structs import replace

from witnesses.archive import Archive
from witnesses.records.subjects import LanguageModel, Source
from witnesses.sources import Unobtainable
from witnesses.sources.pinned import Folder
from witnesses.system.atomic import replacing

ANY = "*"
MAX_REMEMBERED = 16  # folders that hold the same files
MAX_LISTED = 50_000  # paths looked at in a search


def renamed(archive: Archive, rename: Callable[[Source], str]) -> Archive:
    """The archive with a new name for each source that is a folder."""
    subject = archive.subject
    if not isinstance(subject, LanguageModel):
        return archive

    def moved(source: Source | None) -> Source | None:
        return replace(source, name=rename(source)) if source and source.place == "folder" else source

    subject = replace(subject, checkpoint=moved(subject.checkpoint), adapter=moved(subject.adapter))
    return replace(archive, subject=subject)


def public_name(source: Source, home: Path) -> str:
    """What an archive in the folder `home` calls the source. Its absolute path is remembered."""
    if not os.path.isabs(source.name):
        return _masked(source.name)
    _remember(source)
    try:
        return _masked(os.path.relpath(source.name, home))
    except ValueError:  # on Windows no way leads to another drive
        return f"{ANY}/{PurePath(source.name).name}"


def locate(source: Source, given: str | Path | None, archive: Path, role: str) -> Folder:
    """`given` is a folder or a hub name that replaces the archive's own."""
    if given is None and source.place == "folder" and (given := find(source, archive)) is None:
        raise Unobtainable(
            f"{archive}: there is no folder {source.name} with the {role}; name it with --{role}"
        )
    if given is not None and Path(given).is_dir():
        return Folder(Path(given).absolute())

    from witnesses.sources.hub import Snapshot  # slow to import

    name = source.name if given is None else str(given)
    return Snapshot(name, source.revision if name == source.name else None)


def find(source: Source, archive: Path) -> Path | None:
    """The absolute folder of a source that is one, or None. The caller must still check the hashes."""
    homes = dict.fromkeys([Path(os.path.realpath(archive)).parent, archive.absolute().parent])
    parts = PurePath(source.name).parts
    near = (folder for home in homes for folder in _expanded(home, parts))
    if ANY in parts[:-1]:
        named = list(filter(os.path.isdir, remembered(source)))
    else:
        named = list(dict.fromkeys(near))
        if len(named) == 1:
            return named[0]
    fitting = (folder for folder in itertools.chain(named, near) if _holds(folder, source))
    return next(itertools.chain(fitting, named), None)


def remembered(source: Source) -> list[Path]:
    """The folders that held the source's files when this user saved an archive, the latest first."""
    try:
        return [Path(name) for name in json.loads(_record(source.files).read_bytes())]
    except (OSError, ValueError, TypeError):
        return []


def _record(files: dict[str, str]) -> Path:
    key = hashlib.sha256(json.dumps(files, sort_keys=True).encode()).hexdigest()
    return platformdirs.user_state_path("orbitproof") / "folders" / f"{key}.json"


def _remember(source: Source) -> None:
    names = list(dict.fromkeys([source.name, *map(str, remembered(source))]))
    with contextlib.suppress(OSError):  # without the hint the folder is searched for, or named by the user
        _record(source.files).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with replacing(_record(source.files)) as file:
            file.write(json.dumps(names[:MAX_REMEMBERED]).encode())


def _masked(way: str) -> str:
    *between, last = PurePath(way).parts or ["."]
    return "/".join([*(part if part == ".." else ANY for part in between), last])


def _expanded(home: Path, parts: tuple[str, ...]) -> list[Path]:
    """The folders that the parts of a name lead to."""
    folders, budget = [home], MAX_LISTED
    for index, part in enumerate(parts, 1):
        if part == ANY and index < len(parts):
            found: Iterator[Path] = itertools.chain.from_iterable(map(_entries, folders))
        else:
            found = (folder / part for folder in folders)
        listed = list(itertools.islice(found, budget))
        folders, budget = sorted(filter(os.path.isdir, listed)), budget - len(listed)
    return [folder.resolve() for folder in folders]


def _entries(folder: Path) -> Iterator[Path]:
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        yield from map(Path, entries)


def _holds(folder: Path, source: Source) -> bool:
    try:
        opened = Folder(folder)
        return all(opened.pin([name]).digests[name] == known for name, known in source.files.items())
    except OSError:
        return False
