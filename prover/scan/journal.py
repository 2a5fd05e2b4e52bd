"""A scan's folder and its journal: the finished work, and which files are the scan's own."""

import hashlib
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np

from prover.files import outputs
from prover.files.reading import reading
from prover.runtime.errors import BadInput
from prover.search.labels import Ended, Label, Underway
from witnesses.numbers import Array

NAME = "journal.sqlite"
VERSION = 2
SIGNATURE = b"orbs"  # SQLite's application id, which it keeps at byte 68
_TABLES = f"""
    PRAGMA application_id = {int.from_bytes(SIGNATURE)};
    CREATE TABLE IF NOT EXISTS files (name TEXT PRIMARY KEY, digest BLOB);
    CREATE TABLE IF NOT EXISTS scan (identity TEXT);
    CREATE TABLE IF NOT EXISTS runs (run INTEGER PRIMARY KEY, stages INTEGER, label BLOB, record BLOB);
    DELETE FROM scan WHERE NOT EXISTS (SELECT * FROM runs);
"""


class Journal:
    """Holds for each run its label and centers, or else its state after some number of stages."""

    def __init__(self, folder: Path, database: sqlite3.Connection) -> None:
        self.folder, self.database = folder, database

    def _row(self, name: str) -> tuple[str, bytes]:
        with reading(path := self.folder / name):
            return name, hashlib.sha256(path.read_bytes()).digest()

    def owns(self, name: str) -> bool:
        """Whether a file is as it was when the scan adopted it."""
        return (
            self._row(name) in self.database.execute("SELECT * FROM files WHERE name = ?", [name]).fetchall()
        )

    def adopt(self, name: str) -> None:
        self.database.execute("REPLACE INTO files VALUES (?, ?)", self._row(name))

    def write(self, name: str, data: bytes) -> None:
        """A file that someone else has written or changed is kept beside the new one."""
        with reading(f"cannot write {(path := self.folder / name)}"):
            path.parent.mkdir(exist_ok=True)
            written = path.is_file() and path.read_bytes() == data
        if not written:
            outputs.write(path, replace(outputs.OWN, same=lambda *_: self.owns(name)), data)
        self.adopt(name)

    def save(self, results: Iterable[tuple[int, Underway | Ended]], stages: Mapping[int, int]) -> None:
        """Each run has taken the stage with its number in `stages`."""
        encode = msgspec.msgpack.encode
        with self.database:
            for run, result in results:
                label = encode(result.label) if isinstance(result, Ended) else None
                row = run, stages[run] + 1, label, encode(result)
                self.database.execute("REPLACE INTO runs VALUES (?, ?, ?, ?)", row)

    def forget(self) -> None:
        """Drop all runs, so that the folder takes a scan with other settings."""
        self.database.execute("DELETE FROM runs")

    def progress(self, run: int) -> tuple[int, bool]:
        """How many stages the run has taken, and whether it has its label."""
        row = self.database.execute("SELECT stages, label NOT NULL FROM runs WHERE run = ?", [run]).fetchone()
        return (row[0], bool(row[1])) if row else (0, False)

    def _record(self, run: int) -> bytes:
        (record,) = self.database.execute("SELECT record FROM runs WHERE run = ?", [run]).fetchone()
        return record

    def underway(self, run: int) -> Underway:
        return msgspec.msgpack.decode(self._record(run), type=Underway)

    def centers(self, run: int) -> np.ndarray:
        return np.array(msgspec.msgpack.decode(self._record(run), type=Ended).centers)

    def label(self, run: int) -> Label:
        row = self.database.execute("SELECT label FROM runs WHERE run = ?", [run]).fetchone()
        return msgspec.msgpack.decode(row[0], type=Label) if row else Label("unreached", 0)


def _digest(item: Array | np.ndarray | np.generic) -> object:
    return (item.digest, item.exponent) if isinstance(item, Array) else item.tolist()


def _check_folder(folder: Path) -> None:
    """Refuse a folder that is neither empty nor a scan's, without letting SQLite touch what is in it."""
    with reading(f"cannot write to {folder}"):
        folder.mkdir(parents=True, exist_ok=True)
        others = any(path.name not in (NAME, f"{NAME}-journal") for path in folder.iterdir())
        with suppress(FileNotFoundError), open(folder / NAME, "rb") as file:
            if (header := file.read(72))[68:] == SIGNATURE:
                return
            if header:
                raise BadInput(
                    f"cannot use its {NAME}, which is damaged, another program's, or that of an earlier "
                    "version with less accurate multipliers; choose another folder"
                )
    if others:
        raise BadInput(f"{folder} is neither empty nor a scan; choose another folder")


@contextmanager
def open_journal(folder: Path, definition: Sequence[object]) -> Iterator[Journal]:
    """The journal of a new scan, or of an earlier one with the same definition. Refuses any other folder.

    No other scan can open it meanwhile.
    """
    identity = hashlib.sha256(msgspec.json.encode([VERSION, *definition], enc_hook=_digest)).hexdigest()
    _check_folder(folder)
    try:
        with closing(sqlite3.connect(folder / NAME, timeout=1)) as database:
            # The lock is kept only once it is won, or two scans could block each other.
            database.executescript(f"BEGIN EXCLUSIVE; PRAGMA locking_mode = EXCLUSIVE; {_TABLES}")
            database.execute("INSERT INTO scan SELECT ? WHERE NOT EXISTS (SELECT * FROM scan)", [identity])
            if database.execute("SELECT * FROM scan").fetchall() != [(identity,)]:
                raise BadInput(f"{folder} holds a scan with other settings; choose another folder")
            database.commit()
            try:
                yield Journal(folder, database)
            finally:
                database.commit()
    except (sqlite3.Error, msgspec.MsgspecError) as error:
        if getattr(error, "sqlite_errorcode", None) == sqlite3.SQLITE_BUSY:
            raise BadInput(f"another scan is writing to {folder}; wait, or choose another folder") from error
        raise BadInput(f"cannot use {folder / NAME}: {error}") from error
