import json
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from prover.cli.edits import steer as command
from prover.files.reading import read_sentences
from prover.steer import steer
from tests import tiny
from tests.model.helpers import editing_tensors, refused

ROOT = Path(__file__).parents[2]


@pytest.fixture
def model(tmp_path):
    return tiny.checkpoint(tmp_path / "model", tokenizer=True, dtype="f32")


def test_the_recipe_where_the_residuals_are_the_embeddings(model):
    with editing_tensors(model / "model.safetensors") as tensors:
        for name in "self_attn.o_proj", "mlp.down_proj":
            tensors[f"model.layers.0.{name}.weight"][:] = 0
        start, a, b, c = tensors["model.embed_tokens.weight"][[0, 5, 6, 7]].astype(float)
    result = steer(model, ["a", "cb"], ["c"], layer=0)
    difference = (a + b) / 2 - c
    scale = np.mean([np.linalg.norm(rows, axis=1).mean() for rows in ([start, a], [start, c, b], [start, c])])
    assert (result.raw_length, result.scale) == pytest.approx((np.linalg.norm(difference), scale))
    assert result.vector == pytest.approx(difference * scale / np.linalg.norm(difference))
    assert steer(model, ["a", "cb"], ["c"], layer=1).scale != pytest.approx(scale)


@pytest.mark.parametrize(
    ("positive", "layer", "words"),
    [
        (["a"], 2, "the layer must be from 0 to 1"),
        ([], 0, "at least one sentence"),
        ("one string", 0, "a list"),
        (["b"], 0, "no direction"),
        (["a", "a" * 300], 0, "positive sentence 2 needs 301 positions"),
    ],
)
def test_bad_input(model, positive, layer, words):
    with refused(words):
        steer(model, positive, ["b"], layer)


def test_the_command(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("p.txt").write_text("a cat\nthe dog\n")
    Path("n.txt").write_text("nine\n")
    arguments = ["--model", str(model), "--positive", "p.txt", "--negative", "n.txt", "--layer", "1", "-o"]
    expected = steer(model, ["a cat", "the dog"], ["nine"], 1)
    report = json.loads(CliRunner().invoke(command, [*arguments, "v.npy", "--json"]).stdout)
    assert (report["raw_length"], report["scale"]) == (expected.raw_length, expected.scale)
    assert np.load("v.npy").tolist() == expected.vector.tolist()
    assert (
        f"Raw length {expected.raw_length:.6g}" in CliRunner().invoke(command, [*arguments, "v.npy"]).stdout
    )
    for output, words in ("p.txt", "must end in .npy"), ("absent/v.npy", "not a folder"):
        with refused(words):
            CliRunner().invoke(command, [*arguments, output], catch_exceptions=False)


@pytest.mark.parametrize("text", ["a é\nb", "\ufeffa é\r\nb\r\n", "\n a é \n \t\n\nb\n\n", "a é\rb\r"])
def test_line_ends_a_byte_order_mark_and_blank_lines_change_nothing(text, tmp_path):
    (tmp_path / "s.txt").write_bytes(text.encode())
    assert read_sentences(tmp_path / "s.txt") == ["a é", "b"]


@pytest.mark.parametrize(
    ("data", "words"),
    [(b"\n \n", "no text"), (b"caf\xe9\n", "utf-8"), (b"a\0b\0", "UTF-8"), (b"a\n" * 10_001, "the limit")],
    ids=["blank", "latin-1", "utf-16", "long"],
)
def test_a_bad_file_of_sentences(data, words, tmp_path):
    (tmp_path / "s.txt").write_bytes(data)
    with refused(f"s.txt: .*{words}"):
        read_sentences(tmp_path / "s.txt")


@pytest.mark.real
def test_the_sentences_of_the_paper_on_smollm2():
    sides = [read_sentences(ROOT / f"problems/paper/{side}.txt") for side in ("positive", "negative")]
    vector = steer("HuggingFaceTB/SmolLM2-135M-Instruct", *sides, layer=15).vector
    expected = np.load(ROOT / "tests/fixtures/philosophy.npy")
    assert np.linalg.norm(vector - expected) < 1e-9 * np.linalg.norm(expected)
