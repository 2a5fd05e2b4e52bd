"""A trajectory that ends inside a basin ball (Lemma 16)."""

from flint import arb

from prover.arithmetic.balls import ceiling, require, shown
from prover.arithmetic.forms import Form
from prover.theorems.frames import SLACK
from prover.theorems.norms import lipschitz, pull_back
from prover.theorems.steps import Step

GAIN_CAP = 64  # where the chain expands, the rates grow so that the gains stay near this


def arrival(steps: list[Step], target: Step, basin_radius: arb) -> list[float]:
    """Prove that the first center's trajectory stays in the steps' validity balls, and then lies
    within `basin_radius` of the target's center. Returns the rates."""
    form, gains, rates = Form.round(target.dimension, arb(1)), [], []
    for step in reversed(steps):
        gains.append(form.gain * SLACK)
        natural = ceiling(form.pulled(step.jacobian.times).size.sqrt())
        rates.append(max(0.5, natural / GAIN_CAP))
        form = pull_back(step, form, rates[-1])

    distance = arb(0)
    for t, (step, following) in enumerate(zip(steps, [*steps[1:], target], strict=True)):
        require(
            distance <= step.radius,
            f"at step {t} the trajectory is only known within {shown(distance)}, beyond the validity radius "
            f"{shown(step.radius)}: the way to the orbit expands errors too much; try a later start",
        )
        factor = lipschitz(rates[-1 - t], gains[-1 - t], step.error(distance))
        distance = (factor * distance + gains[-1 - t] * step.gap(following)).upper()
    require(
        distance <= basin_radius,
        f"the last state is only known within {shown(distance)} of the orbit's center, "
        f"beyond the basin radius {shown(basin_radius)}",
    )
    return rates[::-1]
