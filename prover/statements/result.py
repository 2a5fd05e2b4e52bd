"""The result of a prover, and the same view of an archive on disk."""

import functools
import hashlib
import math
import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, TypeVar, cast

import msgspec
import numpy as np

from prover.files import outputs
from prover.files.reading import reading
from prover.runtime.errors import BadInput, NotProved
from prover.statements.latex import theorem
from prover.statements.reach import field_of
from witnesses import archive as archives
from witnesses.archive import Archive, places
from witnesses.numbers import Array
from witnesses.records.decoding import Growing
from witnesses.records.forecasts import Reach
from witnesses.statements import facts_of
from witnesses.statements.facts import Facts
from witnesses.statements.reach import ReachFacts
from witnesses.statements.shown import Shown
from witnesses.statements.subject import Hypotheses

F = TypeVar("F", bound=Facts, covariant=True)

MAX_BYTES = 2**27  # of the centers, counted at each use and at 8 bytes or more to a number


def _state(center: Array, corner: int | tuple[int, ...]) -> np.ndarray:
    sides = corner if isinstance(corner, tuple) else (corner,) * abs(corner)
    if len(center.shape) != 1 + len(sides) or not all(center.shape):
        raise ValueError(f"one has the shape {center.shape}")
    for side in sides:
        terms = center.integers().astype(object)
        center = Array.of(terms[::2].sum(axis=0) + side * terms[1::2].sum(axis=0), center.exponent)
    with np.errstate(over="raise"):
        return center.floats()


@dataclass(frozen=True)
class Written:
    """Tokens in a row, and their text if there is a tokenizer."""

    token_ids: list[int]
    text: str | None


@dataclass(frozen=True)
class Result(Shown, Generic[F]):
    """A theorem, or the reason why there is none. A result with both proves less than was asked."""

    archive: Archive | None
    reason: str | None = None

    @property
    def proved(self) -> bool:
        return self.archive is not None and self.reason is None

    @property
    def verdict(self) -> str:
        return "proved" if self.proved else "not proved"

    @property
    def file(self) -> Path | None:
        """The file from which the archive was read."""
        return None

    def _shown(self) -> list[str]:
        head = f"{self.verdict}: {self.reason or self.facts.title()}"
        return [head, *f"{self.words()}\n\n{self.hypotheses()}".split("\n")] if self.archive else [head]

    def _held(self) -> Archive:
        if self.archive is None:
            raise NotProved(self.reason)
        return self.archive

    @cached_property
    def facts(self) -> F:
        """The theorem's figures. Raises NotProved if there is no theorem."""
        facts, claim = facts_of(self._held()), self._held().claim
        if isinstance(facts, ReachFacts) and isinstance(claim, Reach | Growing):
            facts = facts.completed(claim, field_of(claim).derived())
        return cast(F, facts)

    def words(self) -> str:
        """The theorem in words."""
        return "\n".join(self.facts.words())

    def hypotheses(self) -> str:
        """The map that the theorem is about, with its hashes."""
        return "\n".join(Hypotheses.of(self._held()).words())

    def latex(self) -> str:
        """The theorem with its hypotheses, as a file that compiles by itself and that a paper can input."""
        file = (self.file.name, hashlib.sha256(self.file.read_bytes()).hexdigest()) if self.file else None
        return theorem(self.facts, Hypotheses.of(self._held()), file)

    def subject(self) -> dict[str, Any]:
        """The same, as the JSON key `subject`."""
        return Hypotheses.of(self._held()).json()

    def centers(self) -> list[np.ndarray]:
        """For each orbit, its centers rounded to float64, one row for each phase.

        An interval has an orbit at each end, and a box at each corner.
        """
        orbits, state = self.facts.centers(self._held()), functools.cache(_state)
        size = sum(
            math.prod(center.shape) * max(8, center.width) for centers, _ in orbits for center in centers
        )
        if size > MAX_BYTES:
            raise BadInput(f"the archive's centers take {size >> 20} MiB; the limit is {MAX_BYTES >> 20}")
        with reading("the archive's centers are not float64 states", ArithmeticError):
            return [np.array([state(center, side) for center in centers]) for centers, side in orbits]

    def json(self) -> dict[str, Any]:
        """The object that `--json` prints."""
        facts = msgspec.to_builtins(self.facts) if self.archive else {}
        return {"verdict": self.verdict, "reason": self.reason, **facts}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the archive, whole or not at all, through the guard of `prover.files.outputs`.

        A proof takes the place of another archive, which is kept beside it. A result that is not fully
        proved never does, and raises BadInput.
        """
        archive = self.located()
        with outputs.writing(path, outputs.ARCHIVE, supersede=self.proved) as draft:
            archives.write(places.renamed(archive, lambda s: places.public_name(s, draft.parent)), draft)

    def located(self) -> Archive:
        """The archive, with the absolute paths of its folders."""
        return self._held()


@dataclass(frozen=True)
class Claimed(Result[F]):
    """An archive that was read from `origin`. Nothing has been checked, so it does not count as proved."""

    origin: Path = Path()

    @property
    def proved(self) -> bool:
        return False

    @property
    def verdict(self) -> str:
        return "claimed"

    @property
    def file(self) -> Path:
        return self.origin

    def located(self) -> Archive:
        return places.renamed(self._held(), lambda s: str(places.find(s, self.origin) or s.name))


def show(path: str | os.PathLike[str]) -> Result[Facts]:
    """What an archive claims. Nothing is checked, so `proved` is false: that is the auditor's work."""
    if not isinstance(path, str | os.PathLike):
        raise BadInput(f"expected the path of an archive, not a {type(path).__name__}")
    if os.path.exists(path) and not os.path.isfile(path):
        raise BadInput(f"cannot read {path}: it is not a regular file")
    try:
        result = Claimed[Facts](archives.read(path), origin=Path(path).absolute())
        result.words()
    except (OSError, archives.ArchiveError) as error:
        raise BadInput(f"cannot read {path}: {getattr(error, 'strerror', error)}") from error
    return result
