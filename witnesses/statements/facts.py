"""What the statement of every kind of theorem offers."""

from typing import Self

import msgspec

from witnesses.archive import Archive, ArchiveError
from witnesses.numbers import Array
from witnesses.records.claims import LocalModel
from witnesses.statements.display import quoted
from witnesses.statements.tokens import Quote

# An orbit's saved centers, and if they are curves the end s = ±1 or the corner to take, or else 0.
Centers = tuple[list[Array], int | tuple[int, ...]]


class Facts(msgspec.Struct, frozen=True):
    """The fields are the keys of `--json`. Every float is rounded in the direction that keeps it true."""

    @classmethod
    def of(cls, archive: Archive) -> Self:
        raise NotImplementedError

    @staticmethod
    def centers(archive: Archive) -> list[Centers]:
        """Those of each orbit that the theorem is about."""
        return []

    def title(self, quote: Quote = quoted) -> str:
        """What the theorem is about, in one clause."""
        raise NotImplementedError

    def words(self, quote: Quote = quoted) -> list[str]:
        """The theorem, line by line. Every text that stands for tokens goes through `quote`."""
        raise NotImplementedError


def models_at(archive: Archive, indices: list[int]) -> list[LocalModel]:
    if max(indices) >= len(archive.models):
        raise ArchiveError("the claim names a local model that the archive does not hold")
    return [archive.models[index] for index in indices]
