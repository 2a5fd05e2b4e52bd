"""The map at many parameter values at once."""

import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import Any, cast

import numpy as np
from msgspec.structs import replace

from prover.files.reading import suggestion
from prover.model.forward import Forward, KeysValues, Tensor
from prover.model.problem import Problem, strengths
from prover.model.setting import Setting
from prover.runtime.errors import BadInput
from prover.search.derivatives import Parameters
from prover.search.devices import Device, OnDevice
from prover.search.floats import Floats
from prover.search.lockstep import Ask, Differentiable, Reply, unsplit
from prover.search.products import in_threads
from prover.search.tangents import Dual, Tangents
from witnesses.numbers import Dyadic
from witnesses.records.subjects import LanguageModel

SCALES = {"temperature": "plain", "log10_temperature": "log10"}
LOGIT_NOISE = 4  # the rounding error of the leading logit's lead, in units of epsilon times that logit


def _parameters(problem: Problem) -> list[str]:
    return [*SCALES, *strengths(len(problem.steering)), "memory", *["blend"] * bool(problem.blend)]


def check_parameter(problem: Problem, name: str, others: Sequence[str] = ()) -> None:
    """Refuse a name that is neither a parameter of the problem nor among `others`."""
    known = [*_parameters(problem), *others]
    if name not in known:
        raise BadInput(f"this problem can vary {', '.join(known)}, but not `{name}`{suggestion(name, known)}")


def changes_prefix(name: str) -> bool:
    return name == "blend" or name.startswith("alpha")


def problem_at(problem: Problem, values: Mapping[str, float]) -> Problem:
    """The problem with these parameters. Raises BadInput if one is out of range."""
    return problem.replace(
        **{name: values[name] for name in _parameters(problem) if name in values}
    ).checked()


def subject_at(subject: LanguageModel, values: Mapping[str, float | Dyadic]) -> LanguageModel:
    """The same change as `problem_at`, to a problem that is already resolved."""
    exact = {name: x if isinstance(x, Dyadic) else Dyadic.of(x) for name, x in values.items()}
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


class _Runs:
    """One layer's keys or values of the prefix, for a batch in which each run of rows has its own."""

    __array_ufunc__ = None  # so that numpy leaves array @ _Runs to __rmatmul__

    def __init__(self, xp: Any, rows: Sequence[slice], tensors: Sequence[Tensor]) -> None:
        self.xp, self.rows, self.tensors, self.shape = xp, rows, tensors, tensors[0].shape

    def swapaxes(self, *axes: int) -> "_Runs":
        return _Runs(self.xp, self.rows, [tensor.swapaxes(*axes) for tensor in self.tensors])

    def __rmatmul__(self, x: Tensor) -> Tensor:
        parts = [x[..., rows, :, :, :] @ tensor for rows, tensor in zip(self.rows, self.tensors, strict=True)]
        return self.xp.concatenate(parts, axis=-4)


class FloatFamily:
    """The maps of a setting with the parameters `names` set free. The latest `kept` stay ready."""

    def __init__(self, setting: Setting, names: Sequence[str], device: Device, kept: int) -> None:
        self.network, self.names, self.device = setting.network, names, device
        self._subject = replace(setting.subject, logit_bias=None)
        self._forward = Forward(OnDevice(device), self.network, setting.subject)
        self._member = functools.lru_cache(kept)(self._constants)
        self._past = functools.lru_cache(kept)(self._prefix)
        # Not every device has float64, so another precision uses numpy.
        self._in = functools.cache(
            lambda precision: FloatFamily(setting, names, Device(None, precision), kept)
        )

    def _constants(self, values: Parameters) -> Forward:
        subject = subject_at(self._subject, dict(zip(self.names, values, strict=True)))
        return Forward(Floats(), self.network, subject)

    @functools.cached_property
    def _shared(self) -> tuple[int, Tensor, dict[int, KeysValues]]:
        """The first block that a parameter touches, its input on the prefix, and the past of those before."""
        forward, steering = (
            Forward(OnDevice(self.device), self.network, self._subject),
            self._subject.steering,
        )
        in_threads(cast(OnDevice, forward.ops).matrix, self.network.matrices)
        varied = (
            entry
            for name, entry in zip(strengths(len(steering)), steering, strict=True)
            if name in self.names
        )
        touched = [self.network.blocks_before(entry.layer + 1) - 1 for entry in varied]
        first = 0 if "blend" in self.names else min([*touched, self.network.prefix_blocks])
        h = functools.reduce(
            lambda h, index: forward.block(index, h), range(first), forward.enter(forward.prefix())
        )
        return first, h, forward.ops.seen

    def _prefix(self, values: tuple[tuple[str, float], ...]) -> list[KeysValues]:
        forward = Forward(OnDevice(self.device), self.network, subject_at(self._subject, dict(values)))
        first, h, seen = self._shared
        h = h if first else forward.enter(forward.prefix())
        for index in range(first, self.network.prefix_blocks):
            h = forward.block(index, h)
        return list((seen | forward.ops.seen).values())

    def _prefix_values(self, values: Parameters) -> tuple[tuple[str, float], ...]:
        return tuple(pair for pair in zip(self.names, values, strict=True) if changes_prefix(pair[0]))

    def _column(self, entries: Sequence[float | np.ndarray]) -> Tensor:
        return self.device.put(np.array(entries).reshape(len(entries), 1, -1))

    def _loaded(self, values: Sequence[Parameters], tangents: bool) -> Forward:
        """The forward pass in which row i has the parameters `values[i]`."""
        runs, pasts, first = [], [], 0
        for key, rows in itertools.groupby(values, self._prefix_values):
            runs.append(slice(first, first := first + len(list(rows))))
            pasts.append(self._past(key))

        def joined(tensors: Sequence[Tensor]) -> Tensor:
            return (
                tensors[0]
                if all(own is tensors[0] for own in tensors)
                else _Runs(self.device.xp, runs, tensors)
            )

        past = [
            (joined([k for k, _ in layer]), joined([v for _, v in layer]))
            for layer in zip(*pasts, strict=True)
        ]
        forward, members, ops = (
            self._forward,
            [self._member(row) for row in values],
            OnDevice(self.device, past),
        )
        forward.ops = Tangents(ops) if tangents else ops
        forward.temperature = self._column([member.temperature for member in members])
        forward.memory = self._column([member.memory for member in members])
        forward.pushes = {k: self._column([member.pushes[k] for member in members]) for k in forward.pushes}
        return forward

    def _fetch(self, tensor: Tensor) -> np.ndarray:
        return self.device.fetch(tensor).astype(float)

    @np.errstate(all="ignore")
    def reply(self, values: Sequence[Parameters], ask: Ask) -> Reply:
        """Row i goes through the map at `values[i]`. Rows that share a prefix should be adjacent."""
        if ask.precision not in (None, self.device.precision):
            return self._in(ask.precision).reply(values, ask)
        count, shape = ask.directions.shape[1], (len(values), self._subject.window, -1)
        forward, states = self._loaded(values, count > 0), self.device.put(ask.state).reshape(shape)
        epsilons = np.full(len(values), self.device.resolution.epsilon)
        memories = np.array([self._member(row).memory for row in values])
        if not count:
            logits = forward.last_logits(states)
            images = forward.advance(states, forward.soft_token(logits))
            tangents, lifts, blurs = ask.directions, 0 * epsilons, 0 * epsilons
            hidden, spreads = unsplit(ask)
        else:
            tangents = ask.directions.swapaxes(0, 1).reshape(count, *shape)
            duals = Dual(states, self.device.put(tangents))
            scores = (both := forward.last_logits(duals)) * (1 / forward.temperature)
            probabilities, leads = cast(Tangents, forward.ops).lifted_softmax(scores)
            token, leads = forward.average(probabilities), self._fetch(leads).ravel()
            logits, images = both.value, forward.advance(duals, token).value
            direct = (memories == 0) & (self._subject.window == 1)  # the token is the whole of the next state
            lifts = np.where(direct, leads, 0)
            tangents = self._advanced(values, tangents, self._fetch(token.tangent), lifts - leads)
            largest = self.device.xp.amax(scores.value, axis=-1, keepdims=True)
            blurs = LOGIT_NOISE * epsilons * (np.abs(self._fetch(largest).ravel()) + leads)
            hidden = np.where(direct[:, None, None], self._hidden(cast(Tangents, forward.ops)), np.nan)
            spreads = self._spreads(probabilities.value, largest - scores.value, leads)
        images, tokens = self._fetch(images).reshape(ask.state.shape), self.device.fetch(logits.argmax(-1))
        return Reply(images, tokens[:, 0], tangents, lifts, blurs, epsilons, memories, hidden, spreads)

    def _advanced(
        self, values: Sequence[Parameters], tangents: np.ndarray, token: np.ndarray, logs: np.ndarray
    ) -> np.ndarray:
        """The next states' tangents in float64, from the states' and the soft token's over exp(logs)."""
        token = token * np.exp(logs)[:, None, None]
        rows = [self._member(row).advance(tangents[:, i], token[:, i]) for i, row in enumerate(values)]
        return np.array(rows).reshape(len(rows), len(tangents), -1)

    def _hidden(self, ops: Tangents) -> np.ndarray:
        """δh / ‖h‖, by state and direction, after a pass that has ended with the output matrix."""
        h = ops.last_input()
        return self._fetch(h.tangent)[:, :, 0].swapaxes(0, 1) / np.linalg.norm(
            self._fetch(h.value), axis=-1, keepdims=True
        )

    def _spreads(self, probabilities: Tensor, lags: Tensor, leads: np.ndarray) -> np.ndarray:
        """From how far each score is behind the leader's, and the least of these lags."""
        top = self._fetch(self.device.xp.amax(probabilities, axis=-1)).ravel()
        mean_lag = self._fetch(probabilities @ lags.swapaxes(-1, -2)).ravel()
        return np.column_stack([mean_lag - np.log(top), -top * np.expm1(-leads)])

    def at(self, values: Parameters) -> Differentiable:
        return Differentiable(lambda ask: self.reply([values] * len(ask.state), ask))
