from datetime import datetime

import pytest

from prover.model.problem import Prompt
from tests import tiny
from tests.model.helpers import editing_json, logits, refused, setting
from witnesses.subjects import Chat


@pytest.fixture
def model(tmp_path):
    return tiny.checkpoint(tmp_path, tokenizer=True)


def prefix(model, **prompt):
    resolved = setting(model, prompt=Prompt(**prompt))
    return resolved.decode(resolved.subject.token_ids)


def test_each_form_of_prompt_has_one_start_token(model, capfd):
    assert prefix(model, system="be good", user="hi") == "<s>be good\n<u>hi\n<a>"
    assert prefix(model, user="hi") == "<s><u>hi\n<a>"
    assert prefix(model, text="hi") == prefix(model, token_ids=[0, 12, 13]) == "<s>hi"
    assert setting(model, prompt=Prompt(user="hi")).subject.prompt == Chat(None, "hi")
    assert setting(model).encode("hi", special_tokens=False) == [12, 13]
    assert capfd.readouterr() == ("", "")


def test_the_template_file_wins(model):
    (model / "chat_template.jinja").write_text("file {{ messages[0].content }}")
    assert prefix(model, user="hi") == "file hi"
    assert "chat_template.jinja" in setting(model).subject.checkpoint.files


@pytest.mark.parametrize("month", [1, 3])
def test_a_template_does_not_see_the_clock(model, month, monkeypatch):
    class Clock(datetime):
        @classmethod
        def now(cls):
            return cls(2030, month, 1)

    monkeypatch.setattr("transformers.utils.chat_template_utils.datetime", Clock)
    (model / "chat_template.jinja").write_text("{{ strftime_now('%B') | lower }}")
    assert prefix(model, user="hi") == "july"


def test_a_padding_row_has_a_logit_but_no_text(model):
    assert len(tiny.TOKENS) == 31 and len(logits(model)) == 32
    assert setting(model).decode([5, 31, 6]) == "ab"


def test_a_template_that_is_missing_or_objects(model):
    with editing_json(model / "tokenizer_config.json") as table:
        del table["chat_template"]
    with refused("no chat template.*`text`"):
        prefix(model, user="hi")
    (model / "chat_template.jinja").write_text("{{ raise_exception('no system\\nrole') }}")
    with refused("no system role"):
        prefix(model, system="a", user="hi")


def test_a_checkpoint_without_a_tokenizer_has_no_texts(tmp_path):
    assert setting(tiny.checkpoint(tmp_path)).decode([1]) is None
    with refused("no tokenizer"):
        prefix(tmp_path, text="hi")
