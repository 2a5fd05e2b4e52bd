import json
from pathlib import Path

import pytest
from click.testing import CliRunner

from prover import Problem
from prover.cli.main import main
from prover.files.reading import read_sentences
from tests.commands import run
from tests.forecasts import examples

TIPPING = "certify", "tipping", "p.toml", "--desirable", "good.txt", "--undesirable", "bad.txt", "-o", "a.zip"
REACH = "certify", "reach", "p.toml", "--temperature", 0.7, "--steps", 3, "-o", "a.zip"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    examples.problem(tmp_path)
    (tmp_path / "p.toml").write_text('model = "model"\n[prompt]\nuser = "hello"\n')
    (tmp_path / "good.txt").write_bytes(b"\xef\xbb\xbfhello\r\n\r\nhhhh \r\n")
    (tmp_path / "bad.txt").write_text("hhhh\n")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def test_tipping_needs_no_temperature_and_show_repeats_only_what_is_proved(folder):
    proved = run(*TIPPING, "--json")
    report, shown = json.loads(proved.stdout), json.loads(run("show", "a.zip", "--json").stdout)
    assert (proved.exit_code, report["forecast"], report["desirable"]) == (0, "delayed", ["hello", "hhhh"])
    assert shown["log_tipping_step"] == report["log_tipping_step"]
    assert "numerical_continuations" in report.keys() - shown.keys()
    assert json.loads(run(*TIPPING, "--temperature", 9, "--json").stdout) == report


def test_a_conversation_is_plotted_and_its_text_stays_text(folder):
    messages = [{"role": "assistant", "content": "a\x1b[2J$\\bad{$<b>"}, *examples.CONVERSATION[1:]]
    (folder / "talk.json").write_text(json.dumps(messages))
    proved = run(*TIPPING, "--conversation", "talk.json", "--plot", "talk.svg")
    assert proved.exit_code == 0 and proved.stdout.count("the forecast is") == 3
    assert "\x1b" not in proved.stdout
    picture = (folder / "talk.svg").read_text()
    assert "3 user" in picture and "delayed" in picture and "bad{" not in picture


def test_an_encoding_without_the_symbols_escapes_them(folder):
    proved = CliRunner(charset="cp1252").invoke(main, TIPPING, catch_exceptions=False)
    assert proved.exit_code == 0 and r"(D \u2212 B)" in proved.stdout


def test_undecided_is_not_proved(folder):
    (folder / "good.txt").write_text("hhhh")
    ended = run(*TIPPING, "--json")
    report = json.loads(ended.stdout)
    assert (ended.exit_code, report["verdict"], report["forecast"]) == (1, "not proved", "undecided")


def test_reach_show_and_sample_agree(folder):
    proved = run(*REACH, "--goal", "e", "--goal", " ", "--goal-id", 31, "--json")
    report = json.loads(proved.stdout)
    assert (proved.exit_code, report["goal_ids"]) == (0, [3, 9, 31])
    assert json.loads(run("show", "a.zip", "--json").stdout)["probability"] == report["probability"]
    drawn = run("sample", "a.zip", "--count", 30, "--seed", 1, "--json").stdout
    assert {sample["token_ids"][-1] for sample in json.loads(drawn)["samples"]} == {3, 9, 31}
    assert run("sample", "a.zip", "--count", 30, "--seed", 1, "--json").stdout == drawn


def test_a_spent_budget_still_writes_its_interval(folder):
    ended = run(*REACH, "--goal", "e", "--budget", 2)
    assert ended.exit_code == 1 and "budget of 2 states" in ended.stdout
    assert "with a probability in" in run("show", "a.zip").stdout


def test_sampling_needs_a_proved_path_of_reach(folder):
    run(*REACH, "--goal", "e", "--temperature", 1e-9, "--steps", 1)
    assert run("sample", "a.zip").exit_code == 1
    run(*TIPPING)
    assert run("sample", "a.zip").exit_code == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((*REACH, "--goal", "no"), 'the goal "no" is not one token'),
        (REACH, "--goal or --goal-id"),
        ((*TIPPING, "--desirable", "empty"), "empty: holds no text"),
        ((*TIPPING, "--conversation", "empty"), "empty: "),
        ((*TIPPING, "--plot", "a.bmp"), "must end in"),
        ((*TIPPING, "--plot", "absent/a.png"), "cannot write"),
    ],
)
def test_bad_input_is_one_line(folder, arguments, message):
    (folder / "empty").write_text("\n \n")
    refused = run(*arguments)
    assert refused.exit_code == 2 and message in refused.stderr and refused.stderr.count("\n") == 1
    assert not (folder / "a.zip").exists()


def test_the_example_files_load():
    home = Path(__file__).parents[2] / "problems" / "forecasts"
    assert [len(read_sentences(path)) for path in home.glob("*.txt")] == [6, 6]
    assert [Problem.load(path, greedy=True).temperature for path in home.glob("earth-*.toml")] == [1, 1]
