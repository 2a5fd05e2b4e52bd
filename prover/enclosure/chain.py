"""From a network and a point to a local model (Lemma 7)."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from flint import arb

from prover.arithmetic.balls import balls, ceiling, floor, length, point, precise, require, shown
from prover.arithmetic.forms import Form
from prover.arithmetic.matrices import Matrix
from prover.arithmetic.platform import check_platform
from prover.enclosure.prefix import past
from prover.enclosure.stages import Lead, Stage, block_stage, head_stage
from prover.enclosure.values import Balls
from prover.enclosure.weights import weight_norms
from prover.local import LocalModel
from prover.model.forward import Forward
from prover.model.setting import Setting
from witnesses.numbers import Array

MAX_RADIUS = 2.0**-32
SPREAD = 1.25  # b of Lemma 7
MARGIN_LOSS = 2.0**-16  # the most that the validity ball may cost the token's margin


@dataclass(frozen=True)
class Link:
    """A stage, with N_k and π_k."""

    stage: Stage
    size: arb
    rounding: arb


class Chain:
    """Stages in order, with the running product P_k of their Jacobians."""

    def __init__(self) -> None:
        self.links: list[Link] = []
        self.product: Matrix | None = None
        self.size = arb(1)

    @property
    def next_radius(self) -> arb:
        return 2 * MAX_RADIUS * self.size

    def add(self, stage: Stage) -> None:
        step = Matrix(stage.jacobian.mid)
        product = step @ self.product if self.product else step
        self.links.append(Link(stage, self.size, product.rad))
        self.product = Matrix(product.mid)
        self.size = self.product.norm()


@dataclass(frozen=True)
class Bounds:
    """ε, e, ρ, L and the largest R of Lemma 7."""

    drift: arb
    value_error: arb
    jacobian_error: arb
    growth: arb
    radius: float


def chain_bounds(links: Sequence[Link], size: arb) -> Bounds:
    """Lemma 7, for a chain whose whole product has a norm of at most `size`."""
    budget = arb(max(ceiling(size / 64), 2.0**-20))  # ω
    form = Form.round(len(links[-1].stage.jacobian.mid), arb(1))
    defects = rounding = growth = arb(0)
    for link in reversed(links):
        stage, reach = link.stage, SPREAD * link.size
        defects += form.gain * stage.defect
        rounding += form.gain * (link.rounding + stage.jacobian.rad * reach)
        growth += form.gain * stage.bend * reach * reach
        if link is not links[0]:
            step, weight = Matrix(stage.jacobian.mid), 4 * budget / link.size
            form = Form.above(step.T @ (form.matrix @ step), weight * weight)
    drift = (defects / budget).upper()
    error = (rounding + growth * drift).upper()
    require(
        error < budget,
        f"the Jacobian's error {shown(error)} is not below {shown(budget)}: "
        "the network is too ill-conditioned here for float64 Jacobians",
    )
    limits = [(budget - error) / growth, *(k.stage.radius / (SPREAD * k.size) - drift for k in links)]
    radius = min(MAX_RADIUS, *map(floor, limits))
    require(radius > 0, f"the nodes' defects, {shown(drift)}, leave no validity ball")
    return Bounds(drift, 2 * drift * budget, error, growth.upper(), radius)


def token_within(lead: Lead, reach: arb, widest: float, drift: arb) -> tuple[float, int | None, float]:
    """(radius, token, margin): the ball shrinks if it would cost a thin margin too much."""
    radius, loss = widest, lead.slope * reach
    if lead.gap > 0:
        radius = min(radius, floor(min(MARGIN_LOSS, floor(lead.gap / 4)) / loss))
    margin = floor(lead.gap - loss * (radius + drift))
    return (radius, lead.token, margin) if margin > 0 and radius > 0 else (widest, None, 0.0)


@precise
def local_model(setting: Setting, center: Array) -> LocalModel:
    check_platform()
    network, subject, norms = setting.network, setting.subject, weight_norms(setting)
    ops = Balls(past(setting))
    forward = Forward(ops, network, subject)
    state = balls(center).reshape(subject.window, network.width)

    # Learned positions only translate the input. If that rounds, the first stage covers the whole ball.
    chain, node = Chain(), forward.enter(state)
    for index in range(len(network.blocks)):
        chain.add(block_stage(forward, ops, norms, index, node, chain.next_radius))
        node = chain.links[-1].stage.node
    head, lead = head_stage(forward, ops, node, chain.next_radius)
    chain.add(head)
    assert chain.product is not None
    bounds = chain_bounds(chain.links, chain.size)
    radius, token, margin = token_within(lead, SPREAD * chain.links[-1].size, bounds.radius, bounds.drift)

    kept = 1 - forward.memory
    image = forward.advance(state, head.node).ravel()
    value, jacobian = point(image), chain.product * kept
    return LocalModel(
        center=center,
        radius=radius,
        value=value,
        value_error=ceiling(kept * bounds.value_error + length(image - balls(value))),
        jacobian=np.pad(jacobian.mid, ((state.size - network.width, 0), (0, 0))),
        jacobian_error=ceiling(kept * bounds.jacobian_error + jacobian.rad),
        growth=ceiling(kept * bounds.growth),
        token=token,
        margin=margin,
        carry=float(subject.memory),
        shift=network.width if subject.window > 1 else 0,
    )


@precise
def approximate_value(setting: Setting, center: Array) -> Array:
    """F(center) to about 80 bits. It only serves to choose centers."""
    forward = Forward(Balls(past(setting)), setting.network, setting.subject)
    state = balls(center).reshape(setting.subject.window, -1)
    h = forward.enter(state)
    for index in range(len(setting.network.blocks)):
        h = np.frompyfunc(arb.mid, 1, 1)(forward.block(index, h))
    token = forward.average(forward.probabilities(forward.logits(h[-1:])))
    return point(forward.advance(state, token).ravel())
