"""How an infinitesimal displacement grows along the states of a run, by exact tangents in float64."""

import functools
from collections.abc import Callable, Iterator

import numpy as np

from prover.enclosure.cached import remembered
from prover.experiments.programs import Feedback
from prover.search.devices import Device
from prover.search.exponents import benettin_step
from prover.search.family import FloatFamily
from prover.search.floats import Floats
from prover.search.lockstep import alone
from prover.search.tangents import Dual, Tangents

STAGE = 16  # steps, after which the work goes into the cache
Advance = Callable[..., None]


def sizes(states: np.ndarray) -> np.ndarray:
    """What distances from these states are relative to."""
    norms = np.linalg.norm(states, axis=-1)
    return np.where(norms > 0, norms, 1)


def exponent(feedback: Feedback, states: np.ndarray, unit: np.ndarray, advance: Advance) -> float | None:
    """For F, the slope of the line that fits ln of a tangent's length. None if that is lost in rounding."""
    step = FloatFamily(feedback.setting, [], Device(), 1).at(())

    def pushed(stage: np.ndarray, tangent: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        logs = []
        for x in stage:
            _, tangent, stretched = alone(benettin_step(x, tangent, 1), step)
            logs.append(stretched[0])
        return tangent, np.array(logs)

    tangent, stretches = unit[None], [0.0]
    for stage in np.split(states, range(STAGE, len(states), STAGE)):
        key, compute = ("stretches", stage, tangent), functools.partial(pushed, stage, tangent)
        tangent, logs = remembered(feedback.setting, key, tuple[np.ndarray, np.ndarray], compute)
        stretches.extend(logs)
        advance(len(stage))
    if not np.isfinite(stretches).all():
        return None
    return float(np.polyfit(range(len(stretches)), np.cumsum(stretches), 1)[0])


def gains(
    feedback: Feedback, states: np.ndarray, kicks: Iterator[np.ndarray], advance: Advance
) -> np.ndarray:
    """For a growing context, the relative length at each state of a tangent to which the `kicks` are added.

    They are relative to the state too. Earlier tangents stay in the keys and values.
    """
    forward, tangent, lengths = feedback.forward(), np.zeros((1, 1, states.shape[1])), []
    past = [(Dual(k, 0 * k[None]), Dual(v, 0 * v[None])) for k, v in feedback.past()]
    for state, size in zip(states, sizes(states), strict=True):
        tangent = tangent + size * next(kicks, np.zeros(1))
        lengths.append(np.linalg.norm(tangent) / size)
        forward.ops = Tangents(Floats(past))
        logits = forward.last_logits(x := Dual(state[None], tangent))
        flat = feedback.top == 1  # a softmax of one score has no rival to be differentiated against
        tangent = 0 * tangent if flat else feedback.following(forward, x, logits, logits.value[0]).tangent
        past = forward.ops.lengthened()
        advance()
    return np.array(lengths)
