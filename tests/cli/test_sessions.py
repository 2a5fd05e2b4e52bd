"""What a user meets in a Python session or a notebook."""

import html
import json
from pathlib import Path

import pytest
from msgspec.structs import replace
from tokenizers import Tokenizer

import audits
import prover
from prover import FormulaMap, Problem, Result, certify_orbit, certify_reach, sample_steered, show
from prover.search.rotation import first_phase
from tests import tiny
from tests.commands import run
from tests.maps import henon
from witnesses.numbers import Dyadic

FIXTURES = Path(__file__).parents[1] / "fixtures/version1"


def test_the_interface_is_listed():
    assert {"Problem", "certify_orbit", "show", "steer"} <= set(dir(prover)) and "audit" in dir(audits)


def test_a_result_shows_its_theorem_as_text():
    name = "<script>$x$\x1b"
    result = certify_orbit(FormulaMap(lambda x: [x / 2], [1.0], name))
    assert repr(result) == "<Result proved: an attracting orbit of period 1>"
    for shown in result, audits.audit(result, witnesses_only=True):
        page = shown._repr_html_()
        assert "<script>" not in page and "\x1b" not in page and len(repr(shown)) < 100
        assert all(
            line in html.unescape(page) for line in f"{result.words()}\n{result.hypotheses()}".split("\n")
        )
    assert repr(Result(None, "why\n")) == r"<Result not proved: why\n>"
    assert repr(show(FIXTURES / "tipping.zip")).startswith("<Claimed claimed: the tipping forecast")


def test_a_result_is_audited_without_a_file(folder):
    result = certify_orbit(Problem.load("p.toml"), tolerance=False)
    assert audits.audit(result).verdict == "verified"
    assert audits.basin(result, result.centers()[0]).verdict == "inside"
    assert audits.audit(show(FIXTURES / "orbit-llama.zip")).verdict == "verified"
    archive = certify_orbit(henon(1.0)).archive
    false = replace(archive.claim.orbits[0], multiplier_bound=Dyadic.of(0.01))
    for orbits in [false], []:
        forged = Result(replace(archive, claim=replace(archive.claim, orbits=orbits)))
        assert audits.audit(forged, witnesses_only=True).verdict == "rejected"
    for given, words in (Result(None, "why"), "holds no theorem: why"), (3, "not a int"):
        with pytest.raises(audits.Unavailable, match=words):
            audits.audit(given)


def test_a_plain_text_on_the_command_line(folder):
    assert run("certify", "decode", "p.toml", "--text", "a b", "--steps", 2, "-o", "a.zip").exit_code == 0
    assert show("a.zip").subject()["prompt"] == {"kind": "text", "text": "a b"}
    assert run("loops", "p.toml", "--text", "a", "--user", "b").exit_code == 2


@pytest.mark.parametrize(
    ("prompt", "tokens", "best"),
    [
        ("What is the capital of France?", " the| capital| of| France| is", " is the capital of France"),
        ("The capital of France is", " capital| of| the", " the capital of"),
        ("Hello!", "!|Hello", "Hello!"),
        ("Hello!", " is| a|.| This", " This is a."),
        ("Hello!", "\n|\n|I| do|.", "I do.\n\n"),
        ("Hello!", " it| is", " it is"),
    ],
)
def test_a_loop_reads_from_its_natural_phase(prompt, tokens, best):
    tokens = tokens.split("|")
    texts = ["".join(tokens[phase:] + tokens[:phase]) for phase in range(len(tokens))]
    assert texts[first_phase(prompt, texts)] == best


def test_a_sample_joins_a_character_that_is_split_between_tokens(tmp_path, caplog):
    model = tiny.cycling(tmp_path / "model", 6)
    table = json.loads((model / "tokenizer.json").read_text())
    vocabulary = {piece: token for piece, token in table["model"]["vocab"].items() if token not in (4, 5)}
    table["model"]["vocab"] = vocabulary | {"Ã": 4, "©": 5}  # the two bytes of é
    Tokenizer.from_str(json.dumps(table)).save(str(model / "tokenizer.json"))
    result = certify_reach(Problem(model=model, temperature=0.3, prompt={"token_ids": [3]}), [5], 2)
    result.save(tmp_path / "a.zip")
    assert run("sample", tmp_path / "a.zip", "--count", 1, "--seed", 0).stdout == '"é" [4, 5]\n'
    (model / "tokenizer.json").write_text(json.dumps(table | {"truncation": None, "padding": None}))
    (drawn,) = sample_steered(result, seed=0)
    assert (drawn.token_ids, drawn.text) == ([4, 5], None) and "is not the file" in caplog.text
