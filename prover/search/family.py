"""The map at many parameter values at once."""

import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import cast

import numpy as np
from msgspec.structs import replace

from prover.files.reading import suggestion
from prover.model.forward import Forward, KeysValues, Tensor, Values
from prover.model.network import Heads
from prover.model.problem import Problem
from prover.model.setting import Setting
from prover.runtime.errors import BadInput
from prover.search.devices import Device, OnDevice
from prover.search.floats import Floats, prefix_past
from prover.search.lockstep import Ask, Differentiable, Reply
from prover.search.tangents import Dual, Tangents
from witnesses.numbers import Dyadic
from witnesses.records.subjects import LanguageModel

SCALES = {"temperature": "plain", "log10_temperature": "log10"}
LOGIT_NOISE = 4  # the rounding error of the leading logit's lead, in units of epsilon times that logit
Parameters = tuple[float, ...]  # one number for each name of a family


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


class _Mixed(Values):
    """Operations on a batch in which each run of rows has a prefix of its own."""

    runs: Sequence[tuple[slice, list[KeysValues]]]

    def attend(self, layer: int, heads: Heads, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        parts = []
        for rows, past in self.runs:
            self.past = past
            parts.append(super().attend(layer, heads, *(x[..., rows, :, :] for x in (queries, keys, values))))
        return self.xp.concatenate(parts, axis=-3)


class _MixedFloats(_Mixed, OnDevice):
    pass


class _MixedTangents(_Mixed, Tangents):
    pass


class FloatFamily:
    """The maps of a setting with the parameters `names` set free. The latest `kept` stay ready."""

    def __init__(self, setting: Setting, names: Sequence[str], device: Device, kept: int) -> None:
        self.network, self.names, self.device = setting.network, names, device
        self._setting, self._kept = setting, kept
        self._subject = replace(setting.subject, logit_bias=None)
        self._forward = Forward(OnDevice(device), self.network, setting.subject)
        self._member = functools.lru_cache(kept)(self._constants)
        self._past = functools.lru_cache(kept)(self._prefix)

    @functools.cached_property
    def _fine(self) -> "FloatFamily":
        """Not every device has float64, so this one uses numpy."""
        return FloatFamily(self._setting, self.names, Device(), self._kept)

    def _constants(self, values: Parameters) -> Forward:
        subject = subject_at(self._subject, dict(zip(self.names, values, strict=True)))
        return Forward(Floats(), self.network, subject)

    def _prefix(self, values: tuple[tuple[str, float], ...]) -> list[KeysValues]:
        subject = subject_at(self._subject, dict(values))
        return prefix_past(Forward(OnDevice(self.device), self.network, subject))

    def _prefix_values(self, values: Parameters) -> tuple[tuple[str, float], ...]:
        return tuple(pair for pair in zip(self.names, values, strict=True) if changes_prefix(pair[0]))

    def _column(self, entries: Sequence[float | np.ndarray]) -> Tensor:
        return self.device.put(np.array(entries).reshape(len(entries), 1, -1))

    def _loaded(self, values: Sequence[Parameters], tangents: bool) -> Forward:
        """The forward pass in which row i has the parameters `values[i]`."""
        runs, first = [], 0
        for key, rows in itertools.groupby(values, self._prefix_values):
            runs.append((slice(first, first := first + len(list(rows))), self._past(key)))
        forward, members, past = self._forward, [self._member(row) for row in values], runs[0][1]
        ops = _MixedTangents(OnDevice(self.device, past)) if tangents else _MixedFloats(self.device, past)
        forward.ops, ops.runs = ops, runs
        forward.temperature = self._column([member.temperature for member in members])
        forward.memory = self._column([member.memory for member in members])
        forward.pushes = {k: self._column([member.pushes[k] for member in members]) for k in forward.pushes}
        return forward

    def _fetch(self, tensor: Tensor) -> np.ndarray:
        return self.device.fetch(tensor).astype(float)

    @np.errstate(all="ignore")
    def reply(self, values: Sequence[Parameters], ask: Ask) -> Reply:
        """Row i goes through the map at `values[i]`. Rows that share a prefix should be adjacent."""
        if ask.fine and self.device.precision != "float64":
            return self._fine.reply(values, ask)
        count, shape = ask.directions.shape[1], (len(values), self._subject.window, -1)
        forward, states = self._loaded(values, count > 0), self.device.put(ask.state).reshape(shape)
        epsilons = np.full(len(values), self.device.resolution.epsilon)
        if not count:
            logits = forward.last_logits(states)
            images = forward.advance(states, forward.soft_token(logits))
            tangents, lifts, blurs = ask.directions, 0 * epsilons, 0 * epsilons
        else:
            tangents = ask.directions.swapaxes(0, 1).reshape(count, *shape)
            duals = Dual(states, self.device.put(tangents))
            scores = (both := forward.last_logits(duals)) * (1 / forward.temperature)
            probabilities, leads = cast(Tangents, forward.ops).lifted_softmax(scores)
            token, leads = forward.average(probabilities), self._fetch(leads).ravel()
            logits, images = both.value, forward.advance(duals, token).value
            tangents, lifts = self._advanced(values, tangents, self._fetch(token.tangent), leads)
            largest = self._fetch(self.device.xp.amax(scores.value, axis=-1)).ravel()
            blurs = LOGIT_NOISE * epsilons * (np.abs(largest) + leads)
        images, tokens = self._fetch(images).reshape(ask.state.shape), self.device.fetch(logits.argmax(-1))
        return Reply(images, tokens[:, 0], tangents, lifts, blurs, epsilons)

    def _advanced(
        self, values: Sequence[Parameters], tangents: np.ndarray, token: np.ndarray, leads: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The next states' tangents in float64 and their lifts, from the soft token's times exp(leads).

        They can stay lifted only where the token is the whole of the next state.
        """
        members = [self._member(row) for row in values]
        lifts = np.where([self._subject.window == 1 and not member.memory for member in members], leads, 0)
        token = token * np.exp(lifts - leads)[:, None, None]
        rows = [member.advance(tangents[:, i], token[:, i]) for i, member in enumerate(members)]
        return np.array(rows).reshape(len(rows), len(tangents), -1), lifts

    def at(self, values: Parameters) -> Differentiable:
        return Differentiable(lambda ask: self.reply([values] * len(ask.state), ask))
