"""Nothing outside the hashed files, and no overlooked option, takes part in a verdict."""

import hashlib
import json

import pytest
from msgspec.structs import replace

import audits
from prover import Result, certify_orbit
from tests import cases
from tests.model.helpers import editing_json


def repinned(source, folder):
    return replace(
        source,
        files={name: hashlib.sha256((folder / name).read_bytes()).hexdigest() for name in source.files},
    )


def audited(archive, folder, **changes):
    Result(replace(archive, subject=replace(archive.subject, **changes))).save(folder / "proof.zip")
    return audits.audit(folder / "proof.zip")


def test_a_tokenizer_outside_the_hashes_is_read_by_neither_side(tmp_path):
    problem, model = cases.cycling(tmp_path, "llama"), tmp_path / "model"
    honest = certify_orbit(problem).archive
    (orbit,) = honest.claim.orbits
    table = json.loads((model / "tokenizer.json").read_text())
    table["model"]["vocab"] = {f"X{token}": number for token, number in table["model"]["vocab"].items()}
    (tmp_path / "tokenizer.1.0.0.json").write_text(json.dumps(table))
    with editing_json(model / "tokenizer_config.json") as options:
        options["fast_tokenizer_files"] = [str(tmp_path / "tokenizer.1.0.0.json")]
    (model / "additional_chat_templates").mkdir()
    (model / "additional_chat_templates/default.jinja").write_text("eee")

    again = certify_orbit(problem).archive
    assert (again.subject.token_ids, again.claim.orbits[0].text) == (honest.subject.token_ids, orbit.text)
    assert audited(again, tmp_path).verdict == "verified"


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
        ("adapter", "adapter/adapter_config.json", "layers_pattern", "other"),
    ],
)
def test_an_option_that_the_auditor_does_not_implement_is_rejected(part, file, key, value, tmp_path):
    archive = certify_orbit(cases.cycling(tmp_path, "adapter")).archive
    with editing_json(tmp_path / file) as options:
        options[key] = value
    source = repinned(getattr(archive.subject, part), (tmp_path / file).parent)
    assert key in audited(archive, tmp_path, **{part: source}).reason
