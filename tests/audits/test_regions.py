"""Both levels of the audit of a region: rebuilt models are true, and every check rejects a mutant."""

import dataclasses
import time
from functools import cache

import numpy as np
import pytest
from gmpy2 import mpq
from msgspec.structs import replace
from numpy.polynomial.chebyshev import chebgrid2d, chebval

import audits
import prover
from audits.arithmetic.analytic import Part
from audits.arithmetic.balls import Balls
from audits.arithmetic.rationals import power
from audits.first_level import regions
from audits.outcomes.failures import Rejected
from audits.planning.curves import first_seconds, second_seconds
from audits.second_level.curves import caps, head, rebuild
from audits.second_level.curves.varying import Moving, Nodes, Rim
from audits.verdicts.audit import derive
from prover.certify import region
from tests import cases
from tests.audits.conftest import proved
from tests.audits.mutants import get, put
from tests.audits.test_claims import refuse
from tests.audits.test_curve_arithmetic import exactly
from tests.audits.test_interval_claims import PIECE, changed, check_every_field, plus, times
from tests.audits.test_interval_models import length, middle, true_map, verdicts
from tests.intervals.cases import henon
from witnesses.archive import read
from witnesses.numbers import Array, Dyadic
from witnesses.records.claims import Token

FIRST = (*PIECE, "phases", 0)


def with_term(index, value):
    """Adds to one term of a curve in two variables."""

    def change(curve):
        widths = [(0, max(j + 1 - n, 0)) for j, n in zip(index, curve.shape, strict=False)]
        integers = np.zeros(
            [n + w[1] for n, w in zip(curve.shape, widths, strict=False)] + [*curve.shape[2:]], object
        )
        integers[tuple(map(slice, curve.shape))] = curve.integers()
        integers[index] += max(int(value * 2.0**-curve.exponent), 1)
        return Array.of(integers, curve.exponent)

    return change


@pytest.fixture(scope="module")
def plane():
    """Hénon's 2-cycle, in pieces of which some meet in a T."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(region, "MOST_TERMS", 72)
        archive = proved(
            prover.certify_region(henon(0.6, 0.3), [("a", 0.56, 0.62), ("b", 0.28, 0.3)])
        ).archive
    assert len(archive.claim.pieces) > 2
    return archive


def test_the_statement(plane):
    theorem = derive(plane)[0]
    assert theorem.json()["parameter_box"] == [[0.56, 0.62], [0.28, 0.3]] and theorem.orbits[0].period == 2
    assert "from 0.56 to 0.62 and every parameter2 from 0.28 to 0.3" in theorem.facts.words()[0]


def test_every_field_is_guarded():
    box = [("a", 0.1, 0.101), ("b", 0.299, 0.3)]
    check_every_field(proved(prover.certify_region(henon(0.1, 0.3), box)).archive)


def halves(cells):
    """The first cell twice, on the halves of its second side, with a crack between them."""
    (first, (low, high)), cut = cells[0].box, Dyadic.of(sum(map(float, cells[0].box[1])) / 2)
    sides = (low, cut), (plus(2**-30)(cut), high)
    return [*(replace(cells[0], box=(first, side)) for side in sides), *cells[1:]]


@pytest.mark.parametrize(
    ("path", "change", "reason"),
    [
        (("claim", "box", 1, 1), plus(2**-40), "do not fill"),
        (("claim", "box", 0, 0), plus(2**-40), "do not fill"),
        (("claim", "box", 1), lambda side: side[::-1], "low < high"),
        (("claim", "varied"), lambda _: (1, 1), "varied twice"),
        (("claim", "varied"), lambda _: (None, "memory"), "named parameter"),
        (("claim", "pieces"), lambda pieces: pieces[:1] + pieces[2:], "do not fill"),
        (("claim", "pieces"), lambda pieces: pieces + pieces[:1], "do not fill"),
        ((*PIECE, "phases"), lambda phases: phases[::-1], "the same branch"),
        ((*FIRST, "center"), with_term((0, 3), 2**-16), "the same branch"),
        (("claim", "pieces", 1, "phases", 0, "token"), lambda _: Token(0, Dyadic(1, 0)), "its tokens differ"),
        ((*PIECE, "cells"), halves, "cells do not run"),
        ((*PIECE, "cells", 0, "box", 1, 0), plus(-1), "cells do not run"),
        ((*FIRST, "core"), with_term((0, 9), 1), "Lemma 25"),
        ((*FIRST, "core"), with_term((3, 3), 1), "Lemma 25"),
        ((*FIRST, "core"), lambda x: Array.of(x.integers()[0], x.exponent), "1 to 161 by 1 to 161 terms"),
        ((*FIRST, "center"), with_term((0, 161), 0), "1 to 161 by 1 to 161 terms"),
        ((*FIRST, "center"), with_term((0, 2), 2), "2r₀ <"),
    ],
)
def test_mutants(plane, path, change, reason):
    refuse(changed(plane, path, change), reason)


def test_the_weights_of_the_terms_add_up_to_less_than_1(plane):
    """A core 1/4 + (s + t + st) / 4 reaches 1 at a corner, whatever share a cell gives to its later terms."""
    core, one = Array.of_floats(np.full((2, 2, 1, 1), 0.25) * np.eye(2)), Dyadic(1, 0)
    piece, whole = plane.claim.pieces[0], ((Dyadic(-1, 0), one),) * 2
    for share in 0.5, 0.75, 0.9:
        norms = replace(piece.cells[0].norms, rates=[Dyadic.of(0.99)], ceiling=Dyadic(1, 20), sweeps=8)
        cell = replace(piece.cells[0], box=whole, share=Dyadic.of(share), norms=norms)
        own = replace(piece, phases=[replace(piece.phases[0], core=core)], cells=[cell])
        refuse(put(plane, ("claim",), replace(plane.claim, box=own.box, pieces=[own])), "‖G_0‖ ≤ C²")


def test_a_piece_is_charged_for_every_piece_that_it_touches(plane):
    """One large piece has 200 small ones along a side, or along the line that continues that side."""
    piece, whole = plane.claim.pieces[0], (Dyadic.of(0), Dyadic.of(1))
    large = put(piece, ("phases", 0, "center"), Array.of(np.zeros((161, 161, 2), np.int64), 0))

    def seconds(first):
        sides = [(Dyadic.of(first + i / 256), Dyadic.of(first + (i + 1) / 256)) for i in range(200)]
        small = [replace(piece, box=((Dyadic.of(1), Dyadic.of(2)), side)) for side in sides]
        return first_seconds(put(plane, ("claim", "pieces"), [replace(large, box=(whole, whole)), *small]))

    assert seconds(0) - seconds(2) > 100


def test_a_joint_at_a_long_fraction_is_quick(plane):
    """The exact powers of s would have 300,000 bits."""
    piece, tiny, huge = plane.claim.pieces[0], Dyadic(1, -1100), Dyadic(3, 900)
    wide = replace(piece, box=((Dyadic(-1, 0), huge),) * 2)
    wide = put(wide, ("phases", 0, "center"), Array.of(np.ones((161, 161, 2), np.int64), 0))
    start = time.process_time()
    with pytest.raises(Rejected, match="same branch"):
        regions._joined(wide, replace(piece, box=((tiny, huge),) * 2), [(power(-1100),) * 2] * 2)
    assert time.process_time() - start < 3


def test_a_moving_prefix_whose_values_have_more_terms_than_its_keys(audited):
    """In the middle of the box T_0, T_1, … are 1, 0, −1, 0, so these sums of them vanish."""
    _, maps, parameters, *_ = audited("prefix")
    curves = Moving(*(Balls.of(np.ones((*counts, 1, 1, 1), int), 64) for counts in ((2, 3), (4, 1))))
    maps = dataclasses.replace(maps, prefix=[curves])
    keys, values = Nodes(maps, parameters, mpq(0), (1, 1), 64).values_pass(0, np.arange(1)).cache
    assert abs(middle(keys).item()) < 2**-20 and abs(middle(values).item()) < 2**-20
    assert len(Rim(maps, parameters, mpq(0), Part(mpq(2), 4, 0, 0, 1)).past(0)) == 2


REGIONS = {  # architecture, variants, seed, temperature, and the sides
    "cycle": ("gpt2", (), 2, 0.3, ("memory", 0, 1e-6), ("log10_temperature", -0.520001, -0.52)),
    "prefix": ("llama", ("steering", "blend"), 0, 8.0, ("alpha", 0.1, 0.100001), ("blend", 0.3, 0.300001)),
    "still": ("gemma2", (), 0, 40.0, ("memory", 0, 0.75), ("temperature", 40, 40.01)),
}


@pytest.fixture(scope="module")
def audited(tmp_path_factory):
    """The path of a verified archive, with the arguments and the result of its first rebuilt model."""

    @cache
    def run(name):
        folder, (*case, first, second), calls = tmp_path_factory.mktemp("region"), REGIONS[name], []
        problem, closed = cases.problem(folder, *case, width=16 if name == "cycle" else 8), rebuild.closed
        if name != "cycle":
            problem = problem.replace(prompt=prover.Prompt(token_ids=[3, 17]))
        proved(prover.certify_region(problem, [first, second])).save(folder / "honest.zip")
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(rebuild, "closed", lambda *x: calls.append((*x[:3], closed(*x))) or calls[-1][-1])
            result = audits.audit(folder / "honest.zip")
        assert (result.verdict, result.reason, len(calls)) == (
            "verified",
            None,
            result.theorem.orbits[0].period,
        )
        return folder / "honest.zip", *calls[0]

    return run


@pytest.mark.parametrize("name", REGIONS)
def test_a_rebuilt_model_holds_between_the_nodes(audited, name):
    _, family, parameters, model, own = audited(name)
    counts, tiny = np.add(max(own.jacobian), 1), power(-100)
    jacobian = np.reshape(
        [exactly(x) for _, x in sorted(own.jacobian.items())], (*counts, model.dimension, -1)
    )
    for place in (mpq(-1), mpq(1)), (mpq(3, 8), mpq(-5, 8)):
        f = true_map(family, {x: chebval(s, parameters[x]) for x, s in zip(parameters, place, strict=True)})
        c, y, a = (
            chebval(place[1], chebval(place[0], x)) for x in (model.center(), middle(own.value), jacobian)
        )
        assert length(f(c) - y) <= own.bounds.value_error < 2**-70
        v = np.array([mpq(x) for x in np.random.default_rng(0).normal(size=len(c))])
        error = own.bounds.jacobian_error + sum(term.radius for term in own.jacobian.values())
        assert length((f(c + v * tiny) - f(c)) / tiny - a @ v) <= error * length(v) < 2**-8


def test_the_estimate_of_an_audit_follows_the_hints(audited):
    """Narrower ellipses need more nodes on both axes, while the saved curves stay as they are."""
    path, maps, *_ = audited("cycle")
    archive, seconds = read(path), []
    for ellipse in Dyadic(1, 24), Dyadic(1, 4):
        for t, phase in enumerate(archive.claim.pieces[0].phases):
            hinted = [ellipse] * len(phase.hints.ellipses)
            archive = put(archive, (*PIECE, "phases", t, "hints", "ellipses"), hinted)
        seconds.append(second_seconds(archive, maps.network))
    assert seconds[1] > 4 * seconds[0]


def test_a_fixed_point_costs_no_axis_for_its_memory(audited):
    """Its multiplier is (1 − β) μ + β."""
    claim = read(audited("still")[0]).claim
    assert get(claim, FIRST[1:]).center.shape[0] == 1 and 0.74 < float(claim.multiplier_bound) < 1


@pytest.mark.parametrize(("name", "rules"), [("prefix", head), ("still", caps)])
def test_a_lead_that_dips_inside(audited, name, rules):
    network = audited(name)[1].network
    rows, s = network.output.weight.read().astype(float), np.linspace(-1, 1, 201)
    terms = np.random.default_rng(0).normal(size=(3, 4, network.hidden)) / 32
    terms[0, 0] += rows[3] / np.linalg.norm(rows[3])
    logits = chebgrid2d(s, s, terms @ rows.T)
    logits = 2 * np.tanh(logits / 2) if network.cap else logits
    true = (logits[3] - np.delete(logits, 3, 0)).min()
    found = rules.lead(network, Balls.of(np.frompyfunc(mpq, 1, 1)(terms), 100), 3, mpq(true))
    assert true - 2**-10 < found <= true


def widened(axis):
    def change(claim):
        box = put(claim.box, (axis, 1), plus(2**-40)(claim.box[axis][1]))
        return replace(claim, box=box, pieces=[replace(claim.pieces[0], box=box)])

    return change


@pytest.mark.parametrize(
    ("name", "path", "change", "reason"),
    [
        ("cycle", ("claim",), widened(0), "≤ gap"),
        ("cycle", ("claim",), widened(1), "≤ gap"),
        ("prefix", ("claim", "varied"), lambda pair: pair[::-1], "≤ gap"),
        ("still", ("claim",), widened(0), None),  # which is true
        ("still", (*FIRST, "center"), with_term((1, 0), 2**-60), "hints for"),
        ("still", (*FIRST, "core"), with_term((1, 1), 2**-12), "≤ ρ"),
        ("still", (*FIRST, "growth"), times(2**-12), "L′ ≤ L"),
        ("still", (*FIRST, "token", "margin"), plus(2**-9), "margin ≤"),
        ("cycle", (*FIRST, "hints", "ellipses", 1), lambda _: Dyadic(1, 30), "Lemma 20"),
        (
            "cycle",
            (*FIRST, "hints", "ellipses"),
            lambda own: [Dyadic(1, 1)] * len(own),
            "more than 384 nodes",
        ),
    ],
)
def test_forgeries_that_agree_with_themselves(audited, name, path, change, reason):
    first, second = verdicts(audited(name)[0], changed(read(audited(name)[0]), path, change))
    assert first.verdict == "consistent", first.reason
    assert reason in second.reason if reason else second.verdict == "verified", second.reason


@pytest.mark.parametrize(
    ("varied", "reason"),
    [
        (("memory", "temperature"), "scale is log10"),
        ((None, "memory"), "memory leaves"),
        ((None, 0), "no steering"),
    ],
)
def test_the_subject_fits_both_sides(audited, varied, reason):
    refuse(put(read(audited("cycle")[0]), ("claim", "varied"), varied), reason)
