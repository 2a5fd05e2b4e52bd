"""The problem file: which model, prompt and parameters define the map. See docs/problems.md."""

import math
import os
import tomllib
from numbers import Real
from pathlib import Path
from typing import Any, Self

import msgspec

from prover.files.reading import in_words, read_text, reading, suggestion
from prover.runtime.errors import BadInput
from witnesses.records.subjects import MAX_PREFIX, MAX_WINDOW, Source

MAX_LOG10_TEMPERATURE = 12
MAX_STEERING = 256
PLACE = ".place.json"  # ends the name of a file that says where a folder is, as an archive does


class Prompt(msgspec.Struct, frozen=True, kw_only=True):
    """One of: a chat (`user`, with an optional `system`), a plain `text`, or `token_ids`."""

    system: str | None = None
    user: str | None = None
    text: str | None = None
    token_ids: list[int] | None = None


class Steering(msgspec.Struct, frozen=True, kw_only=True):
    """Adds alpha · vector to the residual stream after `layer`, counted from 0."""

    vector: Path
    layer: int
    alpha: float


class Blend(msgspec.Struct, frozen=True, kw_only=True):
    """The prefix holds (1 − weight) · its own embedding + weight · that of `token_id` at `position`."""

    position: int
    token_id: int
    weight: float


class Problem(msgspec.Struct, frozen=True, kw_only=True):
    """A feedback map, as a problem file gives it. Every path may be a string or a `Path`.

    A string in place of the `Prompt` is a plain text.
    """

    model: str
    revision: str | None = None
    adapter: str | None = None
    temperature: float | None = None
    log10_temperature: float | None = None
    prompt: Prompt
    steering: list[Steering] = []
    logit_bias: Path | None = None
    memory: float = 0.0
    window: int = 1
    blend: Blend | None = None

    def __post_init__(self) -> None:
        msgspec.structs.force_setattr(self, "prompt", _as_prompt(self.prompt))

    @classmethod
    def load(cls, path: str | Path | None = None, *, greedy: bool = False, **overrides: Any) -> "Problem":
        """Read a problem file. The `overrides`, which are as for `replace`, suffice without one.

        One that is None is left out. Another `model` drops the file's `revision`.
        A `greedy` problem may leave out the temperature.
        """
        problem = Problem(model="", prompt=Prompt()) if path is None else _read(Path(path))
        changes = {key: value for key, value in overrides.items() if value is not None}
        if changes.get("model", problem.model) != problem.model:
            changes.setdefault("revision", None)
        problem = problem.replace(**changes)
        return (problem.greedy() if greedy else problem).checked()

    def greedy(self) -> Self:
        """This problem with T = 1 if it has no temperature, for work in which T plays no part."""
        unset = self.temperature is None and self.log10_temperature is None
        return self.replace(temperature=1.0) if unset else self

    def replace(self, **changes: Any) -> Self:
        """A copy with some fields changed. Setting one spelling of the temperature clears the other.

        It also takes the keys of the prompt, the strengths `alpha`, `alpha2`, …, and a number for the
        weight of the `blend`. Any other name raises BadInput.
        """
        if changes.get("temperature") is not None or changes.get("log10_temperature") is not None:
            changes = {"temperature": None, "log10_temperature": None} | changes
        fields = {key: changes.pop(key) for key in self.__struct_fields__ if key in changes}
        if isinstance(weight := fields.get("blend"), Real):
            if not self.blend:
                raise BadInput("a weight was given, but the problem has no [blend]")
            fields["blend"] = msgspec.structs.replace(self.blend, weight=weight)
        worded = {key: changes.pop(key) for key in Prompt.__struct_fields__ if key in changes}
        fields["prompt"] = _reworded(_as_prompt(fields.get("prompt", self.prompt)), worded)
        if changes:
            fields["steering"] = _with_strengths(fields.get("steering", self.steering), changes)
        return msgspec.structs.replace(self, **fields)

    def files(self) -> list[str | Path]:
        """The files that this problem names, which no output may replace."""
        from prover.files.outputs import source_files  # slow to import

        vectors = [self.logit_bias, *(steering.vector for steering in self.steering)]
        return [*map(os.path.expanduser, filter(None, vectors)), *source_files(self.model, self.adapter)]

    def checked(self) -> "Problem":
        """This problem with the declared types, after every check that needs no other file."""
        problem = _convert(msgspec.to_builtins(self, enc_hook=_plain))
        if not problem.model:
            raise BadInput("no model is given: set `model` to a hub name or a folder")
        if problem.adapter == "":
            raise BadInput("`adapter` is empty: set it to a hub name or a folder, or leave it out")
        _check_prompt(problem.prompt)
        _check_temperature(problem)
        _check_variants(problem)
        return problem


def strengths(count: int) -> list[str]:
    """The names of the strengths of so many steering vectors."""
    return [f"alpha{number}" if number > 1 else "alpha" for number in range(1, count + 1)]


def _with_strengths(steering: list[Steering], values: dict[str, Any]) -> list[Steering]:
    names = strengths(len(steering))
    for key in sorted(values.keys() - names):
        if key in strengths(MAX_STEERING):
            raise BadInput(f"{key} was given, but the problem has no [[steering]] vector for it")
        known = [*Problem.__struct_fields__, *Prompt.__struct_fields__, *names]
        raise BadInput(f"a problem has no `{key}`{suggestion(key, known) or '; it has ' + ', '.join(known)}")
    return [
        msgspec.structs.replace(entry, alpha=values.get(name, entry.alpha))
        for name, entry in zip(names, steering, strict=True)
    ]


def _as_prompt(prompt: Any) -> Any:
    return Prompt(text=prompt) if isinstance(prompt, str) else prompt


def _reworded(prompt: Prompt, keys: dict[str, Any]) -> Prompt:
    """A new form of the prompt replaces the old one. Only a chat keeps the system message."""
    if any(keys.get(form) is not None for form in ("user", "text", "token_ids")):
        prompt = Prompt(system=None if keys.get("user") is None else prompt.system)
    return msgspec.structs.replace(prompt, **keys) if keys else prompt


def _read(path: Path) -> Problem:
    folder = path.absolute().parent
    with reading(path):
        table = tomllib.loads(read_text(path))
        _check_keys(table, Problem)
        if isinstance(table.get("prompt"), str):
            table["prompt"] = {"text": table["prompt"]}
        problem = _convert({"model": "", "prompt": {}} | table, folder)
        return problem.replace(model=_locate(problem.model, folder), adapter=_locate(problem.adapter, folder))


def _locate(name: str | None, folder: Path) -> str | None:
    """A model's folder is relative to the problem file; anything else is a hub name."""
    if name and name.endswith(PLACE):
        from witnesses.archive import places

        with reading(record := folder / name):
            source = msgspec.json.decode(read_text(record), type=Source)
        return str(places.find(source, record) or record.parent / source.name)
    if name and (name.startswith((".", "~")) or (folder / name).is_dir()):
        return str(folder / os.path.expanduser(name))
    return name


def _plain(value: Any) -> object:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist"):  # numpy's scalars and arrays
        return value.tolist()
    raise BadInput(f"a problem cannot hold a value of type {type(value).__name__}")


def _convert(table: dict[str, Any], folder: Path = Path()) -> Problem:
    def to_path(_: type, name: object) -> Path:
        if not isinstance(name, str):
            raise TypeError("expected the name of a file")
        return folder / os.path.expanduser(name)

    try:
        return msgspec.convert(table, Problem, dec_hook=to_path)
    except msgspec.ValidationError as error:
        raise BadInput(in_words(error)) from error


_TABLES: dict[str, type[msgspec.Struct]] = {"prompt": Prompt, "steering": Steering, "blend": Blend}


def _check_keys(table: object, record: type[msgspec.Struct], where: str = "") -> None:
    for entry in table if isinstance(table, list) else [table]:
        for key, value in entry.items() if isinstance(entry, dict) else ():
            if key not in record.__struct_fields__:
                raise BadInput(f"unknown key `{key}`{where}{_advice(key, record)}")
            if key in _TABLES:
                _check_keys(value, _TABLES[key], f" in [{key}]")


def _advice(key: str, record: type[msgspec.Struct]) -> str:
    if key in Problem.__struct_fields__:
        return "; move it above the first table"
    for name, table in _TABLES.items():
        if key in table.__struct_fields__:
            return f"; it belongs in [{name}]"
    return (
        suggestion(key, record.__struct_fields__) or f"; the keys are {', '.join(record.__struct_fields__)}"
    )


def _check_prompt(prompt: Prompt) -> None:
    if prompt.system is not None and prompt.user is None:
        raise BadInput("a `system` message needs a `user` message")
    if sum(form is not None for form in (prompt.user, prompt.text, prompt.token_ids)) != 1:
        raise BadInput("the prompt needs exactly one of `user` (--user), `text` (--text) and `token_ids`")
    for text in filter(None, (prompt.system, prompt.user, prompt.text)):
        if len(text) > 2**20:
            raise BadInput(f"the prompt is too long: the limit is {MAX_PREFIX} tokens")
        with reading("the prompt is not valid UTF-8"):
            text.encode()


def _check_temperature(problem: Problem) -> None:
    plain, logarithm, limit = problem.temperature, problem.log10_temperature, MAX_LOG10_TEMPERATURE
    if (plain is None) == (logarithm is None):
        raise BadInput("give exactly one of `temperature` and `log10_temperature`")
    if plain is not None and not 10.0**-limit <= plain <= 10.0**limit:
        raise BadInput(f"`temperature` must be positive, from 1e-{limit} to 1e{limit}, not {plain}")
    if logarithm is not None and not abs(logarithm) <= limit:
        raise BadInput(f"`log10_temperature` must be from -{limit} to {limit}, not {logarithm}")


def _check_variants(problem: Problem) -> None:
    if len(problem.steering) > MAX_STEERING:
        raise BadInput(f"there are {len(problem.steering)} steering vectors; the limit is {MAX_STEERING}")
    if not all(math.isfinite(steering.alpha) for steering in problem.steering):
        raise BadInput("`alpha` must be finite")
    if not 0 <= problem.memory < 1:
        raise BadInput(f"`memory` must be at least 0 and below 1, not {problem.memory}")
    if not 1 <= problem.window <= MAX_WINDOW:
        raise BadInput(f"`window` must be from 1 to {MAX_WINDOW}, not {problem.window}")
    if problem.blend and not 0 <= problem.blend.weight <= 1:
        raise BadInput(f"`blend.weight` must be from 0 to 1, not {problem.blend.weight}")
