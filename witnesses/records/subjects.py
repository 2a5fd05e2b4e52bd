"""Records that say which map a theorem is about."""

from typing import Annotated, Literal

import msgspec

from witnesses.numbers import Array, Dyadic
from witnesses.records.base import Digest, Index, Record, Text

MAX_PREFIX = 2048
MAX_WINDOW = 16
MAX_COORDINATES = 256
MAX_OPERATIONS = 2**14
MAX_POWER = 1024

BINARY = "add", "subtract", "multiply", "divide"
Operation = Literal[
    "add", "subtract", "multiply", "divide", "power", "negate", "exp", "log", "sqrt", "sin", "cos", "tanh"
]
Constant = Annotated[str, msgspec.Meta(pattern=r"^(0|-?[1-9][0-9]{0,399})(/[1-9][0-9]{0,399})?\Z")]
# An operation and the number of a value. Then the number of a second value, a power's exponent, or nothing.
Applied = tuple[Operation, Index, int | None]

_NAME = "[A-Za-z0-9_][A-Za-z0-9_.-]{0,199}"
FileName = Annotated[str, msgspec.Meta(pattern=rf"^{_NAME}\Z")]
PinnedName = Annotated[str, msgspec.Meta(pattern=rf"^(additional_chat_templates/)?{_NAME}\Z")]


class Source(Record, frozen=True):
    """A checkpoint or an adapter. The hashes identify it; the name only says where to look."""

    place: Literal["hub", "folder"]
    name: Annotated[str, msgspec.Meta(min_length=1, max_length=4096)]
    revision: Annotated[str, msgspec.Meta(pattern=r"^[0-9a-f]{40}\Z")] | None
    files: Annotated[dict[PinnedName, Digest], msgspec.Meta(min_length=1, max_length=1024)]


class Chat(Record, frozen=True, tag_field="kind", tag="chat"):
    system: Text | None
    user: Text


class PlainText(Record, frozen=True, tag_field="kind", tag="text"):
    text: Text


class Steering(Record, frozen=True):
    layer: Index
    alpha: Dyadic
    vector: Array


class Blend(Record, frozen=True):
    """The prefix holds (1 − weight) · its own embedding + weight · that of `token_id` at `position`."""

    position: Index
    token_id: Index
    weight: Dyadic


class LanguageModel(Record, frozen=True, tag_field="kind", tag="language-model"):
    """The map of docs/map.md. `prompt` is None when only token ids were given.

    `rules` is the version of the format by which the files are chosen and the texts are read. `library`
    names the software that tokenized, where that is known, and claims nothing.
    """

    checkpoint: Source
    adapter: Source | None
    prompt: Chat | PlainText | None
    token_ids: Annotated[list[Index], msgspec.Meta(min_length=1, max_length=MAX_PREFIX)]
    temperature_scale: Literal["plain", "log10"]
    temperature: Dyadic
    steering: Annotated[list[Steering], msgspec.Meta(max_length=256)]
    logit_bias: Array | None
    memory: Dyadic
    window: Annotated[int, msgspec.Meta(ge=1, le=MAX_WINDOW)]
    blend: Blend | None
    rules: Literal[1, 2]
    library: Text | None


class Custom(Record, frozen=True, tag_field="kind", tag="custom"):
    """A user's own map. The theorem holds for every map that satisfies the saved local models."""

    name: Text


class Formula(Custom, frozen=True, tag="formula"):
    """A user's own map with its definition. Values are numbered: parameters, then coordinates, then steps."""

    parameters: Literal[0, 1, 2]
    steps: Annotated[list[Constant | Applied], msgspec.Meta(max_length=MAX_OPERATIONS)]
    outputs: Annotated[list[Index], msgspec.Meta(min_length=1, max_length=MAX_COORDINATES)]

    @property
    def inputs(self) -> int:
        return self.parameters + len(self.outputs)

    def __post_init__(self) -> None:
        for number, step in enumerate(self.steps, self.inputs):
            if not (isinstance(step, str) or _well_formed(step, number)):
                raise ValueError(f"value {number} of the formula is not made from earlier ones as allowed")
        if max(self.outputs) >= self.inputs + len(self.steps):
            raise ValueError(f"the formula has no value {max(self.outputs)}")


def _well_formed(step: Applied, number: int) -> bool:
    operation, first, second = step
    seconds = dict.fromkeys(BINARY, range(number)) | {"power": range(-MAX_POWER, MAX_POWER + 1)}
    if second is None:
        return first < number and operation not in seconds
    return first < number and second in seconds.get(operation, ())


Subject = LanguageModel | Custom | Formula
