"""The finished work of a scan, from which an interrupted one resumes."""

import hashlib
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import msgspec
import numpy as np

from prover.errors import BadInput
from prover.model.reading import reading
from prover.search.labels import Ended, Label, Underway
from witnesses.numbers import Array

NAME = "journal.sqlite"
VERSION = 1
_TABLES = """
    CREATE TABLE IF NOT EXISTS scan (identity TEXT);
    CREATE TABLE IF NOT EXISTS runs (run INTEGER PRIMARY KEY, stages INTEGER, label BLOB, record BLOB);
"""


class Journal:
    """For each run, its label and centers, or else its state after some number of stages."""

    def __init__(self, database: sqlite3.Connection) -> None:
        self.database = database

    def save(self, stages: int, results: Iterable[tuple[int, Underway | Ended]]) -> None:
        encode = msgspec.msgpack.encode
        with self.database:
            for run, result in results:
                label = encode(result.label) if isinstance(result, Ended) else None
                row = run, stages, label, encode(result)
                self.database.execute("REPLACE INTO runs VALUES (?, ?, ?, ?)", row)

    def past(self, stage: int) -> set[int]:
        """The runs that need not take this stage."""
        rows = self.database.execute("SELECT run FROM runs WHERE label NOT NULL OR stages > ?", [stage])
        return {run for (run,) in rows}

    def _record(self, run: int) -> bytes:
        (record,) = self.database.execute("SELECT record FROM runs WHERE run = ?", [run]).fetchone()
        return record

    def underway(self, run: int) -> Underway:
        return msgspec.msgpack.decode(self._record(run), type=Underway)

    def centers(self, run: int) -> np.ndarray:
        return np.array(msgspec.msgpack.decode(self._record(run), type=Ended).centers)

    def labels(self) -> list[Label]:
        rows = self.database.execute("SELECT label FROM runs ORDER BY run")
        return [msgspec.msgpack.decode(label, type=Label) for (label,) in rows]


def _digest(item: Array | np.ndarray | np.generic) -> object:
    return (item.digest, item.exponent) if isinstance(item, Array) else item.tolist()


@contextmanager
def open_journal(folder: Path, definition: Sequence[object]) -> Iterator[Journal]:
    """The journal of a new scan, or of an earlier one with the same definition. Refuses any other folder."""
    identity = hashlib.sha256(msgspec.json.encode([VERSION, *definition], enc_hook=_digest)).hexdigest()
    with reading(f"cannot write to {folder}"):
        folder.mkdir(exist_ok=True)
        foreign = any(folder.iterdir()) and not (folder / NAME).exists()
    if foreign:
        raise BadInput(f"{folder} is neither empty nor a scan; choose another folder")
    try:
        with closing(sqlite3.connect(folder / NAME)) as database:
            database.executescript(_TABLES)
            with database:
                database.execute(
                    "INSERT INTO scan SELECT ? WHERE NOT EXISTS (SELECT * FROM scan)", [identity]
                )
            if database.execute("SELECT * FROM scan").fetchall() != [(identity,)]:
                raise BadInput(f"{folder} holds a scan with other settings; choose another folder")
            yield Journal(database)
    except (sqlite3.Error, msgspec.MsgspecError) as error:
        raise BadInput(f"cannot use {folder / NAME}: {error}") from error
