"""What a claim rests on: its subject, its local models (Lemma 6), and what needs the checkpoint."""

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeVar

import numpy as np
from gmpy2 import mpq

from audits.arithmetic.matrices import FINE, Matrix
from audits.arithmetic.rationals import at_most, entries, exact, less, root, up
from audits.network.map import Network
from audits.outcomes.failures import require, within
from audits.planning.effort import Budget
from witnesses.archive import Archive
from witnesses.numbers import Array, Dyadic
from witnesses.records.claims import LocalModel
from witnesses.records.forecasts import Message
from witnesses.records.intervals import CurveModel
from witnesses.records.subjects import Chat, LanguageModel, PlainText, Source, Subject
from witnesses.sources.layout import (
    ADAPTER_FILES,
    CONFIG,
    GENERATION,
    INDEX,
    TOKENIZER_FILES,
    VOCABULARIES,
    WEIGHTS,
)

if TYPE_CHECKING:
    from audits.first_level.cells import Cell
    from audits.first_level.orbits import Passage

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
        self.consulted: set[str] = set()  # further files, which must be pinned if the model has them
        self.passages: dict[int, Passage] = {}  # by the local model that each starts from
        self.cells: list[Cell] = []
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


def weight_files(names: Iterable[str]) -> set[str]:
    return set(names) - TOKENIZER_FILES - {CONFIG, INDEX, GENERATION}


def has_tokenizer(subject: Subject) -> bool:
    return isinstance(subject, LanguageModel) and not VOCABULARIES.isdisjoint(subject.checkpoint.files)


def check_subject(archive: Archive) -> None:
    subject = archive.subject
    if not isinstance(subject, LanguageModel):
        return
    _check_sources(subject.checkpoint, subject.adapter)
    require(subject.prompt is None or has_tokenizer(subject), "a prompt is given without a tokenizer")
    if subject.temperature_scale == "plain":
        less(0, exact(subject.temperature), "0 < T")
    at_most(0, exact(subject.memory), "0 ≤ β")
    less(exact(subject.memory), 1, "β < 1")
    if subject.blend:
        require(subject.blend.position < len(subject.token_ids), "the blended position is not in the prefix")
    if archive.models:
        check_state(subject, archive.models[0].center.shape[0])
    if subject.logit_bias:
        check_vocabulary(archive, subject, subject.logit_bias.shape[0])


def check_state(subject: LanguageModel, dimension: int) -> None:
    require(dimension > 0 and dimension % subject.window == 0, "the window does not divide the state")
    if subject.steering:  # only the checkpoint knows the width of the residual
        check_steering(subject, subject.steering[0].vector.shape[0])


def check_steering(subject: LanguageModel, hidden: int) -> None:
    for steering in subject.steering:
        require(steering.vector.shape == (hidden,), f"a steering vector does not have shape ({hidden},)")


def check_vocabulary(archive: Archive, subject: LanguageModel, size: int) -> None:
    written = [model.token.id for model in archive.models if model.token]
    check_ids(subject.token_ids + written + ([subject.blend.token_id] if subject.blend else []), size)
    if subject.logit_bias:
        require(subject.logit_bias.shape == (size,), f"the logit bias does not have shape ({size},)")


def check_ids(ids: Iterable[int], size: int) -> None:
    largest = max(ids)
    require(largest < size, f"token id {largest} is outside the vocabulary of {size}")


def _check_sources(checkpoint: Source, adapter: Source | None) -> None:
    for source in filter(None, (checkpoint, adapter)):
        fitting = (source.revision is not None) == (source.place == "hub")
        require(fitting, "a source must have a revision exactly if it is on the hub")
    weights = weight_files(checkpoint.files)
    fitting = bool(weights) if INDEX in checkpoint.files else weights == {WEIGHTS}
    require(CONFIG in checkpoint.files and fitting, "the listed files are not those of a checkpoint")
    if adapter:
        require(set(adapter.files) == ADAPTER_FILES, "the listed files are not those of an adapter")
