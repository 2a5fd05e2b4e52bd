"""The first level of windows, flips and folds: every check has a mutant that it rejects."""

import math
from fractions import Fraction

import numpy as np
import pytest
from msgspec.structs import replace
from numpy.linalg import norm
from numpy.polynomial.chebyshev import chebinterpolate, chebval

import audits
import prover
from audits.outcomes.failures import Rejected
from audits.verdicts.audit import derive
from tests.audits.conftest import proved
from tests.audits.mutants import get, mutations, put, rewritten
from tests.audits.test_claims import passes, refuse
from tests.intervals import cases
from tests.intervals.cases import logistic
from witnesses.archive import write
from witnesses.numbers import Array, Dyadic
from witnesses.records.claims import Token
from witnesses.records.intervals import Probe

PIECE, PHASE = ("claim", "pieces", 0), ("claim", "phases", 0)
ONE = Dyadic(1, 0)


def henon(value):
    return prover.FormulaFamily(lambda a, x, y: [1 - a * x * x + y, 0.3 * x], [0.1, 0.1], "henon", value)


@pytest.fixture(scope="module")
def archives():
    """`window` has two pieces, and the two-dimensional `plane` has norms that are not scalars."""
    first, second = (
        proved(prover.certify_window(logistic(3.25), low=low, high=high)).archive
        for low, high in ((3.21875, 3.25), (3.25, 3.28125))
    )
    bound = max(first.claim.multiplier_bound, second.claim.multiplier_bound, key=float)
    claim = replace(first.claim, high=second.claim.high, multiplier_bound=bound)
    return {
        "window": replace(first, claim=replace(claim, pieces=first.claim.pieces + second.claim.pieces)),
        "plane": proved(prover.certify_window(henon(0.6), low=0.59, high=0.61)).archive,
        "flip": proved(cases.flip(logistic(3.4), period=2)).archive,
        "fold": proved(cases.fold(logistic(3.835), period=3)).archive,
        "plane flip": proved(cases.flip(henon(0.9), period=2)).archive,
    }


def changed(archive, path, change):
    return put(archive, path, change(get(archive, path)))


def times(factor):
    return lambda number: Dyadic.of(float(number) * factor)


def plus(step):
    return lambda number: Dyadic.of(float(number) + step)


def moved(step):
    return lambda claim: replace(claim, low=plus(step)(claim.low), high=plus(step)(claim.high))


def with_term(index, value):
    """Adds to one term of a curve."""

    def change(curve):
        integers = curve.integers().astype(object)
        extra = np.zeros((max(index + 1 - len(integers), 0), *integers.shape[1:]), object)
        integers = np.concatenate([integers, extra])
        integers[index] += math.ceil(Fraction(value) / Fraction(2) ** curve.exponent)
        return Array.of(integers, curve.exponent)

    return change


def test_known_answers(archives):
    window, flip, fold = (derive(archives[name])[0].json() for name in ("window", "flip", "fold"))
    assert window["parameter_interval"] == [3.21875, 3.28125]
    assert [(orbit["period"], orbit["stability"]) for orbit in window["orbits"]] == [(2, "attracting")]
    assert abs(4 + 2 * 3.28125 - 3.28125**2) <= window["orbits"][0]["multiplier_bound"] < 1
    for theorem, square in (flip, 6), (fold, 8):
        low, high = map(Fraction, theorem["parameter_interval"])
        assert (low - 1) ** 2 < square < (high - 1) ** 2
        assert {orbit["stability"] for orbit in theorem["orbits"]} == {"attracting", "unstable"}
    assert flip["orbits"][0]["stability"] == "attracting" and fold["outer"] > fold["parameter_interval"][1]
    assert fold["orbits"][0]["box_radius_log2"] is None and fold["parameter"] == "parameter"
    assert flip["critical_multipliers"][1][1] < -1 < flip["critical_multipliers"][0][0]


def test_a_window_is_printed_inward(archives):
    claim = archives["plane"].claim
    low, high = map(Fraction, derive(archives["plane"])[0].json()["parameter_interval"])
    assert claim.low.fraction <= low < high <= claim.high.fraction


@pytest.mark.parametrize(
    ("name", "words"), [("window", "continuous"), ("flip", "multiplier −1"), ("fold", "its least")]
)
def test_words_and_basins(archives, tmp_path, name, words):
    write(archives[name], tmp_path / "a.zip")
    assert words in str(audits.audit(tmp_path / "a.zip", witnesses_only=True))
    assert audits.audit(tmp_path / "a.zip").verdict == "verified"
    basin = audits.basin(tmp_path / "a.zip", [0.5])
    assert basin.verdict == "not proved" and "certify orbit" in basin.reason


def check_every_field(archive):
    fields, guarded = set(), set()
    for path, value in mutations(archive.claim, (-150, 150), ("claim",)):
        if path not in guarded and "hints" not in path and len(path) > 1:
            fields.add(path)
            if not passes(rewritten(put(archive, path, value))):
                guarded.add(path)
    assert len(fields) > 30 and fields == guarded


@pytest.mark.parametrize("name", ["window", "plane flip", "fold"])
def test_every_field_is_guarded(archives, name):
    check_every_field(archives[name])


MUTANTS = {
    "window": [
        (("claim", "low"), plus(-0.01), "do not fill"),
        (("claim", "high"), plus(0.01), "do not fill"),
        (("claim", "high"), plus(-1), "low < high"),
        (("claim", "varied"), lambda _: 0, "no steering vector"),
        (("claim", "pieces"), lambda pieces: pieces[::-1], "not in order"),
        (("claim", "text"), lambda _: "a", "a text is given"),
        (("claim", "multiplier_bound"), lambda _: ONE, "q < 1"),
        (("claim", "multiplier_bound"), times(0.5), "∏ q_t ≤ q"),
        (("claim", "pieces", 1, "low"), plus(2**-40), "do not fill"),
        (("claim", "pieces", 1, "low"), plus(-(2**-40)), "do not fill"),
        (("claim", "pieces", 1, "phases"), lambda phases: phases[::-1], "the same branch"),
        (("claim", "pieces", 1, "phases"), lambda phases: phases * 2, "its period or its tokens"),
        (("claim", "pieces", 1, "phases", 0, "token"), lambda _: Token(0, ONE), "its period or its tokens"),
        ((*PIECE, "high"), plus(-1), "low < high"),
        ((*PIECE, "cells", -1, "end"), plus(-(2**-30)), "cells do not run"),
        ((*PIECE, "cells"), lambda cells: cells + cells[-1:], "cells do not run"),
        ((*PIECE, "cells"), lambda cells: [replace(cells[0], end=Dyadic(-1, 0)), *cells], "cells do not run"),
        ((*PIECE, "cells", 0, "share"), lambda _: ONE, "share"),
        ((*PIECE, "cells", 0, "norms", "ceiling"), times(2**-40), "‖G_0‖ ≤ C²"),
        ((*PIECE, "size"), times(2**80), "S ≤ R"),
        ((*PIECE, "size"), times(2**-8), "κ r ≤ S"),
        ((*PIECE, "offset"), times(0), "0 < r₀"),
        ((*PIECE, "offset"), lambda _: ONE, "r₀ ≤ r"),
        ((*PIECE, "offset"), times(2**-60), "κ′ gap ≤ r₀"),
        ((*PIECE, "phases", 0, "core"), with_term(30, 1), "Lemma 25"),
        ((*PIECE, "phases", 0, "core"), with_term(161, 0), "1 to 161 terms"),
        ((*PIECE, "phases", 0, "gap"), times(-1), "0 ≤ gap"),
        ((*PIECE, "phases", 0, "token"), lambda _: Token(0, Dyadic(0, 0)), "0 < margin"),
        ((*PIECE, "phases", 0), lambda m: replace(m, probe=Probe(None, m.center, ONE)), "no probes"),
    ],
    "flip": [
        (("claim", "ends"), lambda ends: ends[::-1], "the end s = -1"),
        (("claim", "cells"), lambda _: [Dyadic(1, -1)], "cells do not run"),
        (("claim", "radius"), lambda _: ONE, "r ≤ R"),
        (("claim", "offset"), times(2**-60), "Y ≤"),
        ((*PHASE, "core"), with_term(9, 4), r"Y \+ Z r < r"),
        ((*PHASE, "probe"), lambda _: None, "needs probes along a direction"),
        ((*PHASE, "probe", "direction"), lambda _: None, "needs probes along a direction"),
        ((*PHASE, "probe", "direction"), with_term(1, 2**-40), "exits are not v"),
        ((*PHASE, "probe", "image"), with_term(0, 2**-10), "∏ J"),
        ((*PHASE, "probe", "error"), lambda _: Dyadic(1, 10), "0 ∉ J"),
        ((*PHASE, "probe", "error"), times(-1), "0 ≤ ρ′"),
        (("claim", "ends", 0, "low"), plus(2**-24), "low ≤ ∏ J"),
        (("claim", "ends", 0, "high"), plus(-(2**-24)), "∏ J ≤ high"),
        (("claim", "ends", 0, "low"), lambda _: Dyadic(-1, 0), "not clear of"),
        (("claim", "ends", 0, "high"), lambda _: Dyadic(0, 0), "not clear of"),
        (("claim", "ends", 1, "high"), lambda _: Dyadic(-1, 0), "not clear of"),
        (("claim", "ends", 1, "rest"), lambda _: ONE, "rest < 1"),
    ],
    "plane flip": [
        (("claim", "ends", 1, "rest"), lambda _: Dyadic.of(0.089), "≤ rest"),  # the true one is 0.09
        (("claim", "ends", 0, "apertures", 0), times(2**-60), r"a′ min \|J\|"),
    ],
    "fold": [
        (("claim", "ends"), lambda ends: ends[::-1], "the end s = -1"),
        (("claim", "outer"), plus(2**-20), r"λ\(±1\)"),
        (("claim",), lambda claim: replace(claim, outer=claim.high), "outer lies outside"),
        (("claim",), moved(-(2**-46)), r"λ\(0\)"),
        (("claim",), moved(2**-46), "a_0"),
        (("claim", "reader"), lambda _: Array.of_floats(np.zeros(1)), "b_1"),
        (("claim", "reader"), lambda _: Array.of_floats(np.ones(2)), "reader does not have"),
        ((*PHASE, "center"), with_term(100, 2**-20), "b_1"),
        (("claim", "phases", 1, "center"), with_term(5, 1), "c_1,0"),
        ((*PHASE, "probe", "image"), with_term(5, 2**10), r"Y \+ Z r < r"),
        ((*PHASE, "probe", "error"), lambda _: Dyadic(1, 10), r"Y \+ Z r < r"),
        ((*PHASE,), lambda m: replace(m, probe=replace(m.probe, direction=m.center)), "along the parameter"),
    ],
}


@pytest.mark.parametrize(
    ("name", "index"), [(name, i) for name in MUTANTS for i in range(len(MUTANTS[name]))]
)
def test_mutants(archives, name, index):
    path, change, reason = MUTANTS[name][index]
    refuse(changed(archives[name], path, change), reason)


def test_a_cycle_run_twice_is_not_primitive(archives):
    archive = changed(archives["plane"], (*PIECE, "phases"), lambda phases: phases * 2)
    for index in range(len(get(archive, (*PIECE, "cells")))):
        archive = changed(archive, (*PIECE, "cells", index, "norms", "rates"), lambda rates: rates * 2)
    refuse(archive, "2r₀ <")
    flip = archives["flip"]
    met = put(flip, ("claim", "phases", 1, "center"), with_term(1, 1)(get(flip, (*PHASE, "center"))))
    refuse(met, "2r₀ <")


def test_both_ends_on_one_side_are_no_flip(archives):
    archive = archives["flip"]
    for t, model in enumerate(archive.claim.phases):
        probe = model.probe
        curves = (
            Array.of(x.integers()[::2].sum(0, keepdims=True) - x.integers()[1::2].sum(0), x.exponent)
            for x in (probe.direction, probe.image)
        )
        archive = put(archive, ("claim", "phases", t, "probe"), Probe(*curves, probe.error))
    refuse(changed(archive, ("claim", "ends"), lambda ends: (ends[0], ends[0])), "does not cross")


def test_the_bound_of_a_window_agrees_with_floats(archives):
    archive, products = archives["plane"], []
    (piece,) = archive.claim.pieces
    phases = [(m.left.floats(), m.core.floats(), m.right.floats()) for m in piece.phases]
    for start, cell in zip([-1, *(float(cell.end) for cell in piece.cells)], piece.cells, strict=False):
        end, share, rates = float(cell.end), float(cell.share), list(map(float, cell.norms.rates))
        g, kappas = float(cell.norms.ceiling) ** 2 * np.eye(phases[0][0].shape[1]), {}
        for t in [1, 0] * cell.norms.sweeps:
            u, core, v = phases[t]
            k, flat = phases[1 - t][2].T @ u, core.reshape(len(core), -1)
            cut = chebinterpolate(
                lambda s, a, b, c: chebval(a + (b - a) * (s + 1) / 2, c).T, len(core), (start, end, flat)
            )
            weights = [1 - share, *(share / 2**j for j in range(1, len(cut)))]
            terms = zip(cut.reshape(-1, *core.shape[1:]), weights, strict=True)
            g = sum(c.T @ (u.T @ u + k.T @ g @ k) @ c / (w * rates[t] ** 2) for c, w in terms)
            kappas[t] = math.sqrt(1 + (1 + norm(v.T @ v - np.eye(len(g)))) * norm(g))
        deltas = [float(m.jacobian_error) + float(m.growth) * float(piece.size) for m in piece.phases]
        products.append(
            (math.prod(math.hypot(rates[t], kappas[1 - t] * deltas[t]) for t in (0, 1)), max(kappas.values()))
        )
    bound, kappa = map(max, zip(*products, strict=True))
    for path, limit, side in (
        (("claim", "multiplier_bound"), bound, 1),
        ((*PIECE, "radius"), float(piece.size) / kappa, -1),
    ):
        assert passes(put(archive, path, Dyadic.of(limit * (1 + side * 1e-6))))
        assert not passes(put(archive, path, Dyadic.of(limit * (1 - side * 1e-6))))


def test_large_curves_are_refused_before_they_are_unpacked(archives):
    size, archive = 64, archives["plane"]
    zeros = {
        name: Array(shape, 0, 1, bytes(math.prod(shape)))
        for name, shape in {
            "center": (161, size),
            "left": (size, size),
            "right": (size, size),
            "core": (161, size, size),
        }.items()
    }
    archive = changed(archive, (*PIECE, "phases"), lambda phases: [replace(phases[0], **zeros)] * 8)
    with pytest.raises(Rejected, match="the check may need"):
        derive(archive, 2**28)


def test_local_models_are_not_allowed(archives, henon_archives):
    refuse(replace(archives["window"], models=henon_archives["attracting"].models), "is not used")
