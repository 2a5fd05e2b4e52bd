"""The second level: forgeries that agree with themselves fail against the checkpoint."""

import os
import shutil
from concurrent.futures import Executor, Future, ThreadPoolExecutor

import numpy as np
import pytest
from msgspec.structs import replace
from safetensors.numpy import load_file, save_file

import audits
from audits.planning import memory, points
from audits.planning.memory import local_executor
from audits.second_level.points import models
from audits.second_level.workers import Workers
from prover import Problem, Prompt, certify_orbit
from tests import tiny
from tests.audits.mutants import get, mutations, put, rewritten, scaled
from witnesses.archive import read, write
from witnesses.numbers import Array, Dyadic
from witnesses.records.claims import Token
from witnesses.records.subjects import Custom


@pytest.fixture
def verdicts(folder):
    """Both levels' results on an archive that lies beside the tiny models."""

    def run(archive):
        write(archive, folder / "mutant.zip")
        return (audits.audit(folder / "mutant.zip", witnesses_only=only) for only in (True, False))

    return run


@pytest.mark.parametrize("name", ["plain", "varied", "fate"])
def test_honest_archives_are_verified(folder, name):
    result = audits.audit(folder / f"{name}.zip")
    assert (result.verdict, result.reason) == ("verified", None)
    assert audits.audit(folder / f"{name}.zip", witnesses_only=True).verdict == "consistent"


def is_weaker(path, old, new):
    if path[-1] in ("value_error", "jacobian_error", "growth"):
        return new.fraction > old.fraction
    return path[-1] in ("radius", "margin") and 0 < new.fraction < old.fraction


@pytest.mark.parametrize("part", ["subject", "models"])
def test_every_field_and_array(folder, part):
    archive, count = read(folder / "varied.zip"), 0
    for path, value in mutations(getattr(archive, part), (-200, 200) if part == "models" else (-1,), (part,)):
        mutant = rewritten(put(archive, path, value))
        if mutant is None:
            continue
        write(mutant, folder / "mutant.zip")
        count += 1
        try:
            verdict = audits.audit(folder / "mutant.zip").verdict
        except audits.Unavailable:
            assert path[-1] == "name"
            continue
        if verdict != "rejected":
            says_less = path == ("subject", "prompt") and value is None
            assert says_less or is_weaker(path, get(archive, path), value), (path, value)
    assert count > 40


def test_an_invented_jacobian(plain, verdicts):
    left = plain.models[0].left
    first, second = verdicts(
        put(plain, ("models", 0, "left"), Array.of(left.integers() * 4095, left.exponent - 12))
    )
    assert first.verdict == "consistent" and "local model 0: ‖A − A′‖ + ρ′ ≤ ρ fails" in second.reason


@pytest.mark.parametrize(
    ("field", "bits", "reason"),
    [
        ("value_error", -100, "‖y − F(c)‖"),
        ("jacobian_error", -40, "‖A − A′‖"),
        ("growth", -8, "L′ ≤ L"),
        ("radius", 30, "Lemma"),
    ],
)
def test_a_bound_made_better_than_it_is(plain, verdicts, field, bits, reason):
    path = "models", 1, field
    first, second = verdicts(put(plain, path, scaled(get(plain, path), bits)))
    assert first.verdict == "consistent" and "local model 1" in second.reason and reason in second.reason


def test_a_margin_raised_by_a_little(plain, verdicts):
    path = "models", 0, "token", "margin"
    first, second = verdicts(put(plain, path, Dyadic.of(float(get(plain, path)) + 1e-4)))
    assert first.verdict == "consistent" and "margin" in second.reason


def test_an_orbit_moved_by_a_little(plain, verdicts):
    def moved(array):
        return Array.of((array.integers().astype(object) << 70) + (1 << -array.exponent), array.exponent - 70)

    others = [replace(model, center=moved(model.center), value=moved(model.value)) for model in plain.models]
    first, second = verdicts(replace(plain, models=others))
    assert first.verdict == "consistent" and "‖y − F(c)‖" in second.reason


def test_the_next_temperature(plain, verdicts):
    first, second = verdicts(put(plain, ("subject", "temperature"), Dyadic.of(np.nextafter(0.5, 1))))
    assert first.verdict == "consistent" and "‖y − F(c)‖" in second.reason


def test_another_prompt(plain, verdicts):
    worded = put(plain, ("subject", "prompt", "user"), "ha")
    first, second = verdicts(worded)
    assert first.verdict == "consistent" and "not those of the prompt" in second.reason
    ids = [
        tiny.TOKENS.index("a") if token == tiny.TOKENS.index("i") else token
        for token in plain.subject.token_ids
    ]
    first, second = verdicts(put(worded, ("subject", "token_ids"), ids))
    assert first.verdict == "consistent" and "‖y − F(c)‖" in second.reason


def test_another_token(plain, verdicts):
    orbit = plain.claim.orbits[0]
    worded = put(plain, ("claim", "orbits", 0, "text"), "a" + orbit.text[1:])
    first, second = verdicts(worded)
    assert first.verdict == "consistent" and "read" in second.reason
    first, second = verdicts(
        put(worded, ("models", orbit.models[0], "token"), Token(tiny.TOKENS.index("a"), Dyadic(1, -90)))
    )
    assert first.verdict == "consistent" and "lead of token" in second.reason
    first, _ = verdicts(put(plain, ("claim", "orbits", 0, "text"), None))
    assert "a text is missing" in first.reason


def test_the_start_and_the_texts_of_a_fate(folder, verdicts):
    archive = read(folder / "fate.zip")
    claim = archive.claim
    for field in "text", "cycle_text":
        first, second = verdicts(put(archive, ("claim", field), getattr(claim, field) + "a"))
        assert first.verdict == "consistent" and "read" in second.reason
    gone = claim.models[0]
    later = replace(
        claim,
        models=[index - (index > gone) for index in claim.models[1:]],
        orbit=replace(claim.orbit, models=[index - (index > gone) for index in claim.orbit.models]),
        rates=claim.rates[1:],
        text=claim.text[1:],
        tube=None,
    )
    archive = replace(archive, models=archive.models[:gone] + archive.models[gone + 1 :], claim=later)
    first, second = verdicts(archive)
    assert first.verdict == "consistent" and "not the fixed start" in second.reason
    assert list(verdicts(put(archive, ("claim", "fixed_start"), False)))[1].verdict == "verified"


def test_the_files_must_be_exactly_those_listed(folder, tmp_path):
    copy = shutil.copytree(folder / "model", tmp_path / "copy")
    assert audits.audit(folder / "plain.zip", model=copy).verdict == "verified"
    (copy / "chat_template.jinja").write_text("")
    assert "chat_template.jinja" in audits.audit(folder / "plain.zip", model=copy).reason
    (copy / "chat_template.jinja").unlink()
    weights = bytearray((copy / "model.safetensors").read_bytes())
    weights[-2] ^= 1
    (copy / "model.safetensors").write_bytes(weights)
    assert "SHA-256 of model.safetensors" in audits.audit(folder / "plain.zip", model=copy).reason


def test_a_hub_source_is_taken_from_the_cache(folder, plain, tmp_path, monkeypatch):
    from huggingface_hub import constants

    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    source = replace(plain.subject.checkpoint, place="hub", name="some/model", revision="a" * 40)
    write(put(plain, ("subject", "checkpoint"), source), tmp_path / "hub.zip")
    with pytest.raises(audits.Unavailable, match="some/model"):
        audits.audit(tmp_path / "hub.zip")
    shutil.copytree(folder / "model", tmp_path / "models--some--model" / "snapshots" / source.revision)
    assert audits.audit(tmp_path / "hub.zip").verdict == "verified"


def test_a_custom_map_is_never_verified(henon_archives, verdicts):
    first, second = verdicts(replace(henon_archives["attracting"], subject=Custom("Hénon")))
    assert first.verdict == "consistent" and second.verdict == "rejected" and "custom map" in second.reason


def test_too_few_bits_are_followed_by_more(folder, monkeypatch):
    monkeypatch.setattr(points, "MATRIX_BITS", (8, points.FINE))
    assert audits.audit(folder / "plain.zip").verdict == "verified"


def test_worker_processes_verify_and_reject(folder, plain, verdicts, monkeypatch):
    monkeypatch.setattr(memory, "SMALL_STATE", 0)
    seen = []
    assert (
        audits.audit(folder / "varied.zip", progress=lambda *event: seen.append(event)).verdict == "verified"
    )
    assert seen[-1][0] == "local models" and seen[-1][1] == seen[-1][2] > 0
    _, second = verdicts(put(plain, ("models", 1, "growth"), Dyadic(0, 0)))
    assert "local model 1: L′ ≤ L" in second.reason
    with pytest.raises(audits.Unavailable, match="did not finish"):
        Workers(local_executor(1)).run(os._exit, [(1,)])


@pytest.mark.parametrize("together", [False, True])
def test_every_ball_and_section_is_confirmed(folder, plain, together, monkeypatch):
    seen = []
    monkeypatch.setattr(points, "one_set", lambda *_: together)
    monkeypatch.setattr(models, "_holds", lambda *x: seen.append((x[3].saved.center, "ball")))
    monkeypatch.setattr(models, "_passes", lambda *x: seen.append((x[3].saved.center, "section")))
    with ThreadPoolExecutor(1) as executor:
        audits.audit(folder / "plain.zip", executor=executor)
    assert seen == [(model.center, claim) for model in plain.models for claim in ("section", "ball")]


def test_a_value_that_is_too_coarse_is_computed_again(folder, monkeypatch):
    monkeypatch.setattr(points, "ACCURACIES", (10, 10))
    assert audits.audit(folder / "plain.zip").verdict == "verified"


class Losing(Executor):
    """Runs every task but the local models, whose futures meet the given end."""

    def __init__(self, end):
        self.end = end

    def submit(self, function, *arguments):
        future = Future()
        if function.args[0] is models.confirm_model:
            self.end(future)
        else:
            future.set_result(function(*arguments))
        return future


@pytest.mark.parametrize(
    "end", [Future.cancel, lambda f: f.set_result(None), lambda f: f.set_result((0, None, b""))]
)
def test_a_lost_task_is_no_pass(folder, end):
    with pytest.raises(audits.Unavailable):
        audits.audit(folder / "plain.zip", executor=Losing(end))


def test_any_executor_serves(folder):
    with ThreadPoolExecutor(2) as executor:
        assert audits.audit(folder / "plain.zip", executor=executor).verdict == "verified"


def test_a_saturated_softmax_is_verified(tmp_path):
    """Without blocks and at a low temperature, the growth is tiny and any needless unit would exceed it."""
    weights = tiny.checkpoint(tmp_path, "llama", 1, width=64, layers=1, dtype="f32") / "model.safetensors"
    save_file({k: v * ("_proj" not in k) for k, v in load_file(weights).items()}, weights)
    problem = Problem(model=str(tmp_path), temperature=0.02, prompt=Prompt(token_ids=[1, 5]))
    certify_orbit(problem).save(tmp_path / "cold.zip")
    assert audits.audit(tmp_path / "cold.zip").verdict == "verified"
