"""From a Python function to the program in an archive, and from that to a statement."""

import json
import pickle
import re
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import audits
from prover import BadInput, FormulaFamily, FormulaMap, certify_orbit, certify_window, publish_archive, show
from tests.cli.test_latex import compiled, needs_tex
from tests.formulas.test_verified import family, proof
from tests.maps import henon
from witnesses.archive import MANIFEST, ArchiveError, decode, encode
from witnesses.records.subjects import MAX_OPERATIONS, MAX_POWER
from witnesses.statements.formulas import formula_lines


def lines(formula, size=1):
    return formula_lines(FormulaMap(formula, [1.0] * size, "").formula.subject(""))


def test_a_formula_is_read_once():
    rates = [0.5]
    map_ = FormulaMap(lambda x: [rates[0] * x + 1], [0.0], "late")
    rates[0] = 0.75
    result = certify_orbit(pickle.loads(pickle.dumps(map_)))
    assert result.centers()[0][0, 0] == 2 and "F(x) = 0.5 · x + 1" in result.hypotheses()


def test_a_formula_that_lies_about_floats_changes_nothing():
    two_faced = FormulaMap(lambda x: [x / 2 + (1 if isinstance(x, float) else 2)], [0.0], "two-faced")
    result = certify_orbit(two_faced)
    assert result.centers()[0][0, 0] == 4 and audits.audit(result).verdict == "verified"


def test_a_fixed_parameter_is_not_rounded():
    squared = FormulaFamily(lambda a, b, x: [a * a + b * x], [0.0], "line", {"a": 0.1, "b": 0.5})
    result = certify_window(squared, "b", low=0.25, high=0.5)
    assert "F(x) = 0.1 · 0.1 + λ · x" in result.hypotheses() and audits.audit(result).verdict == "verified"


def test_constants_are_stated_exactly():
    for constant, noted in (0.3, True), (1e-9, True), (0.375, False), (Fraction(3, 10), False):
        result = certify_orbit(FormulaMap(lambda x, constant=constant: [-constant * x], [0.0], ""))
        assert ("nearest binary64" in result.hypotheses()) == noted
    assert lines(lambda x: [x * Fraction(3, 10) - 0.3 / x + 2**70 * x**-2]) == [
        "F(x) = x · (3 / 10) − 0.3 / x + 1180591620717411303424 · x^-2"
    ]
    assert lines(lambda x, y: [-(s := x + y) * s, -1e-9], 2) == [
        "F(x, y) = ((−u₁) · u₁, −1e-09)",
        "u₁ = x + y",
    ]


@pytest.mark.parametrize("constant", [np.inf, np.nan, 10**400, 1j])
def test_a_constant_must_be_a_real_number(constant):
    with pytest.raises(BadInput):
        FormulaMap(lambda x: [constant], [0.0], "")


def _grown(parts):
    binary = st.tuples(parts, st.sampled_from("+-*/"), parts).map(lambda x: "({} {} {})".format(*x))
    return binary | st.tuples(st.sampled_from(["(-{})", "({}**2)", "({}**-1)", "sin({})"]), parts).map(
        lambda x: x[0].format(x[1])
    )


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    st.recursive(st.sampled_from(["x", "y", "(x + y * Fraction(2, 3))", "(y - -0.7)"]), _grown, max_leaves=14)
)
def test_the_statement_reads_as_the_function_computes(source):
    names = {"sin": np.sin, "Fraction": Fraction, "x": np.float64(0.83), "y": np.float64(1.9)}
    head, *named = lines(eval(f"lambda x, y: [{source}, y]", names), 2)
    python = str.maketrans(
        {"·": "*", "−": "-", "^": "**"} | dict(zip("₀₁₂₃₄₅₆₇₈₉", "0123456789", strict=True))
    )
    with np.errstate(all="ignore"):
        exec("\n".join([*named, head.replace("F(x, y)", "image")]).translate(python), names)
        np.testing.assert_allclose(names["image"][0], eval(source, names), 1e-9, 1e-12)


def test_the_statement_grows_like_the_program():
    def doubling(x):
        for _ in range(500):
            x = np.sin(x * x) + 1
        return [x]

    assert sum(map(len, lines(doubling))) < 15_000


@pytest.mark.parametrize(
    "formula", [lambda x: [x ** (MAX_POWER + 1)], lambda x: [x / Fraction(3**900 + 1, 3**899)]]
)
def test_a_formula_past_the_limits_is_proved_as_a_custom_map(formula):
    result = certify_orbit(FormulaMap(formula, [0.5], "long"))
    assert result.subject()["kind"] == "custom" and "any map that satisfies" in result.hypotheses()
    assert audits.audit(result, witnesses_only=True).verdict == "consistent"


@pytest.mark.parametrize(
    "change",
    [
        *({"steps": ["1"] * 7 + [text]} for text in ("0.5", "1/0", "1/-2", "1e9", "9" * 401, " 1", "１", "")),
        *(
            {"steps": ["1"] * 7 + [step]}
            for step in (["add", 9, 0], ["add", 0, 9], ["add", 0, -1], ["tan", 0, None])
        ),
        *(
            {"steps": ["1"] * 7 + [step]}
            for step in (["add", 0, None], ["exp", 0, 0], ["power", 0, MAX_POWER + 1])
        ),
        {"steps": ["1"] * (MAX_OPERATIONS + 1)},
        {"outputs": [0, 10]},
        {"outputs": []},
        {"parameters": 3},
    ],
    ids=lambda change: str(change)[-28:],
)
def test_a_malformed_formula_is_no_archive(change):
    def read(fields):
        members = encode(proof("orbit"))
        manifest = json.loads(members[MANIFEST])
        manifest["subject"] |= {"steps": ["1"] * 8, "outputs": [0, 9]} | fields
        return decode(members | {MANIFEST: json.dumps(manifest).encode()})

    assert read({}).subject.outputs == [0, 9]
    with pytest.raises(ArchiveError):
        read(change)


def test_a_referee_gets_the_formula_and_the_full_audit(tmp_path):
    publish_archive(certify_orbit(henon(1)), tmp_path / "folder")
    formula = "F(x, y) = (1 − 1 · x^2 + y, 0.3 · x)"
    assert formula in (tmp_path / "folder/statement.txt").read_text("utf-8")
    assert formula in show(tmp_path / "folder/proof.zip").hypotheses()
    assert re.search(r"audit proof.zip$", (tmp_path / "folder/README.md").read_text("utf-8"), re.MULTILINE)
    assert audits.audit(tmp_path / "folder/proof.zip").verdict == "verified"


@needs_tex
def test_a_formula_is_typeset(tmp_path):
    source = certify_window(family(0.8), low=0.79, high=0.8).latex()
    assert r"\lambda \cdot \cos(x)" in source and "codepoint" not in source
    compiled(tmp_path, source)
