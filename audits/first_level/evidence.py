"""What a claim rests on: its local models (Lemma 6), and what only the checkpoint can confirm."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np
from gmpy2 import mpq

from audits.arithmetic.matrices import FINE, Matrix
from audits.arithmetic.rationals import at_most, entries, exact, less, root, up
from audits.first_level.subjects import has_tokenizer
from audits.outcomes.failures import require, within
from audits.planning.budget import Budget
from witnesses.archive import Archive
from witnesses.numbers import Array, Dyadic
from witnesses.records.claims import LocalModel
from witnesses.records.forecasts import Message
from witnesses.records.intervals import CurveModel
from witnesses.records.subjects import Chat, LanguageModel, PlainText

if TYPE_CHECKING:
    from audits.first_level.tubes import Passage
    from audits.network.map import Network

Item = TypeVar("Item")


class Step:
    """A matrix A = U Vᵀ, which a map's derivative is within δ(r) of for r up to the radius."""

    def __init__(self, dimension: int, radius: mpq, jacobian_error: mpq, growth: mpq) -> None:
        less(0, radius, "0 < R")
        at_most(0, min(jacobian_error, growth), "0 ≤ ρ, L")
        self.dimension, self.radius = dimension, radius
        self.jacobian_error, self.growth = jacobian_error, growth

    def factors(self) -> tuple[Matrix, Matrix]:
        """U and V."""
        raise NotImplementedError

    def deviation(self, r: mpq) -> mpq:
        """δ(r)."""
        return self.jacobian_error + self.growth * r


class Model(Step):
    """What a saved local model and a saved curve model share. Arrays are unpacked only while needed."""

    def __init__(self, saved: LocalModel | CurveModel, dimension: int, bits: int) -> None:
        super().__init__(dimension, exact(saved.radius), exact(saved.jacobian_error), exact(saved.growth))
        self.left, self.right, self.token, self.bits = saved.left, saved.right, saved.token, bits
        shape, self.rank = saved.left.shape, saved.left.shape[-1]
        fitting = shape == saved.right.shape == (dimension, self.rank) and self.rank <= dimension
        require(fitting, "the factors do not both have shape (D, rank) with rank ≤ D")
        if saved.token:
            less(0, exact(saved.token.margin), "0 < margin")

    def factors(self) -> tuple[Matrix, Matrix]:
        return matrix(self.left, self.bits), matrix(self.right, self.bits)


class Local(Model):
    """A well-formed local model."""

    def __init__(self, saved: LocalModel, dimension: int, bits: int = FINE) -> None:
        for name, array in ("center", saved.center), ("value", saved.value):
            require(array.shape == (dimension,), f"the {name} does not have shape ({dimension},)")
        super().__init__(saved, dimension, bits)
        self.saved, self.value_error = saved, exact(saved.value_error)
        require(saved.shift < dimension, "the shift is not below D")
        at_most(0, self.value_error, "0 ≤ e")
        self.dense = bool(saved.carry.mantissa or saved.shift)
        self.rank = dimension if self.dense else self.rank

    def center(self) -> np.ndarray:
        return entries(self.saved.center)

    def value(self) -> np.ndarray:
        return entries(self.saved.value)

    def jacobian(self) -> Matrix:
        """A, as one matrix."""
        left, right = super().factors()
        return passthrough(self.dimension, exact(self.saved.carry), self.saved.shift) + left @ right.T

    def factors(self) -> tuple[Matrix, Matrix]:
        if self.dense:
            return Matrix.identity(self.dimension).at(self.bits), self.jacobian().T
        return super().factors()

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

    def __init__(self, archive: Archive, bits: int, budget: Budget) -> None:
        self.archive, self.subject, self.bits, self.budget = archive, archive.subject, bits, budget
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
        budget.reserve(self.dimension, [])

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
