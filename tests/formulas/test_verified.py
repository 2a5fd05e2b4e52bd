"""Every kind of theorem about a formula is verified, and not for another formula or a false premise."""

from fractions import Fraction
from functools import cache, partial

import numpy as np
import pytest
from msgspec.structs import replace

import audits
import prover
from prover import FormulaFamily, FormulaMap
from prover.statements.result import Result
from tests.audits.mutants import get, put, scaled
from tests.intervals import cases
from tests.maps import henon, logistic
from witnesses.numbers import Array, Dyadic
from witnesses.records.claims import Token
from witnesses.records.subjects import Custom


def everything(r, x, y):
    """Each operation occurs."""
    first = r * np.cos(x) + np.sin(y) / 8 + np.tanh(x * y) / 10
    return [first, np.sqrt(2 + x) * np.exp(-y * y) / 4 + np.log(3 + y) / (5 + x) ** 2 + (2 + x) ** -1.5 / 9]


def family(value):
    return FormulaFamily(everything, [0.3, 0.1], "everything", value)


def gallas():
    return FormulaFamily(lambda a, b, x: [(a - x * x) ** 2 - b], [-0.4], "Gallas", {"a": 0.7, "b": 0.72})


PROOFS = {
    "orbit": lambda: prover.certify_orbit(henon(1)),
    "fate": lambda: prover.certify_fate(FormulaMap(partial(everything, 0.8), [0.3, 0.1], "everything")),
    "legs": lambda: prover.certify_fate(logistic(3.835), start=[0.1]),
    "shadow": lambda: prover.certify_shadow(henon(1.4), 40),
    "graph": lambda: prover.certify_chaos(henon(1.4), budget=20),
    "window": lambda: prover.certify_window(family(0.8), low=0.79, high=0.81),
    "region": lambda: prover.certify_region(cases.henon(0.15, 0.3), [("b", 0.25, 0.35), ("a", 0.1, 0.2)]),
    "flip": lambda: cases.flip(family(1.2)),
    "fold": lambda: cases.fold(cases.logistic(3.835), period=3),
    "generic flip": lambda: prover.certify_flip(family(1.2)),
    "generic fold": lambda: prover.certify_fold(cases.logistic(3.835), period=3),
    "cusp": lambda: prover.certify_cusp(gallas()),
}


@cache
def proof(kind):
    return PROOFS[kind]().archive


def refusal(archive):
    """Why the second level rejects an archive that passes the first."""
    first, second = (audits.audit(Result(archive), witnesses_only=only) for only in (True, False))
    assert (first.verdict, second.verdict) == ("consistent", "rejected"), first.reason
    return second.reason


@pytest.mark.parametrize("kind", PROOFS)
def test_a_theorem_is_verified_and_states_its_formula(kind):
    report = audits.audit(Result(proof(kind)))
    assert report.verdict == "verified", report.reason
    (head, *_), subject = report.json()["subject"]["formula"], report.json()["subject"]
    assert subject["kind"] == "formula" and head.startswith("F(x") and head in str(report)


def nudged(archive, amount):
    """With a constant added to the formula's last coordinate."""
    formula = archive.subject
    count = formula.inputs + len(formula.steps)
    steps = [*formula.steps, str(amount), ("add", formula.outputs[-1], count)]
    return replace(archive, subject=replace(formula, steps=steps, outputs=[*formula.outputs[:-1], count + 1]))


@pytest.mark.parametrize("kind", PROOFS)
def test_another_formula_is_rejected(kind):
    archive = proof(kind)
    assert audits.audit(Result(nudged(archive, 0))).verdict == "verified"
    assert "Lemma P4" in refusal(
        nudged(archive, Fraction(1, 10**4 if kind in ("window", "region") else 10**9))
    )


def moved(array):
    """With 2^-60 added to the last entry."""
    integers = array.integers().astype(object)
    integers.flat[-1] += 1 << -60 - array.exponent
    return Array.of(integers, array.exponent)


def smaller(bits):
    return lambda number: scaled(number, -bits)


def zero(_):
    return Dyadic(0, 0)


def larger(number):
    return scaled(number, 12)


PIECE, CELL = ("claim", "pieces", -1, "phases", 0), ("claim", "cells", -1)
FALSE_PREMISES = [
    ("orbit", ("models", -1, "value_error"), zero, "‖F(c) − y‖ ≤ e"),
    ("orbit", ("models", -1, "jacobian_error"), smaller(30), "‖DF(c) − A‖ ≤ ρ"),
    ("orbit", ("models", -1, "growth"), smaller(1), "‖D²F‖"),
    ("orbit", ("models", -1, "token"), lambda _: Token(0, Dyadic(1, 0)), "no tokens"),
    ("fate", ("models", 0, "radius"), larger, "may be"),
    ("legs", ("claim", "legs", 0, "gain"), smaller(3), "≤ K"),
    ("legs", ("claim", "legs", -1, "defect"), zero, "≤ e"),
    ("legs", ("models", -1, "growth"), smaller(1), "‖D²F‖"),
    ("shadow", ("claim", "distance"), smaller(2), "distance"),
    ("graph", (*CELL, "token"), lambda _: 0, "no tokens"),
    ("graph", (*CELL, "spread", "axes"), lambda x: Array.of(x.integers(), x.exponent - 1), "⊂ its model"),
    ("graph", ("models", -1, "growth"), smaller(1), "‖D²F‖"),
    *(
        (kind, (*place, field), change, reason)
        for kind, place in {"window": PIECE, "region": PIECE, "fold": ("claim", "phases", -1)}.items()
        for field, change, reason in [
            ("gap", zero, "≤ gap"),
            ("jacobian_error", smaller(30), "‖DF(c) − A‖ ≤ ρ"),
            ("growth", smaller(7), "‖D²F‖ ≤ L"),
        ]
    ),
    ("flip", ("claim", "phases", 0, "probe", "error"), zero, "≤ ρ′"),
    ("fold", ("claim", "phases", -1, "probe", "error"), zero, "≤ ρ′"),
    ("generic fold", ("claim", "bounds", 0), lambda _: Dyadic(1, 0), "≤ K_1"),
    ("generic fold", ("claim", "bounds", 1), lambda _: Dyadic(1, 0), "≤ K_2"),
    ("cusp", ("claim", "bounds", 3), lambda _: Dyadic(1, 0), "≤ K_4"),
    ("cusp", ("claim", "reduced"), moved, "≤ ε_3"),
    ("generic flip", ("claim", "reduced"), moved, "≤ ε_3"),
    ("generic flip", ("claim", "models", 0, "jacobian_error"), smaller(30), "‖DF(c) − A‖ ≤ ρ"),
]


@pytest.mark.parametrize(("kind", "path", "change", "reason"), FALSE_PREMISES)
def test_a_false_premise_is_rejected(kind, path, change, reason):
    archive = proof(kind)
    assert reason in refusal(put(archive, path, change(get(archive, path))))


def test_a_formula_must_fit_its_claim():
    window, region, orbit = map(proof, ("window", "region", "orbit"))
    assert "1 parameters" in refusal(replace(window, subject=region.subject))
    assert "0 parameters" in refusal(replace(orbit, subject=window.subject))
    assert "coordinates" in refusal(replace(orbit, subject=logistic(3.2).formula.subject("")))
    assert "custom map" in refusal(replace(orbit, subject=Custom("Hénon")))
    reach = prover.certify_reach(prover.MarkovChain([[0.5, 0.5], [0, 1]]), [1], 2).archive
    assert "this kind of theorem" in refusal(replace(reach, subject=orbit.subject))
    swapped = cases.henon(0.15, 0.3).formula.subject("the parameters in the other order")
    assert "Lemma P4" in refusal(replace(region, subject=swapped))


def test_an_audit_that_may_take_too_long_is_refused():
    archive, formula = proof("graph"), proof("graph").subject
    costly = replace(formula, steps=formula.steps + [("exp", 0, None)] * 10_000)
    assert "--max-hours" in audits.audit(Result(replace(archive, subject=costly)), max_hours=0.1).reason
