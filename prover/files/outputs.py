"""The one guard through which every file for the user is written, so that none is ever destroyed.

Before the long work, declare each output to one `Outputs`, which knows the run's inputs:

    outputs = Outputs([centers, *problem.files()])
    outputs.file(path, ARCHIVE)
    outputs.folder(home)

That raises BadInput for an output that is an input or another output (by any spelling or link), that is
not a regular file, that cannot be written, or that holds a file of another `Sort`. After the work,
`write` or `writing` checks the place again and fills it, whole or not at all. An earlier file of the same
sort is finished work: unless the new one says the same, it is kept as NAME.earlier-1.SUFFIX. The sort `OWN`
is for files that the caller knows to be its own, such as those that its journal lists; they are replaced.
"""

import csv
import filecmp
import io
import itertools
import logging
import os
import secrets
import stat
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from prover.files.reading import reading
from prover.runtime.errors import BadInput
from witnesses import archive as archives
from witnesses.archive.places import renamed
from witnesses.statements.display import printable
from witnesses.system.atomic import replacing

Name = str | os.PathLike[str]


@dataclass(frozen=True)
class Sort:
    """A sort of file: how to know one, and whether a new one says all that an earlier one does."""

    name: str
    holds: Callable[[Path], bool]
    same: Callable[[Path, Path], bool] = lambda old, new: filecmp.cmp(old, new, shallow=False)
    suffixes: tuple[str, ...] = ()  # one of which the name must have, if any are listed


def begins(*signatures: bytes) -> Callable[[Path], bool]:
    """The `holds` of a sort whose files begin with one of the signatures."""

    def holds(path: Path) -> bool:
        with open(path, "rb") as file:
            return file.read(max(map(len, signatures))).startswith(signatures)

    return holds


def _proof(path: Path) -> object:
    """What an archive proves, whoever made it and wherever its model is. None for any other file."""
    try:
        archive = renamed(archives.read(path), lambda _: "")
    except archives.ArchiveError:
        return None
    return archive.subject, archive.models, archive.claim


ARCHIVE = Sort("an archive", lambda path: _proof(path) is not None, lambda a, b: _proof(a) == _proof(b))
ARRAY = Sort("a .npy array", begins(b"\x93NUMPY"))
VECTOR = Sort(ARRAY.name, ARRAY.holds, suffixes=(".npy",))
PICTURE = Sort("a picture", begins(b"\x89PNG", b"%PDF", b"<?xml"), suffixes=(".png", ".svg", ".pdf"))
OWN = Sort("a file", lambda _: True, lambda old, new: True)


class Occupied(BadInput):
    """The place of an output holds something that may not be replaced."""


def source_files(*names: Name | None) -> list[Path]:
    """The configs and weights of those models and adapters that are folders."""
    folders = [Path(os.path.expanduser(name)) for name in names if name]
    with reading("the model's folder"):
        return [file for home in folders for end in ("json", "safetensors") for file in home.glob(f"*.{end}")]


class Outputs:
    """The outputs of one run. Items of `inputs` that are no paths, such as arrays, are passed over."""

    def __init__(self, inputs: Iterable[object] = ()) -> None:
        paths = (item for item in inputs if isinstance(item, str | os.PathLike))
        self._taken = {_identity(path): f"the input {path}" for path in paths}

    def file(self, path: Name, sort: Sort) -> None:
        """Refuse unless a file of this sort can be written to `path`, in a folder that exists."""
        _check_name(path, sort)
        with _refusing(path):
            if other := self._taken.get(_identity(path)):
                raise Occupied(f"cannot write {path}: it is also {other}; choose another name")
            _probe(_vacant(path, sort).parent)
        self._taken[_identity(path)] = f"the output {path}"

    def folder(self, path: Name) -> None:
        """Refuse unless `path` is a folder that can be written to, or one that can be made. Makes nothing."""
        with _refusing(path):
            real = Path(os.path.realpath(path))
            _probe(next(place for place in (real, *real.parents) if _status(place)))


@contextmanager
def writing(path: Name, sort: Sort, supersede: bool = True) -> Iterator[Path]:
    """Yield a free name in the right folder. The file that the block makes there then becomes `path`.

    A symbolic link is followed. Without `supersede`, an earlier file that differs raises Occupied.
    """
    _check_name(path, sort)
    with _refusing(path):
        real = _vacant(path, sort)
        draft = real.with_name(f".{secrets.token_hex(8)}.part")
        try:
            yield draft
            if _filled(_vacant(path, sort)) and not sort.same(real, draft):
                if not supersede:
                    raise Occupied(f"cannot write {path}: only a full proof replaces {sort.name}")
                set_aside(real)
            os.replace(draft, real)
        finally:
            draft.unlink(missing_ok=True)


def write(path: Name, sort: Sort, data: bytes) -> None:
    with writing(path, sort) as draft, replacing(draft) as file:
        file.write(data)


def array_bytes(array: np.ndarray) -> bytes:
    np.save(buffer := io.BytesIO(), array, allow_pickle=False)
    return buffer.getvalue()


def table_bytes(rows: Iterable[Mapping[str, object]]) -> bytes:
    writer = csv.writer(buffer := io.StringIO(), lineterminator="\n")
    for index, row in enumerate(rows):
        writer.writerows([row.values()] if index else [row.keys(), row.values()])
    return buffer.getvalue().encode()


def beside(path: Path, label: str) -> Path:
    """The first free name among NAME.label-1.SUFFIX, NAME.label-2.SUFFIX, ..."""
    names = (path.with_name(f"{path.stem[:200]}.{label}-{n}{path.suffix}") for n in itertools.count(1))
    return next(name for name in names if not os.path.lexists(name))


def set_aside(path: Path) -> None:
    """Free the name of a file or a folder, and say where that has gone."""
    kept = path.rename(beside(path, "earlier"))
    logging.getLogger("orbitproof").warning(printable(f"the earlier {path.name} is kept as {kept.name}"))


@contextmanager
def _refusing(path: Name) -> Iterator[None]:
    try:
        yield
    except BadInput:
        raise
    except (OSError, ValueError):
        with reading(f"cannot write {path}"):
            raise


def _check_name(path: Name, sort: Sort) -> None:
    if sort.suffixes and Path(path).suffix.lower() not in sort.suffixes:
        raise BadInput(f"cannot write {path}: the name must end in {' or '.join(sort.suffixes)}")


def _status(path: Name) -> os.stat_result | None:
    try:
        return os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None


def _filled(path: Path) -> bool:
    return bool((status := _status(path)) and status.st_size)


def _identity(path: Name) -> object:
    """Equal for all names of one file, whether or not it exists yet."""
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return os.path.normcase(os.path.realpath(os.fspath(path).replace("\0", "")))
    return status.st_dev, status.st_ino


def _vacant(path: Name, sort: Sort) -> Path:
    """The real path, which holds nothing, an empty file or a file of the sort."""
    real = Path(os.path.realpath(path))
    if status := _status(path) or _status(real):
        if not stat.S_ISREG(status.st_mode):
            what = "a folder" if stat.S_ISDIR(status.st_mode) else "not a regular file"
            raise Occupied(f"cannot write {path}: it is {what}; name a file")
        if not (status.st_mode & 0o222 and os.access(real, os.W_OK)):
            raise Occupied(f"cannot write {path}: it is read-only")
        if status.st_size and not sort.holds(real):
            raise Occupied(f"cannot write {path}: it exists and is not {sort.name}; choose another name")
    return real


def _probe(folder: Path) -> None:
    """Raise OSError unless a file can be made in the folder. Only trying tells."""
    if not folder.is_dir():
        raise NotADirectoryError(f"{folder} is not a folder")
    if not folder.stat().st_mode & 0o222:  # which does not stop the superuser
        raise PermissionError(f"{folder} is read-only")
    with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
        file.write(b"0")
