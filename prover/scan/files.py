"""Writing a file of each kind whole, or not at all."""

import csv
import io
from collections.abc import Iterable, Mapping
from pathlib import Path

import msgspec
import numpy as np

from prover.model.problem import Problem
from witnesses.atomic import replacing


def write_bytes(path: Path, data: bytes) -> None:
    """A file that already holds `data` is left alone."""
    if not (path.is_file() and path.read_bytes() == data):
        path.parent.mkdir(exist_ok=True)
        with replacing(path) as file:
            file.write(data)


def write_array(path: Path, array: np.ndarray) -> None:
    np.save(buffer := io.BytesIO(), array)
    write_bytes(path, buffer.getvalue())


def write_table(path: Path, rows: Iterable[Mapping[str, object]]) -> None:
    writer = csv.writer(buffer := io.StringIO(), lineterminator="\n")
    for index, row in enumerate(rows):
        writer.writerows([row.values()] if index else [row.keys(), row.values()])
    write_bytes(path, buffer.getvalue().encode())


def write_problem(path: Path, problem: Problem) -> None:
    def given(item: object) -> object:
        if isinstance(item, dict):
            return {key: given(value) for key, value in item.items() if value is not None}
        return item

    write_bytes(path, msgspec.toml.encode(given(msgspec.to_builtins(problem, enc_hook=str))))
