"""The map at many parameter values at once."""

import functools
import itertools
from collections.abc import Mapping, Sequence

import numpy as np
from msgspec.structs import replace

from prover.errors import BadInput
from prover.model.forward import Forward, KeysValues, Tensor
from prover.model.network import Heads
from prover.model.problem import Problem
from prover.model.reading import suggestion
from prover.model.setting import Setting
from prover.search.devices import Device, OnDevice
from prover.search.floats import Floats, prefix_past
from prover.search.lockstep import Reply
from prover.search.shooting import FloatStep
from witnesses.numbers import Dyadic
from witnesses.subjects import LanguageModel

SCALES = {"temperature": "plain", "log10_temperature": "log10"}
Values = tuple[float, ...]  # one number for each name of a family


def strengths(count: int) -> list[str]:
    return [f"alpha{number}" if number > 1 else "alpha" for number in range(1, count + 1)]


def check_parameter(problem: Problem, name: str, others: Sequence[str] = ()) -> None:
    """Refuse a name that is neither a parameter of the problem nor among `others`."""
    known = [*SCALES, *strengths(len(problem.steering)), "memory", *["blend"] * bool(problem.blend), *others]
    if name not in known:
        raise BadInput(f"this problem can vary {', '.join(known)}, but not `{name}`{suggestion(name, known)}")


def changes_prefix(name: str) -> bool:
    return name == "blend" or name.startswith("alpha")


def problem_at(problem: Problem, values: Mapping[str, float]) -> Problem:
    """The problem with these parameters. Raises BadInput if one is out of range."""
    steering = [
        replace(entry, alpha=values.get(name, entry.alpha))
        for name, entry in zip(strengths(len(problem.steering)), problem.steering, strict=True)
    ]
    blend = problem.blend and replace(problem.blend, weight=values.get("blend", problem.blend.weight))
    plain = {name: values[name] for name in (*SCALES, "memory") if name in values}
    return problem.replace(steering=steering, blend=blend, **plain).checked()


def subject_at(subject: LanguageModel, values: Mapping[str, float]) -> LanguageModel:
    """The same change as `problem_at`, to a problem that is already resolved."""
    exact = {name: Dyadic.of(value) for name, value in values.items()}
    for name in SCALES.keys() & exact:
        subject = replace(subject, temperature_scale=SCALES[name], temperature=exact[name])
    steering = [
        replace(entry, alpha=exact.get(name, entry.alpha))
        for name, entry in zip(strengths(len(subject.steering)), subject.steering, strict=True)
    ]
    blend = subject.blend and replace(subject.blend, weight=exact.get("blend", subject.blend.weight))
    return replace(subject, steering=steering, blend=blend, memory=exact.get("memory", subject.memory))


def value_of(problem: Problem, name: str) -> float:
    """A parameter of a checked problem. Either spelling of the temperature is converted to the other."""
    plain, logarithm = problem.temperature, problem.log10_temperature or 0.0
    values = {
        "temperature": plain or 10**logarithm,
        "log10_temperature": float(np.log10(plain)) if plain else logarithm,
        "memory": problem.memory,
        "blend": problem.blend.weight if problem.blend else 0.0,
    }
    alphas = (entry.alpha for entry in problem.steering)
    return (values | dict(zip(strengths(len(problem.steering)), alphas, strict=True)))[name]


class _Mixed(OnDevice):
    """Operations on a batch in which each run of rows has a prefix of its own."""

    def __init__(self, device: Device, runs: Sequence[tuple[slice, list[KeysValues]]]) -> None:
        super().__init__(device, runs[0][1])
        self.runs = runs

    def attend(self, layer: int, heads: Heads, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        parts = []
        for rows, past in self.runs:
            self.past = past
            parts.append(super().attend(layer, heads, queries[rows], keys[rows], values[rows]))
        return self.xp.concatenate(parts, axis=0)


class Family:
    """The maps of a setting with the parameters `names` set free. The latest `kept` stay ready."""

    def __init__(self, setting: Setting, names: Sequence[str], device: Device, kept: int) -> None:
        self.network, self.names, self.device = setting.network, names, device
        self._subject = replace(setting.subject, logit_bias=None)
        self._forward = Forward(OnDevice(device), self.network, setting.subject)
        self._member = functools.lru_cache(kept)(self._constants)
        self._past = functools.lru_cache(kept)(self._prefix)

    def _constants(self, values: Values) -> Forward:
        subject = subject_at(self._subject, dict(zip(self.names, values, strict=True)))
        return Forward(Floats(), self.network, subject)

    def _prefix(self, values: tuple[tuple[str, float], ...]) -> list[KeysValues]:
        subject = subject_at(self._subject, dict(values))
        return prefix_past(Forward(OnDevice(self.device), self.network, subject))

    def _prefix_values(self, values: Values) -> tuple[tuple[str, float], ...]:
        return tuple(pair for pair in zip(self.names, values, strict=True) if changes_prefix(pair[0]))

    def _column(self, entries: Sequence[float | np.ndarray]) -> Tensor:
        return self.device.put(np.array(entries).reshape(len(entries), 1, -1))

    @np.errstate(all="ignore")
    def step(self, values: Sequence[Values], x: np.ndarray) -> Reply:
        """Row i of `x` goes through the map at `values[i]`. Rows that share a prefix should be adjacent."""
        runs, first = [], 0
        for key, rows in itertools.groupby(values, self._prefix_values):
            runs.append((slice(first, first := first + len(list(rows))), self._past(key)))
        forward, members = self._forward, [self._member(row) for row in values]
        forward.ops = _Mixed(self.device, runs)
        forward.temperature = self._column([member.temperature for member in members])
        forward.memory = self._column([member.memory for member in members])
        forward.pushes = {k: self._column([member.pushes[k] for member in members]) for k in forward.pushes}

        states = self.device.put(x).reshape(len(x), self._subject.window, -1)
        logits = forward.last_logits(states)
        images = forward.advance(states, forward.average(forward.probabilities(logits)))
        fetch = self.device.fetch
        return Reply(fetch(images).astype(float).reshape(x.shape), fetch(logits.argmax(-1))[:, 0])

    def at(self, values: Values) -> FloatStep:
        return lambda x: self.step([values] * len(x), x).images
