"""Nothing outside the hashed bytes, and no overlooked file or option, takes part in a verdict."""

import hashlib
import shutil
from concurrent.futures import Executor, Future
from pathlib import Path

import pytest
from loky import ProcessPoolExecutor
from msgspec.structs import replace

import audits
from audits.second_level import verification
from audits.second_level.points import models
from audits.verdicts import audit as verdicts
from audits.verdicts.kinds import kind_of
from prover import Problem, Prompt, certify_orbit
from prover.enclosure import chain
from prover.maps.language import LanguageMap
from prover.model.setting import resolve
from prover.runtime import cache
from tests import cases, tiny
from tests.model.helpers import editing_json, refused
from witnesses.archive import read, write

WEIGHTS = "model.safetensors"
VERSION_1 = Path(__file__).parents[1] / "fixtures" / "version1"


def repinned(source, folder):
    return replace(
        source,
        files={name: hashlib.sha256((folder / name).read_bytes()).hexdigest() for name in source.files},
    )


def audited(archive, folder, executor=None, **changes):
    write(replace(archive, subject=replace(archive.subject, **changes)), folder / "proof.zip")
    return audits.audit(folder / "proof.zip", executor=executor)


def departures(archive, model):
    """What the second level says beside a pass."""
    return verification.verify(
        verdicts.derive(archive)[1], kind_of(archive).confirmations(archive), model, model
    )


def warm(folder, seed=0, **shape):
    model = tiny.checkpoint(folder, seed=seed, layers=1, width=8, heads=2, **shape)
    return Problem(model=str(model), temperature=20.0, prompt=Prompt(token_ids=[1, 2]))


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("ORBITPROOF_CACHE", str(tmp_path / "cache"))


@pytest.fixture(scope="module")
def process():
    with ProcessPoolExecutor(1) as executor:
        yield executor


def overwrite(path, data):
    """In place, so that a map of the file would see it."""
    with open(path, "r+b") as file:
        file.write(data)


@pytest.mark.parametrize("after", ["pin_checkpoint", "read_network", "compute_prefix"])
@pytest.mark.parametrize("pooled", [False, True])
def test_weights_swapped_after_the_auditor_has_hashed_them(after, pooled, process, tmp_path, monkeypatch):
    """Model B's theorem under model A's hashes."""
    seed = 20 + 2 * len(after) + pooled  # bytes that no process holds yet
    home = models if after == "compute_prefix" else verification
    warm(tmp_path / "a", seed)
    theorem, step = certify_orbit(warm(tmp_path / "b", 1)).archive, getattr(home, after)
    source = repinned(replace(theorem.subject.checkpoint, name="a"), tmp_path / "a")

    def then_swap(*arguments):
        result = step(*arguments)
        overwrite(tmp_path / "a" / WEIGHTS, (tmp_path / "b" / WEIGHTS).read_bytes())
        return result

    monkeypatch.setattr(home, after, then_swap)
    if after == "pin_checkpoint" or (pooled and after == "read_network"):
        with pytest.raises(audits.Unavailable, match="has changed"):
            audited(theorem, tmp_path, process if pooled else None, checkpoint=source)
    else:
        assert (
            "‖y − F(c)‖" in audited(theorem, tmp_path, process if pooled else None, checkpoint=source).reason
        )


def test_weights_overwritten_during_a_proof_do_not_enter_it_or_the_cache(tmp_path, monkeypatch):
    problem, local_model = warm(tmp_path / "a", 2), chain.local_model
    warm(tmp_path / "b", 3), shutil.copytree(tmp_path / "a", tmp_path / "untouched")

    def overwriting(setting, center):
        overwrite(tmp_path / "a" / WEIGHTS, (tmp_path / "b" / WEIGHTS).read_bytes())
        return local_model(setting, center)

    monkeypatch.setattr(chain, "local_model", overwriting)
    assert departures(certify_orbit(problem).archive, tmp_path / "untouched") == []
    monkeypatch.setattr(chain, "local_model", pytest.fail)  # the next proof comes from the cache
    later = certify_orbit(problem.replace(model=str(tmp_path / "untouched")))
    assert audited(later.archive, tmp_path).verdict == "verified"


def test_a_worker_reads_no_file_that_came_after_the_hashes(process, tmp_path):
    problem = warm(tmp_path / "a", 4)

    class Meddling(Executor):
        def submit(self, function, *arguments) -> Future:
            warm(tmp_path / "a", 5, sharded=True)
            return process.submit(function, *arguments)

    archive = certify_orbit(problem, executor=Meddling()).archive
    cache.clear()
    assert set(archive.subject.checkpoint.files) == {"config.json", WEIGHTS}
    assert audited(archive, tmp_path).verdict == "verified"


@pytest.mark.parametrize(
    "file", ["m/config.json", f"m/{WEIGHTS}", "l/adapter_config.json", "l/adapter_model.safetensors"]
)
def test_a_worker_refuses_a_file_that_has_changed(file, process, tmp_path):
    seed = 100 + len(file)  # bytes that the worker does not hold yet
    problem = warm(tmp_path / "m", seed, config={"seed": seed})
    adapter = tiny.adapter(tmp_path / "l", tmp_path / "m", seed, alpha=seed)
    subject = LanguageMap(resolve(problem.replace(adapter=str(adapter))))
    overwrite(tmp_path / file, b" ")
    with refused(f"{file} has changed"):
        process.submit(getattr, subject, "start").result()


def test_weights_that_cannot_fit_are_not_loaded(tmp_path, monkeypatch):
    problem = warm(tmp_path, 8, sharded=True)
    monkeypatch.setattr("witnesses.system.machine.total_memory", lambda: 4000)
    with refused("needs more than half of the memory"):
        resolve(problem)


def test_a_single_file_wins_over_an_index_as_in_transformers(tmp_path):
    sharded = certify_orbit(problem := warm(tmp_path, 6, sharded=True)).archive
    warm(tmp_path, 7)
    single = certify_orbit(problem).archive
    assert set(single.subject.checkpoint.files) == {"config.json", WEIGHTS}
    assert audited(single, tmp_path).verdict == "verified"
    assert "transformers reads model.safetensors" in audited(sharded, tmp_path).reason


def test_an_adapter_in_the_model_s_folder_must_be_named(tmp_path):
    bare = certify_orbit(problem := warm(tmp_path)).archive
    tiny.adapter(tmp_path, tmp_path)
    with refused("holds adapter_config.json"):
        resolve(problem)
    assert "holds adapter_config.json" in audited(bare, tmp_path).reason
    both = certify_orbit(problem.replace(adapter=str(tmp_path))).archive
    assert audited(both, tmp_path).verdict == "verified"


def test_a_tokenizer_beside_an_adapter_must_agree(tmp_path):
    problem = cases.problem(tmp_path, variants=["adapter"])
    for name in "tokenizer.json", "tokenizer_config.json":
        shutil.copy(tmp_path / "model" / name, tmp_path / "adapter")
    (tmp_path / "adapter/chat_template.jinja").write_text(tiny.TEMPLATE)
    ids = resolve(problem).subject.token_ids
    (tmp_path / "adapter/chat_template.jinja").write_text("other {{ messages[0].content }}")
    with refused("tokenizer of its own"):
        resolve(problem)
    assert resolve(problem.replace(prompt=Prompt(token_ids=ids))).subject.token_ids == ids


def test_a_tokenizer_outside_the_hashes_is_refused_by_both_sides(tmp_path):
    problem, model = cases.problem(tmp_path, temperature=10.0), tmp_path / "model"
    archive = certify_orbit(problem).archive
    (model / "tokenizer.1.0.0.json").write_text("not a tokenizer")
    with editing_json(model / "tokenizer_config.json") as options:
        options |= {
            "fast_tokenizer_files": ["tokenizer.1.0.0.json"],
            "special_tokens_map_file": "/stale/path",
        }
    with refused("`fast_tokenizer_files`"):
        resolve(problem)
    subject = replace(archive.subject, checkpoint=repinned(archive.subject.checkpoint, model))
    assert "fast_tokenizer_files" in audited(replace(archive, subject=subject), tmp_path).reason
    (stated,) = departures(replace(archive, subject=replace(subject, rules=1)), model)
    assert "fast_tokenizer_files" in stated


@pytest.mark.parametrize("name", ["chat_template.jinja", "additional_chat_templates/default.jinja"])
def test_a_template_that_is_not_pinned_is_rejected(name, tmp_path):
    problem, path = cases.problem(tmp_path, temperature=10.0), tmp_path / "model" / name
    archive = certify_orbit(problem).archive
    path.parent.mkdir(exist_ok=True)
    path.write_text("other")
    assert name in audited(archive, tmp_path).reason
    assert audited(certify_orbit(problem).archive, tmp_path).verdict == "verified"


def test_control_tokens_in_a_message_are_read_as_transformers_reads_them(tmp_path):
    from transformers import AutoTokenizer

    problem = cases.problem(tmp_path, temperature=10.0).replace(prompt=Prompt(user="h<a>i"))
    with editing_json(tmp_path / "model/tokenizer_config.json") as options:
        options["sanitize_control_tokens"] = True
    theirs = AutoTokenizer.from_pretrained(tmp_path / "model").apply_chat_template(
        [{"role": "user", "content": "h<a>i"}], add_generation_prompt=True
    )
    archive = certify_orbit(problem).archive
    assert archive.subject.token_ids == theirs["input_ids"]
    assert audited(archive, tmp_path).verdict == "verified"


@pytest.mark.parametrize(
    ("name", "model", "words"),
    [
        ("index-beside-single", "both", "transformers reads model.safetensors"),
        ("metaspace", "metaspace", "read ' a', not 'a'"),
    ],
)
def test_where_version_1_departed_from_transformers_is_stated(name, model, words, tmp_path):
    shutil.copytree(VERSION_1 / "models" / model, tmp_path / "models" / model)
    archive = read(VERSION_1 / f"{name}.zip")
    (stated,) = departures(archive, tmp_path / "models" / model)
    assert words in stated and words in audited(archive, tmp_path, rules=2).reason


def test_a_template_that_asks_for_the_date_is_verified(tmp_path):
    problem = cases.problem(tmp_path, temperature=10.0)
    (tmp_path / "model/chat_template.jinja").write_text("{{ strftime_now('%B') | lower }}")
    archive = certify_orbit(problem).archive
    assert len(archive.subject.token_ids) == len("july")
    assert audited(archive, tmp_path).verdict == "verified"


@pytest.mark.parametrize(
    ("part", "file", "key", "value"),
    [
        ("checkpoint", "model/config.json", "attribute_map", {"hidden_act": "other"}),
        ("checkpoint", "model/config.json", "configuration_files", ["config.1.0.0.json"]),
        ("adapter", "adapter/adapter_config.json", "use_dora", True),
    ],
)
def test_an_option_that_the_auditor_does_not_implement_is_rejected(part, file, key, value, tmp_path):
    archive = certify_orbit(cases.cycling(tmp_path, "adapter")).archive
    with editing_json(tmp_path / file) as options:
        options[key] = value
    source = repinned(getattr(archive.subject, part), (tmp_path / file).parent)
    assert key in audited(archive, tmp_path, **{part: source}).reason
