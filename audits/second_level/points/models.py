"""Rebuilds each local model and its section of a tube, and shows that the saved ones follow."""

from functools import partial

from gmpy2 import mpq

from audits.arithmetic.ellipsoids import Ellipsoid, require_positive
from audits.arithmetic.matrices import FINE, Matrix
from audits.arithmetic.rationals import at_most, exact, less, root, up
from audits.first_level.evidence import Evidence, Local
from audits.first_level.tubes import Passage
from audits.network.map import Network
from audits.outcomes.failures import Imprecise, Refuted, Rejected, require, retried, within
from audits.planning import points as plan
from audits.second_level.matrices import BITS, fed_back
from audits.second_level.points.chain import Expansion, OnSet, expand
from audits.second_level.sequences import Caches, compute_prefix
from audits.second_level.workers import Hire


def confirm(evidence: Evidence, network: Network, hire: Hire) -> None:
    """Raise Rejected unless every local model of the archive holds, with any passage from it."""
    size, saved = network.dimension, evidence.archive.models
    require(evidence.dimension == size, f"the state does not have {size} coordinates")
    workers = hire(plan.task_memory(network, BITS))
    models = [(Local(model, size), evidence.passages.get(i), i) for i, model in enumerate(saved)]

    def attempt(extra: int) -> None:
        with within("the prefix"):
            prefix = compute_prefix(network, BITS + extra, plan.PREFIX_ACCURACY + extra, workers)
        workers.run(confirm_model, [(network, prefix, *model) for model in models], "local models")

    retried(attempt, plan.EXTRA_BITS, Imprecise)


def confirm_model(
    network: Network, prefix: Caches, model: Local, passage: Passage | None, index: int
) -> None:
    with within(f"local model {index}"):
        retried(partial(_compare, network, prefix, model, passage), plan.MATRIX_BITS, Rejected)


def _compare(network: Network, prefix: Caches, model: Local, passage: Passage | None, bits: int) -> None:
    """The triangle inequality, for each statement of Lemma 6."""
    shapes = [Matrix.identity(model.dimension) * model.radius**2, *([passage.here.gram()] if passage else [])]
    own = expand(network, prefix, model.center(), list(map(Ellipsoid, shapes)), bits)
    at_most((own.value - model.value()).norm(), model.value_error, "‖y − F(c)‖ ≤ e", Refuted)
    (bend, rounding, readout), kept = own.sets[0], 1 - exact(network.subject.memory)
    if token := model.token:
        at_most(exact(token.margin), readout.lead(token.id), f"margin ≤ the lead of token {token.id}")
    difference = (fed_back(network, own.jacobian) - model.jacobian()).sharp_norm(3)
    at_most(difference + kept * rounding / model.radius, model.jacobian_error, "‖A − A′‖ + ρ′ ≤ ρ")
    at_most(kept * (root(bend.gram.sharp_norm(1)) + bend.spare) / model.radius**2, model.growth, "L′ ≤ L")
    if passage:
        with within("the tube"):
            _passes(network, own, own.sets[1], model, passage, bits)


def _passes(network: Network, own: Expansion, on: OnSet, model: Local, passage: Passage, bits: int) -> None:
    """The hypotheses of Lemma 13a for one step."""
    assert model.token
    less(2 * passage.logit_error, on.readout.lead(model.token.id), f"2ε < the lead of token {model.token.id}")
    linear, kept = fed_back(network, own.jacobian).at(bits), 1 - exact(network.subject.memory)
    thin, floor = linear @ passage.here.axes(), passage.here.floor
    bend, noise = on.bend.scaled(kept / 2), on.readout.noise(passage.logit_error).scaled(kept)
    radius = up(passage.state_error + passage.gap + kept * on.rounding + bend.spare + noise.spare)
    unseen = [Matrix.zeros(size, size)] if (size := model.dimension - network.width) else []
    parts = (
        thin @ thin.T + linear @ linear.T * floor**2,
        *(Matrix.diagonal([*unseen, part.gram]) for part in (bend, noise)),
        Matrix.identity(model.dimension) * radius**2,
    )
    room = passage.there.gram()
    for part, share in zip(parts, passage.shares, strict=True):
        room -= part.at(FINE) * mpq(1 / share)
    require_positive(room, "the set's image, bend and errors ⊂ the next set (Lemma 13a)")
