"""The bytes of the tables and problem files that a scan or a continuation writes."""

import csv
import io
from collections.abc import Iterable, Mapping
from pathlib import PurePath

import msgspec

from prover.model.problem import Problem


def table_bytes(rows: Iterable[Mapping[str, object]]) -> bytes:
    writer = csv.writer(buffer := io.StringIO(), lineterminator="\n")
    for index, row in enumerate(rows):
        writer.writerows([row.values()] if index else [row.keys(), row.values()])
    return buffer.getvalue().encode()


def problem_bytes(problem: Problem) -> bytes:
    def given(item: object) -> object:
        if isinstance(item, dict):
            return {key: given(value) for key, value in item.items() if value is not None}
        return item

    return msgspec.toml.encode(given(msgspec.to_builtins(problem, enc_hook=PurePath.as_posix)))
