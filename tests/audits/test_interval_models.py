"""The second level of windows, flips and folds: rebuilt curve models are true, and forgeries fail."""

import gc
from dataclasses import replace as with_fields
from functools import cache, partial, partialmethod
from types import SimpleNamespace
from weakref import WeakValueDictionary

import numpy as np
import pytest
from gmpy2 import mpq
from msgspec.structs import replace
from numpy.polynomial.chebyshev import chebval

import audits
import prover
from audits.arithmetic.analytic import Part, disc
from audits.arithmetic.balls import Balls
from audits.arithmetic.chebyshev import at_nodes
from audits.arithmetic.matrices import FINE, MEDIUM, NORMAL
from audits.arithmetic.rationals import power
from audits.network import tensors
from audits.outcomes.failures import Rejected
from audits.planning import curves as plans
from audits.planning.memory import local_executor
from audits.second_level import receipts
from audits.second_level.curves import cycles, head, rebuild
from audits.second_level.curves.slopes import Sloped, Slopes
from audits.second_level.curves.varying import Moving, Nodes, Rim
from audits.second_level.matrices import LinearHead, weights
from audits.second_level.points.jets import Jets
from audits.second_level.sequences import compute_prefix
from audits.second_level.workers import Workers
from tests import cases
from tests.audits.conftest import proved
from tests.audits.mutants import get, put
from tests.audits.networks import step
from tests.audits.test_curve_arithmetic import encloses, exactly, norm, real
from tests.audits.test_interval_claims import PHASE, PIECE, changed, plus, times, with_term
from tests.intervals.cases import EVENTS, event, window
from witnesses.archive import read, write
from witnesses.numbers import Dyadic
from witnesses.records.claims import Token
from witnesses.sources import pinned

BITS = 400
FIRST = (*PIECE, "phases", 0)
OTHERS = {  # windows in other parameters than log10 T
    "alpha": ("steering", "alpha"),
    "alpha2": ("steering", "alpha2"),
    "T": ("gpt2", "temperature"),
    "beta": ("window", "memory"),
    "weight": ("blend", "blend"),
}
NAMES = [*cases.ARCHITECTURES, *cases.VARIANTS, *OTHERS, *EVENTS]


@pytest.fixture(scope="module")
def place(tmp_path_factory):
    """The path of a tiny archive, which is proved on first use."""

    @cache
    def made(name):
        folder = tmp_path_factory.mktemp("intervals")
        result = event(folder, name) if name in EVENTS else window(folder, *OTHERS.get(name, [name]))
        proved(result).save(folder / "honest.zip")
        return folder / "honest.zip"

    return made


@pytest.fixture(scope="module")
def audited(place):
    """An archive's audit, with the arguments and the result of each rebuilt model."""

    @cache
    def run(name):
        calls, whole, (confirm, closed) = [], [], (rebuild.confirm, rebuild.closed)

        def noting(family, *arguments):
            whole.append(family)
            confirm(family, *arguments)

        def recording(*arguments):
            calls.append((whole[-1], *arguments[1:4], closed(*arguments)))
            return calls[-1][-1]

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(rebuild, "confirm", noting)
            patch.setattr(rebuild, "closed", recording)
            return audits.audit(place(name)), calls

    return run


class Exact:
    """A number in place of a saved scalar."""

    def __init__(self, x):
        self.mantissa, self.exponent = x, 0


def network_at(family, values):
    """The network at some values of the parameters, by the same route as for a local model."""
    subject = replace(family.network.subject, memory=Exact(values.get("memory", family.memory)))
    blocks = list(family.network.blocks)
    for varied, value in values.items():
        if varied in (None, "temperature"):
            subject = replace(subject, temperature=Exact(value))
        elif varied == "blend":
            subject = replace(subject, blend=replace(subject.blend, weight=Exact(value)))
        elif varied != "memory":
            k, steering = family.steered[varied], replace(subject.steering[varied], alpha=Exact(value))
            blocks[k] = with_fields(blocks[k], steering=[*blocks[k].steering, steering])
    return with_fields(family.network, subject=subject, blocks=blocks)


def true_map(family, values):
    network = network_at(family, values)
    caches = compute_prefix(network, BITS, BITS - 50, Workers())
    return lambda x: middle(step(network, Balls.of(x, BITS), caches))


def middle(balls):
    return balls.mid * power(-balls.bits)


def length(vector):
    return np.linalg.norm(vector.astype(float))


@pytest.mark.parametrize("name", NAMES)
def test_honest_archives_are_verified_at_the_first_try(audited, name):
    result, calls = audited(name)
    assert (result.verdict, result.reason) == ("verified", None)
    assert len(calls) == result.theorem.orbits[0].period


@pytest.mark.parametrize("name", ["olmo2", "window", "memory", *OTHERS, *EVENTS])
def test_a_rebuilt_model_holds_between_the_nodes(audited, name):
    family, parameter, model, _, own = audited(name)[1][0]
    tiny, rng, ((varied, parameter),) = power(-100), np.random.default_rng(0), parameter.items()
    jacobian = [term for _, term in sorted(own.jacobian.items())]
    for s in mpq(-1), mpq(3, 8):
        value, c = chebval(s, parameter), chebval(s, model.center())
        f, a = true_map(family, {varied: value}), chebval(s, np.array(list(map(exactly, jacobian))))
        radii = sum(term.radius for term in jacobian)
        assert length(f(c) - chebval(s, middle(own.value))) <= own.bounds.value_error < 2**-80
        v = np.array([mpq(x) for x in rng.normal(size=len(c))])
        x = v * (model.radius / mpq(1.001 * length(v)))
        for point, r in (c, 0), (c + x, model.radius):
            miss = length((f(point + v * tiny) - f(point)) / tiny - a @ v) / length(v)
            assert miss <= own.bounds.jacobian_error + radii + own.bounds.growth * r
        if model.probe:
            along = chebval(s, model.direction())
            moved = (
                f(c + along * tiny) if model.probe.direction else true_map(family, {varied: value + tiny})(c)
            )
            miss = length((moved - f(c)) / tiny - chebval(s, middle(own.probe)))
            assert miss <= own.bounds.probe_error < 2**-36


@pytest.mark.parametrize("name", ["llama", "olmo2", "gpt2", "window", "adapter", "alpha"])
def test_blocks_on_real_arcs_hold_their_values_and_slopes(audited, name):
    """The middles of the arcs of the ellipse 1 are nodes."""
    family, parameter, model, *_ = audited(name)[1][0]
    network, count = family.network, 3
    rim, nodes = (
        Rim(family, parameter, mpq(0), Part(mpq(1), count)),
        Nodes(family, parameter, mpq(0), (count,), 160),
    )
    curve = Balls.of(model.center(), 160).reshape(-1, network.subject.window, network.hidden)
    h, values = rim.part.along(curve), at_nodes(curve, count)
    inputs = [Sloped(h[:, i], disc(mpq(1))) for i in range(h.shape[1])]
    for k, block in enumerate(network.blocks):
        fine, window = partial(weights, bits=FINE), network.subject.window
        on_nodes = nodes.values_pass(k, np.arange(count))
        outputs = middle(on_nodes.block(block, values.reshape(-1, network.hidden))).reshape(count, window, -1)
        jets = Jets(on_nodes.traces, slice(0, window), fine, FINE, [])
        body = exactly(jets.block(block, jets.input).jacobian).astype(float) - np.eye(model.dimension)
        for i, out in enumerate(Slopes(fine, rim.past(k)).block(block, inputs)):
            assert encloses(out.value, 0, np.frompyfunc(real, 1, 1)(outputs[:, i]))
            true = np.linalg.norm(body[i * network.hidden : (i + 1) * network.hidden], 2)
            assert true <= out.whole[0].upper() < 512 * true


def test_the_head_in_slices(audited, monkeypatch):
    family, parameter, model, plan, whole = audited("logit_bias")[1][0]
    monkeypatch.setattr(tensors, "ROWS", 5)
    monkeypatch.setattr(plans, "BATCH", 1)
    monkeypatch.setattr(plans, "LOGITS", 1)
    swept = None
    for stop in 1, len(family.network.blocks):
        swept = rebuild.advanced(family, parameter, model, plan, swept, stop)
    own = rebuild.closed(family, parameter, model, plan, swept)
    assert abs(own.lead - whole.lead) < 2**-20 and abs(own.bounds.growth / whole.bounds.growth - 1) < 2**-10
    assert (own.jacobian[1,] - whole.jacobian[1,]).norm < 2**-30


def test_a_lead_that_dips_inside(audited):
    network = audited("llama")[1][0][0].network
    rows, s = network.output.weight.read(), np.linspace(-1, 1, 20001)
    terms = np.random.default_rng(0).normal(size=(6, network.hidden)) / 4
    terms[0] += 4 * rows[3]
    true = chebval(s, terms @ (rows[3] - np.delete(rows, 3, 0)).T).min()
    curve = Balls.of(np.frompyfunc(mpq, 1, 1)(terms), 100)
    assert true - 2**-14 < head.lead(network, curve, 3, mpq(true)) <= true
    assert head.lead(network, curve, 3, mpq(-1000)) <= true


@pytest.mark.parametrize("accuracy", [12, 100])
def test_a_moving_prefix_holds_the_true_one(audited, accuracy, monkeypatch):
    monkeypatch.setattr(plans, "LOSS_PER_BLOCK", 0)
    family, span = audited("alpha")[1][0][0], (mpq(1, 8), mpq(1, 16))
    moved = cycles.with_moving_prefix(with_fields(family, spans={0: span}), accuracy, [9.0], Workers(), 2**32)
    assert [isinstance(past, Moving) for past in moved.prefix] == [False, False, True, False]
    for s in mpq(-1), mpq(1, 4), mpq(1):
        true = compute_prefix(network_at(family, {0: span[0] + s * span[1]}), BITS, 200, Workers())
        for curve, part in zip(moved.prefix[2], true[2], strict=True):
            miss = np.abs(chebval(s, middle(curve)) - middle(part))
            assert (miss <= curve.rad[0] * power(-curve.bits)).all() and curve.accuracy() >= accuracy - 1


def verdicts(path, archive):
    write(archive, path.with_name("mutant.zip"))
    return (audits.audit(path.with_name("mutant.zip"), witnesses_only=only) for only in (True, False))


def widened(claim):
    high = plus(2**-30)(claim.high)
    return replace(claim, high=high, pieces=[replace(claim.pieces[0], high=high)])


FORGERIES = [
    ("gpt2", ("claim",), widened, "≤ gap"),
    ("alpha", ("claim",), widened, "≤ gap"),
    ("alpha", ("claim", "varied"), lambda _: 1, "≤ gap"),
    ("alpha", ("subject", "steering", 1, "alpha"), plus(2**-50), "≤ gap"),
    ("alpha", ("subject", "temperature"), plus(2**-50), "≤ gap"),
    ("steering", ("claim", "varied"), lambda _: 0, "piece 0"),
    ("T", ("claim",), widened, "≤ gap"),
    ("T", ("claim", "varied"), lambda _: "memory", "≤ gap"),
    ("T", (*FIRST, "hints", "ellipses", -1), lambda _: Dyadic(1, 12), "Lemma 20"),
    ("beta", ("claim",), widened, "≤ gap"),
    ("weight", ("claim",), widened, "≤ gap"),
    ("weight", ("subject", "blend", "token_id"), lambda _: 10, "≤ gap"),
    ("memory fold", (*PHASE, "probe", "image"), with_term(0, 2**-30), "≤ ρ′"),
    ("gpt2", (*FIRST, "gap"), times(2**-12), "≤ gap"),
    ("gpt2", (*FIRST, "center"), with_term(40, 2**-80), "piece 0"),
    ("gpt2", (*FIRST, "jacobian_error"), times(2**-8), "≤ ρ"),
    ("gpt2", (*FIRST, "core"), with_term(0, 2**-18), "≤ ρ"),
    ("gpt2", (*FIRST, "core"), with_term(12, 2**-18), "≤ ρ"),
    ("gpt2", (*FIRST, "growth"), times(2**-12), "L′ ≤ L"),
    ("gpt2", (*FIRST, "radius"), times(2**20), "Lemma 23"),
    ("gpt2", (*FIRST, "token", "margin"), plus(2**-10), "margin ≤"),
    ("gpt2", (*FIRST, "hints", "ellipses"), lambda ellipses: ellipses[1:], "hints for"),
    ("gpt2", (*FIRST, "hints", "ellipses", 0), lambda _: Dyadic(1, 0), "not all above 1"),
    ("gpt2", (*FIRST, "hints", "ellipses", 0), lambda _: Dyadic.of(1.01), "more than 192 nodes"),
    ("gpt2", (*FIRST, "hints", "ellipses"), lambda ellipses: [Dyadic(1, 30)] * len(ellipses), "Lemma 20"),
    ("gpt2", ("claim", "text"), lambda text: text[::-1], "read 'af'"),
    ("flip", ("claim", "high"), plus(2**-50), "≤ gap"),
    ("flip", (*PHASE, "probe", "error"), times(2**-10), "≤ ρ′"),
    ("flip", (*PHASE, "probe", "image"), lambda w: with_term(2, 2**-30)(with_term(0, -(2**-30))(w)), "≤ ρ′"),
    ("steered fold", (*PHASE, "probe", "image"), with_term(0, 2**-30), "≤ ρ′"),
    ("steered fold", ("claim", "parameter"), with_term(3, 2**-70), "≤ gap"),
]


@pytest.mark.parametrize(("name", "path", "change", "reason"), FORGERIES, ids=range(len(FORGERIES)))
def test_forgeries_that_agree_with_themselves(place, name, path, change, reason):
    first, second = verdicts(place(name), changed(read(place(name)), path, change))
    assert first.verdict == "consistent", first.reason
    assert second.verdict == "rejected" and reason in second.reason, second.reason


def test_wrong_tokens(place):
    archive = read(place("gpt2"))
    swapped = changed(archive, ("claim", "text"), lambda text: text[::-1])
    for t in 0, 1:
        swapped = put(
            swapped, (*PIECE, "phases", t, "token"), get(archive, (*PIECE, "phases", 1 - t, "token"))
        )
    assert "margin ≤" in list(verdicts(place("gpt2"), swapped))[1].reason
    beyond = put(
        put(archive, (*FIRST, "token"), Token(10**6, Dyadic(1, 0))), ("claim", "text"), archive.claim.text[1:]
    )
    assert "outside the vocabulary" in list(verdicts(place("gpt2"), beyond))[1].reason


@pytest.mark.parametrize(
    ("name", "path", "value", "reason"),
    [
        ("alpha", ("claim", "varied"), None, "scale is plain"),
        ("alpha", ("claim", "varied"), 2, "no steering vector 2"),
        ("gpt2", ("claim", "varied"), "temperature", "scale is log10"),
        ("gpt2", ("claim", "varied"), "memory", "memory leaves"),
        ("gpt2", ("claim", "varied"), "blend", "no blend"),
        ("blend", ("claim", "varied"), "blend", "weight leaves"),
        ("beta", ("claim", "varied"), "temperature", "0 < T"),
        ("memory fold", ("claim", "offset"), Dyadic(1, -6), "memory leaves"),
        ("gpt2", (*FIRST, "token"), None, "has no token"),
        ("gpt2", ("claim", "text"), None, "text is missing"),
        ("gpt2", ("subject", "window"), 3, "does not divide"),
        ("logit_bias", (*FIRST, "token", "id"), 32, "outside the vocabulary"),
    ],
)
def test_the_subject_fits_the_claim(place, name, path, value, reason):
    assert reason in next(verdicts(place(name), put(read(place(name)), path, value))).reason


@pytest.mark.parametrize(
    ("name", "path"),
    [("alpha", ("steering", 0, "alpha")), ("beta", ("memory",)), ("weight", ("blend", "weight"))],
)
def test_the_subjects_own_value_plays_no_part(place, name, path):
    archive = put(read(place(name)), ("subject", *path), Dyadic(5, -3))
    result = list(verdicts(place(name), archive))[1]
    assert result.verdict == "verified" and "0.625" not in str(
        (result.hypotheses.words(), result.hypotheses.json())
    )


@pytest.mark.parametrize(("bits", "tries"), [(NORMAL, 1), (MEDIUM, 2)])
def test_a_second_try_follows_too_coarse_a_first(place, monkeypatch, bits, tries):
    made, plan = [], plans.plan

    def coarse(*arguments, thorough):
        chosen = plan(*arguments, thorough=thorough)
        made.append(thorough)
        return chosen if thorough else chosen._replace(matrix_bits=bits)

    monkeypatch.setattr(rebuild, "planning", SimpleNamespace(**vars(plans) | {"plan": coarse}))
    assert audits.audit(place("gpt2")).verdict == "verified" and len(made) == 2 * tries


def test_the_memory_limit(place):
    assert "a worker may need" in audits.audit(place("gpt2"), max_memory=2**24).reason


def test_a_moving_prefix_respects_the_memory_limit(audited):
    with pytest.raises(Rejected, match="it may need"):
        family = with_fields(audited("alpha")[1][0][0], spans={0: (mpq(0), mpq(1, 64))})
        cycles.with_moving_prefix(family, 100, [4.0], Workers(), 2**20)


def test_worker_processes_run_a_moving_prefix(place):
    assert audits.audit(place("alpha"), executor=local_executor(2**40)).verdict == "verified"


def test_an_audit_counts_its_tasks_and_resumes_within_a_phase(place, monkeypatch):
    monkeypatch.setattr(plans, "LEG", 1)
    monkeypatch.setattr(receipts, "PATIENCE", -1)
    counts = []

    def interrupting(name, done, total):
        if name == "curve models" and done == 7:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        audits.audit(place("gpt2"), progress=interrupting)
    monkeypatch.setattr(rebuild._Sweep, "block", partialmethod(noted, rebuild._Sweep.block, blocks := []))
    result = audits.audit(place("gpt2"), progress=lambda *count: counts.append(count))
    assert result.verdict == "verified" and len(blocks) == 2 and counts[-1] == ("curve models", 5, 5)


def noted(sweep, original, calls, swept):
    calls.append(swept)
    return original(sweep, swept)


def test_a_sweep_that_stops_short_is_refused(audited):
    family, parameter, model, plan, _ = audited("llama")[1][0]
    swept = rebuild.advanced(family, parameter, model, plan, None, 1)
    with pytest.raises(Rejected, match="left out"):
        rebuild.closed(family, parameter, model, plan, swept)


@pytest.mark.parametrize("name", ["llama", "olmo2"])
def test_a_coarse_head_holds_the_sharp_one(audited, name, monkeypatch):
    monkeypatch.setattr(head, "FEW", 4)
    family, parameter, model, *_ = audited(name)[1][0]
    h, nodes = at_nodes(Balls.of(model.center(), 160), 6), Nodes(family, parameter, mpq(0), (6,), 160)
    rule = LinearHead(family.network, family.network.head(h, nodes.coldness(np.arange(6))), slice(None), FINE)
    sharp = rule.jacobians(rule.out[0], rule.mean[0])
    for allowed in power(-8), power(-16), power(-40):
        for own, true in zip(head.jacobians(rule, allowed), sharp, strict=True):
            miss = norm(exactly(own) - exactly(true))
            assert miss <= own.radius + true.radius and own.radius < 4 * allowed
    assert max(x.radius for x in head.jacobians(rule, power(-8))) > power(-20)


def test_a_looser_growth_is_still_verified(place):
    """It is a weaker claim, so it must not coarsen the head until another bound fails."""
    archive = read(place("gpt2"))
    for t in range(len(archive.claim.pieces[0].phases)):
        archive = put(archive, path := (*PIECE, "phases", t, "growth"), times(2**20)(get(archive, path)))
    for name in "size", "radius":
        archive = put(archive, (*PIECE, name), times(2**-20)(get(archive, (*PIECE, name))))
    assert list(verdicts(place("gpt2"), archive))[1].verdict == "verified"


def test_an_audit_lets_go_of_the_checkpoint(tmp_path, monkeypatch):
    problem = cases.problem(tmp_path, "gpt2", seed=91, temperature=4.0)
    proved(prover.certify_window(problem, "temperature", low=4, high=4.1)).save(tmp_path / "window.zip")
    monkeypatch.setattr(pinned, "_copies", WeakValueDictionary())
    assert audits.audit(tmp_path / "window.zip").verdict == "verified"
    gc.collect()
    assert not pinned._copies
