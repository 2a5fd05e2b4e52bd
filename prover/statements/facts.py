"""What the statement of every kind of theorem offers."""

from typing import Self

import msgspec

from witnesses.archive import Archive, ArchiveError
from witnesses.claims import LocalModel
from witnesses.numbers import Array


class Facts(msgspec.Struct, frozen=True):
    """The fields are the keys of `--json`. Every float is rounded in the direction that keeps it true."""

    @classmethod
    def of(cls, archive: Archive) -> Self:
        raise NotImplementedError

    def words(self) -> list[str]:
        """The theorem, line by line."""
        raise NotImplementedError

    @staticmethod
    def centers(archive: Archive) -> list[list[Array]]:
        """The centers of each orbit in the theorem."""
        return []


def models_at(archive: Archive, indices: list[int]) -> list[LocalModel]:
    if max(indices) >= len(archive.models):
        raise ArchiveError("the claim names a local model that the archive does not hold")
    return [archive.models[index] for index in indices]
