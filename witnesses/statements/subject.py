"""The hypotheses of a theorem, in words and as JSON: which map it is about."""

from pathlib import PurePosixPath
from typing import Any

import msgspec
import numpy as np

from witnesses.archive import Archive
from witnesses.numbers import Array, Dyadic
from witnesses.records.base import MAX_DIMENSION
from witnesses.records.decoding import Decode, Growing
from witnesses.records.forecasts import Reach, Tipping
from witnesses.records.intervals import Varied
from witnesses.records.subjects import Chat, Custom, Formula, LanguageModel, Source, Subject
from witnesses.statements.display import printable, quoted
from witnesses.statements.formulas import formula_lines, formula_words
from witnesses.statements.tokens import Quote

MAX_VOCABULARY = 2**20  # a longer bias is only named by its hash
MEANINGS = {  # by the part of the subject that calls for each
    "soft": "Let F(x) = Eᵀ softmax(z([P; x]) / T). The state x is a vector that follows the prefix P, "
    "z is the model's logits there, and the rows of E are its input embeddings. A state writes the token "
    "with the largest logit, and the fixed start is the embedding of the prefix's last token. An orbit's "
    "phases are its states, its centers are points near them that the archive saves, and its multipliers "
    "are the eigenvalues of its Jacobians' product. A run is a sequence of states that is computed with "
    "errors, and a common shift adds one number to all logits.",
    "window": "With a window of K, a state is K such vectors, and a step drops the first and appends one.",
    "memory": "With a memory of β, a step gives β times the old state plus 1 − β times the new one.",
    "steering": "Steering adds alpha times its vector to the residual stream at every position, "
    "after a layer that is counted from 0.",
    "logit_bias": "The bias is added to the logits.",
    "blend": "A blend mixes a token's embedding into a position of the prefix, counted from 0.",
    "adapter": "The adapter is a LoRA, applied without rounding.",
}


def exactly(number: Dyadic) -> float | str:
    """The number if it is a binary64, or else its mantissa and exponent as a text."""
    mantissa, exponent = number.mantissa, number.exponent
    if mantissa.bit_length() < 100 and abs(exponent) < 900 and float(mantissa) == mantissa:
        return mantissa * 2.0**exponent
    return f"{mantissa}·2^{exponent}"


def parameter_name(subject: Subject, varied: Varied) -> str:
    """What an interval's parameter is called on the command line."""
    if varied is None:
        return "parameter" if isinstance(subject, Custom) else "log10_temperature"
    if isinstance(varied, str):
        return varied
    if isinstance(subject, Custom):
        return f"parameter{varied + 1}"
    return f"alpha{varied + 1}" if varied else "alpha"


def source_name(source: Source) -> str:
    """A hub name, or a folder's own name without the way to it."""
    return source.name if source.place == "hub" else PurePosixPath(source.name.replace("\\", "/")).name or "."


class Vector(msgspec.Struct, frozen=True):
    """An array of the archive. `least` and `greatest` are each an index and the entry there."""

    sha256: str
    exponent: int
    nonzero: int | None = None
    least: tuple[int, float | str] | None = None
    greatest: tuple[int, float | str] | None = None

    @staticmethod
    def of(array: Array, longest: int) -> "Vector":
        if len(array.shape) != 1 or not 0 < array.shape[0] <= longest:
            return Vector(array.digest, array.exponent)
        entries = array.integers()

        def at(index: int) -> tuple[int, float | str]:
            entry = int(entries[index])
            zeros = (entry & -entry).bit_length() - 1
            return index, exactly(Dyadic(entry >> zeros, array.exponent + zeros)) if entry else 0.0

        ends = at(int(entries.argmin())), at(int(entries.argmax()))
        return Vector(array.digest, array.exponent, int(np.count_nonzero(entries)), *ends)

    def words(self, index: str) -> list[str]:
        lines = [f"    sha256 {self.sha256}  the archive's vector, times 2^{self.exponent}"]
        if self.least and self.greatest:
            (i, least), (j, greatest) = self.least, self.greatest
            ends = f"least {least} at {index} {i}, greatest {greatest} at {index} {j}"
            lines.append(f"    nonzero entries: {self.nonzero}; {ends}")
        return lines


class Hypotheses(msgspec.Struct, frozen=True):
    """The constants of an archive's map. One that varies, or that plays no part, is None."""

    subject: Subject
    varied: tuple[str, ...]
    greedy: bool
    soft: bool  # whether the theorem is about soft tokens

    @staticmethod
    def of(archive: Archive) -> "Hypotheses":
        subject, claim = archive.subject, archive.claim
        varied = getattr(claim, "varied", ())
        names = (parameter_name(subject, x) for x in (varied if isinstance(varied, tuple) else (varied,)))
        greedy = isinstance(claim, Tipping | Decode)
        return Hypotheses(subject, tuple(names), greedy, not (greedy or isinstance(claim, Reach | Growing)))

    def _constant(self, name: str, number: Dyadic) -> float | str | None:
        return None if name in self.varied else exactly(number)

    @property
    def _varies(self) -> str | list[str] | None:
        return list(self.varied) if len(self.varied) > 1 else next(iter(self.varied), None)

    def _temperature(self, subject: LanguageModel) -> float | str | None:
        name = "temperature" if subject.temperature_scale == "plain" else "log10_temperature"
        return None if self.greedy else self._constant(name, subject.temperature)

    def _steering(self, subject: LanguageModel) -> list[tuple[int, float | str | None, Vector]]:
        return [
            (
                steering.layer,
                self._constant(parameter_name(subject, index), steering.alpha),
                Vector.of(steering.vector, MAX_DIMENSION),
            )
            for index, steering in enumerate(subject.steering)
        ]

    def json(self) -> dict[str, Any]:
        subject = self.subject
        if isinstance(subject, Custom):
            absent = dict.fromkeys(("model", "token_ids", "temperature", "log10_temperature"))
            lines = {"formula": formula_lines(subject)} if isinstance(subject, Formula) else {}
            return msgspec.to_builtins(subject) | {**lines, "varies": self._varies, **absent}
        temperature, plain = self._temperature(subject), subject.temperature_scale == "plain"
        blend, bias = subject.blend, subject.logit_bias
        table = {
            "kind": "language-model",
            **_source_json("model", subject.checkpoint),
            "adapter": subject.adapter and _source_json("name", subject.adapter),
            "prompt": subject.prompt,
            "token_ids": subject.token_ids,
            "temperature": temperature if plain else None,
            "log10_temperature": None if plain else temperature,
            "varies": self._varies,
            "steering": [{"layer": n, "alpha": a, "vector": v} for n, a, v in self._steering(subject)],
            "logit_bias": bias and Vector.of(bias, MAX_VOCABULARY),
            "memory": self._constant("memory", subject.memory),
            "window": subject.window,
            "blend": blend
            and msgspec.structs.asdict(blend) | {"weight": self._constant("blend", blend.weight)},
        }
        return msgspec.to_builtins(table)

    def words(self, quote: Quote = quoted) -> list[str]:
        subject = self.subject
        if isinstance(subject, Formula):
            return formula_words(subject)
        if isinstance(subject, Custom):
            return [f"F is any map that satisfies the archive's bounds. It is called {quoted(subject.name)}."]
        lines = [
            "F is the exact real-number map of these constants, not a floating-point run of it.",
            "Each decimal among them stands for its nearest binary64.",
            *_source_words("model", subject.checkpoint),
            *(_source_words("adapter", subject.adapter) if subject.adapter else []),
            *_prompt(subject, quote),
            f"  prefix: {len(subject.token_ids)} tokens {subject.token_ids}",
        ]
        name = "log10 T" if subject.temperature_scale == "log10" else "T"
        value = "plays no part" if self.greedy else _value(self._temperature(subject))
        lines.append(f"  temperature: {name} {value}")
        for layer, alpha, vector in self._steering(subject):
            lines += [f"  steering after layer {layer}: alpha {_value(alpha)}", *vector.words("coordinate")]
        if subject.logit_bias:
            lines += ["  logit bias:", *Vector.of(subject.logit_bias, MAX_VOCABULARY).words("token")]
        if (memory := self._constant("memory", subject.memory)) != 0:
            lines.append(f"  memory {_value(memory)}")
        if subject.window > 1:
            lines.append(f"  window = {subject.window}")
        if blend := subject.blend:
            weight = "varies" if "blend" in self.varied else exactly(blend.weight)
            lines.append(f"  blend at position {blend.position}: token {blend.token_id}, weight {weight}")
        parts = {"adapter": subject.adapter, "steering": subject.steering, "logit bias": subject.logit_bias}
        absent = [f"no {name}" for name, part in parts.items() if not part]
        return lines + [f"  {', '.join(absent)}"] * bool(absent)

    def definitions(self) -> list[str]:
        """What the terms mean, for a reader who does not have the manual. It holds no text of the user's."""
        subject = self.subject
        if isinstance(subject, Custom):
            return []
        applies = {
            "soft": self.soft,
            "window": subject.window > 1,
            "memory": self._constant("memory", subject.memory) != 0,
        }
        return [meaning for part, meaning in MEANINGS.items() if applies.get(part, getattr(subject, part, 0))]


def _value(number: float | str | None) -> str:
    return "varies" if number is None else f"= {number}"


def _source_json(key: str, source: Source) -> dict[str, Any]:
    return {
        key: source_name(source),
        "place": source.place,
        "revision": source.revision,
        "files": source.files,
    }


def _source_words(label: str, source: Source) -> list[str]:
    name = source_name(source)
    where = (
        f"{printable(name)} at {source.revision}" if source.place == "hub" else f"the folder {quoted(name)}"
    )
    return [f"  {label}: {where}", *(f"    sha256 {d}  {file}" for file, d in sorted(source.files.items()))]


def _prompt(subject: LanguageModel, quote: Quote) -> list[str]:
    prompt = subject.prompt
    if isinstance(prompt, Chat):
        system = [] if prompt.system is None else [f"  system: {quote(prompt.system)}"]
        return [*system, f"  user: {quote(prompt.user)}"]
    return [f"  text: {quote(prompt.text)}"] if prompt else []
