"""Rebuilds a local model by Lemma 7, and shows that the saved one follows from it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gmpy2 import mpq

from audits.arithmetic.balls import Balls
from audits.arithmetic.matrices import FINE, MEDIUM, NORMAL, Matrix
from audits.arithmetic.rationals import at_most, exact, power, root, up
from audits.claims.evidence import Local, passthrough
from audits.enclosure.constants import BITS, AttentionNorms, MlpNorms
from audits.enclosure.head import lead
from audits.enclosure.stages import Stage, block_stage, head_stage
from audits.failures import Rejected, within
from audits.network.forward import HeadTrace, Network, Prefix

B = mpq(5, 4)
LEAST_REACH = power(-48)  # R_k = 2 N_k (R + LEAST_REACH), which leaves room for ε


@dataclass(frozen=True)
class Shared:
    """What all local models of one map have in common."""

    network: Network
    prefix: Prefix
    norms: Sequence[AttentionNorms | MlpNorms]


class Chain(NamedTuple):
    stages: list[Stage]
    sizes: list[mpq]  # N_0, …, N_n
    roundings: list[mpq]  # π_k
    product: Matrix  # P_n
    head: HeadTrace
    logit_slope: mpq


class Rebuilt(NamedTuple):
    """A local model of F. The radii of `value` and `jacobian` add to e and ρ."""

    value: Balls
    value_error: mpq
    jacobian: Matrix
    jacobian_error: mpq
    growth: mpq
    head: HeadTrace
    logit_drift: mpq  # the most that a centered logit moves on the ball


class Refuted(Rejected):
    """More precision cannot help."""


def confirm(shared: Shared, model: Local, index: int) -> int:
    """Raise Rejected unless the saved model holds for the network. Returns `index`, as a receipt."""
    with within(f"local model {index}"):
        try:
            _compare(model, shared, NORMAL)
        except Refuted:
            raise
        except Rejected:
            _compare(model, shared, FINE)
    return index


def _compare(model: Local, shared: Shared, bits: int) -> None:
    own = rebuild(shared, Balls.of(model.center(), BITS), model.radius, bits)
    try:
        miss = (own.value - model.value()).norm() + own.value_error
        at_most(miss, model.value_error, "‖y − y′‖ + e′ ≤ e")
        if model.token:
            margin = lead(own.head.logits[0], model.token.id) - 2 * own.logit_drift
            at_most(exact(model.token.margin), margin, f"margin ≤ the lead of token {model.token.id}")
    except Rejected as error:
        raise Refuted(str(error)) from None
    difference = (own.jacobian - model.jacobian()).sharp_norm(3)
    at_most(difference + own.jacobian_error, model.jacobian_error, "‖A − A′‖ + ρ′ ≤ ρ")
    at_most(own.growth, model.growth, "L′ ≤ L")


def rebuild(shared: Shared, center: Balls, radius: mpq, bits: int) -> Rebuilt:
    """Lemma 7, on the ball of `radius` about a point of `center`."""
    network = shared.network
    stages, sizes, roundings, product, head, logit_slope = _chain(shared, center, radius, bits)
    omega = max(sizes[-1] / 64, power(-20))
    kappas = _kappas(stages, sizes, omega, MEDIUM if bits == NORMAL else bits)
    reaches = [B * size for size in sizes]
    epsilon = up(sum(kappas[k] * stage.defect for k, stage in enumerate(stages)) / omega)
    growth = up(sum(kappas[k] * stage.bend * reaches[k] ** 2 for k, stage in enumerate(stages)))
    errors = (
        kappas[k] * (roundings[k] + stage.jacobian.radius * reaches[k]) for k, stage in enumerate(stages)
    )
    rho = up(sum(errors) + growth * epsilon)
    at_most(rho + growth * radius, omega, "ρ + LR ≤ ω (Lemma 7)")
    for k, stage in enumerate(stages):
        at_most(reaches[k] * (radius + epsilon), stage.radius, f"stage {k}: b N_k (R + ε) ≤ R_k (Lemma 7)")

    memory = exact(network.subject.memory)
    return Rebuilt(
        value=network.feedback(center, head.out.center),
        value_error=(1 - memory) * 2 * epsilon * omega,
        jacobian=fed_back(network, product),
        jacobian_error=(1 - memory) * rho,
        growth=(1 - memory) * growth,
        head=head,
        logit_drift=logit_slope * reaches[-2] * (radius + epsilon),
    )


def fed_back(network: Network, jacobian: Matrix, *, constant: bool = True) -> Matrix:
    """DF from the soft token's Jacobian, or without the `constant` part a later term of it."""
    memory, (hidden, dimension) = exact(network.subject.memory), jacobian.shape
    included = Matrix.blocks([[Matrix.zeros(dimension - hidden, dimension)], [jacobian]]).at(FINE) * (
        1 - memory
    )
    return passthrough(dimension, memory, hidden % dimension) + included if constant else included


def _chain(shared: Shared, center: Balls, radius: mpq, bits: int) -> Chain:
    """Choose the nodes, and enclose each stage at its own."""
    network, reach = shared.network, 2 * (radius + LEAST_REACH)
    stages, sizes, roundings = [], [mpq(1)], []
    product = Matrix.identity(center.shape[0])

    def extend(stage: Stage) -> None:
        nonlocal product
        enclosed = stage.jacobian.center @ product
        product = enclosed.center
        stages.append(stage)
        roundings.append(enclosed.radius)
        sizes.append(max(product.sharp_norm(0), power(-200)))

    node = network.state_inputs(center)
    for k, (block, past, norms) in enumerate(zip(network.blocks, shared.prefix, shared.norms, strict=True)):
        with within(f"stage {k}"):
            trace = block(node, past)
            extend(block_stage(block, trace, norms, reach * sizes[-1], bits))
        node = trace.out.center
    with within("the head"):
        head = network.head(node)
        stage, logit_slope = head_stage(network, head, reach * sizes[-1], bits)
    extend(stage)
    return Chain(stages, sizes, roundings, product, head, logit_slope)


def _kappas(stages: list[Stage], sizes: list[mpq], omega: mpq, bits: int) -> list[mpq]:
    """κ_1, …, κ_n, by a sweep from Q_n = I."""
    gramian, kappas = Matrix.identity(stages[-1].jacobian.shape[0]), [mpq(1)]
    for k in range(len(stages) - 1, 0, -1):
        jacobian, floor = stages[k].jacobian.center.at(bits), up((4 * omega / sizes[k]) ** 2)
        rest = jacobian.T @ (gramian @ jacobian)
        kappas.insert(0, root(floor + rest.norm))
        gramian = (rest + Matrix.identity(rest.shape[0]) * floor).ceiling()
    return kappas
