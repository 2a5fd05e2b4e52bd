"""What a claim rests on: its local models (Lemma 6), and what only the checkpoint can confirm."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple, Protocol, TypeVar

import numpy as np
from gmpy2 import mpq

from audits.arithmetic.matrices import FINE, Matrix
from audits.arithmetic.rationals import at_most, entries, exact, less, root, up
from audits.first_level.subjects import has_tokenizer
from audits.outcomes.failures import require, within
from audits.planning import memory
from witnesses.archive import Archive
from witnesses.numbers import Array, Dyadic
from witnesses.records.claims import LocalModel, Token
from witnesses.records.forecasts import Message
from witnesses.records.subjects import Chat, LanguageModel, PlainText

if TYPE_CHECKING:
    from audits.first_level.tubes import Passage
    from audits.network.map import Network

Item = TypeVar("Item")


class Step(Protocol):
    """A matrix A = U Vᵀ that a map's derivative is within δ(r) of, for r up to the radius."""

    @property
    def dimension(self) -> int: ...

    @property
    def radius(self) -> mpq: ...

    def factors(self) -> tuple[Matrix, Matrix]: ...

    def deviation(self, r: mpq) -> mpq: ...


class Model(Protocol):
    """A local model or a curve model."""

    rank: int
    token: Token | None


class Local:
    """A well-formed local model. Its arrays are unpacked only while they are needed."""

    def __init__(self, saved: LocalModel, dimension: int, bits: int = FINE) -> None:
        self.saved, self.dimension, self.bits, self.token = saved, dimension, bits, saved.token
        self.radius, self.value_error = exact(saved.radius), exact(saved.value_error)
        self.jacobian_error, self.growth = exact(saved.jacobian_error), exact(saved.growth)
        for name, array in ("center", saved.center), ("value", saved.value):
            require(array.shape == (dimension,), f"the {name} does not have shape ({dimension},)")
        shape = saved.left.shape
        require(
            len(shape) == 2 and shape == saved.right.shape and dimension == shape[0] >= shape[1],
            "the factors do not both have shape (D, rank) with rank ≤ D",
        )
        require(saved.shift < dimension, "the shift is not below D")
        less(0, self.radius, "0 < R")
        at_most(0, min(self.value_error, self.jacobian_error, self.growth), "0 ≤ e, ρ, L")
        if saved.token:
            less(0, exact(saved.token.margin), "0 < margin")
        self.dense = bool(saved.carry.mantissa or saved.shift)
        self.rank = dimension if self.dense else shape[1]

    def center(self) -> np.ndarray:
        return entries(self.saved.center)

    def value(self) -> np.ndarray:
        return entries(self.saved.value)

    def jacobian(self) -> Matrix:
        """A, as one matrix."""
        saved = self.saved
        passed = passthrough(self.dimension, exact(saved.carry), saved.shift)
        return passed + matrix(saved.left, self.bits) @ matrix(saved.right, self.bits).T

    def factors(self) -> tuple[Matrix, Matrix]:
        """U and V with A = U Vᵀ, of `rank` columns each."""
        if self.dense:
            return Matrix.identity(self.dimension).at(self.bits), self.jacobian().T
        return matrix(self.saved.left, self.bits), matrix(self.saved.right, self.bits)

    def deviation(self, r: mpq) -> mpq:
        """δ(r)."""
        return self.jacobian_error + self.growth * r

    def remainder(self, r: mpq) -> mpq:
        """n(r)."""
        return self.value_error + self.jacobian_error * r + self.growth * r * r / 2

    def gap(self, following: "Local") -> mpq:
        return up(root(squared_distance(self.value(), following.center())) + self.value_error)


class Encoding(NamedTuple):
    """The statement that a prompt, followed by the later messages, has these token ids."""

    name: str
    prompt: Chat | PlainText
    later: list[Message]
    token_ids: list[int]


class Evidence:
    """Hands a claim its local models, and collects what is left for the checkpoint to confirm."""

    def __init__(
        self, archive: Archive, bits: int, memory: int, admit: Callable[[], None] = lambda: None
    ) -> None:
        """`admit` rejects a claim that would take too long. It is called before the work on one begins."""
        self.admit = admit
        self.archive, self.subject, self.bits, self.memory = archive, archive.subject, bits, memory
        self.dimension = archive.models[0].center.shape[0] if archive.models else 0
        self.models: list[Local] = []
        self.unused = set(range(len(archive.models)))
        self.texts: list[tuple[list[int], str]] = []
        self.encodings: list[Encoding] = []
        self.length = 0  # of the longest sequence that the claim runs besides the subject's map
        self.passages: dict[int, Passage] = {}  # by the local model that each starts from
        self.checks: list[Callable[[Network], None]] = []
        for index, saved in enumerate(archive.models):
            with within(f"local model {index}"):
                self.models.append(Local(saved, self.dimension, bits))
        self.reserve([])

    def chain(self, indices: Sequence[int], *, tokens_needed: bool) -> list[Local]:
        require(max(indices) < len(self.models), f"there is no local model {max(indices)}")
        self.unused -= set(indices)
        chain = [self.models[index] for index in indices]
        if tokens_needed and isinstance(self.subject, LanguageModel):
            require(token_ids(chain) is not None, "a local model has no token")
        return chain

    def wording(self, ids: list[int] | None, text: str | None) -> None:
        """Note the statement that the ids read as `text`."""
        if ids is not None and has_tokenizer(self.subject):
            require(text is not None, "a text is missing")
            self.texts.append((ids, text or ""))
        else:
            require(text is None, "a text is given without tokens or without a tokenizer")

    def reserve(self, cycle: Sequence[Model], extra: int = 0) -> None:
        """Refuse beforehand if the norms around this cycle might not fit. Open chains are streamed."""
        memory.fit(
            extra + memory.norms(self.dimension, (model.rank for model in cycle)), self.memory, "the check"
        )
        if cycle:
            self.admit()


def matrix(array: Array, bits: int) -> Matrix:
    return Matrix.of_integers(array.integers(), array.exponent).at(bits)


def passthrough(dimension: int, carry: mpq, shift: int) -> Matrix:
    """carry · I + (1 − carry) · S."""
    kept = Matrix.identity(dimension) * carry
    return kept + Matrix.identity(dimension, shift) * (1 - carry) if shift else kept


def squared_distance(x: np.ndarray, y: np.ndarray) -> mpq:
    difference = x - y
    return (difference * difference).sum()


def token_ids(chain: Sequence[Model]) -> list[int] | None:
    ids = [model.token.id for model in chain if model.token]
    return ids if len(ids) == len(chain) else None


def counted(items: list[Item], count: int, name: str) -> list[Item]:
    require(len(items) == count, f"there are {len(items)} {name}, not {count}")
    return items


def positive(numbers: list[Dyadic], count: int, name: str) -> list[mpq]:
    require(all(number.mantissa > 0 for number in numbers), f"the {name} are not all positive")
    return [exact(number) for number in counted(numbers, count, name)]
