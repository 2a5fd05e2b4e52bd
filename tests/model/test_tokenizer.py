import json
import struct

import numpy as np
import pytest
import tokenizers

import audits
from prover import Problem, Prompt, certify_fate, certify_reach
from tests import tiny
from tests.model.helpers import editing_json, logits, refused, setting
from witnesses.records.subjects import Chat
from witnesses.sources.tokenizer import TEMPLATE_DATE, library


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


def test_the_default_among_further_templates_wins_over_that(model):
    (model / "chat_template.jinja").write_text("file")
    (model / "additional_chat_templates").mkdir()
    (model / "additional_chat_templates/tool_use.jinja").write_text("tools")
    assert prefix(model, user="hi") == "file"
    (model / "additional_chat_templates/default.jinja").write_text("default")
    assert prefix(model, user="hi") == "default"


@pytest.mark.parametrize(
    "codes", ["%d %b %Y", "%Y-%m-%d %H:%M", "%A, %B %-d, %y, 100%%d", "%-m/%-H %p %j %F"]
)
def test_a_template_sees_a_fixed_date(model, codes):
    check = f"strftime_now is defined and strftime_now('{codes}') == '{TEMPLATE_DATE.strftime(codes)}'"
    (model / "chat_template.jinja").write_text(f"\n  {{% if {check} %}}fixed{{% endif %}}")
    assert prefix(model, user="hi") == "\nfixed"


def test_the_library_is_recorded(model):
    assert setting(model).subject.library == library() and library().startswith("transformers 5.")


def test_a_library_that_drops_spaces_is_refused(model, monkeypatch):
    """Some releases build a tokenizer of the declared class, whatever tokenizer.json holds."""
    from transformers import AutoTokenizer, LlamaTokenizer

    with editing_json(model / "tokenizer_config.json") as table:
        table["tokenizer_class"] = "LlamaTokenizerFast"
    monkeypatch.setattr(AutoTokenizer, "from_pretrained", LlamaTokenizer.from_pretrained)
    for prompt in Prompt(text="we add"), Prompt(user="hi"), Prompt(token_ids=[1]):
        with refused("transformers 5.*spell 'ab'.*upgrade transformers"):
            setting(model, prompt=prompt)


def test_a_library_that_misreads_only_the_prompt_is_refused(model, monkeypatch):
    from transformers import TokenizersBackend

    original = TokenizersBackend.encode
    monkeypatch.setattr(
        TokenizersBackend, "encode", lambda t, text, **k: original(t, text.replace("z", ""), **k)
    )
    (model / "chat_template.jinja").write_text("so that no earlier tokenizer is used again")
    assert prefix(model, text="we add") == "<s>we add"
    with refused("turns 'lazy' into tokens that spell 'lay'"):
        prefix(model, text="lazy")


def metaspace(folder, legacy):
    """A tokenizer as in Llama 2, which drops the space at the start of what it decodes."""
    pieces = ["<unk>", "<s>", "</s>", "▁", "a", "▁a", "b", "<0x62>"]
    model = tokenizers.models.BPE({p: i for i, p in enumerate(pieces)}, [("▁", "a")], unk_token="<unk>")
    own, normalizers, decoders = tokenizers.Tokenizer(model), tokenizers.normalizers, tokenizers.decoders
    own.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    own.decoder = decoders.Sequence(
        [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1)]
    )
    own.add_special_tokens(pieces[:3])
    own.save(str(tiny.checkpoint(folder) / "tokenizer.json"))
    kind = "PreTrainedTokenizerFast" if legacy else "LlamaTokenizer"
    (folder / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": kind}))
    return folder


@pytest.mark.parametrize("legacy", [False, True])
def test_texts_are_what_the_tokens_write_in_context(tmp_path, legacy):
    resolved = setting(metaspace(tmp_path, legacy), prompt=Prompt(text="a</s>b a"))
    assert resolved.subject.token_ids == [5, 2, *[3] * legacy, 6, 5]
    assert [resolved.decode(ids) for ids in ([5], [4], [3], [5, 5, 7], [])] == [" a", "a", " ", " a ab", ""]
    assert [resolved.encode(text, special_tokens=False) for text in (" a", "a", "b")] == [[5], [4], [6]]


def test_a_loop_and_a_goal_keep_their_space_through_the_audit(tmp_path):
    np.save(tmp_path / "bias.npy", 9.0 * (np.arange(32) == 5))
    model = str(metaspace(tmp_path / "model", False))
    problem = Problem(model=model, temperature=3.0, prompt=Prompt(text="a"), logit_bias=tmp_path / "bias.npy")
    fate, reach = certify_fate(problem), certify_reach(problem, [" a"], 1)
    assert fate.facts.cycle_text == reach.archive.claim.labels[0] == " a"
    for result in fate, reach:
        result.save(tmp_path / "a.zip")
        assert audits.audit(tmp_path / "a.zip").verdict == "verified"


def test_a_sentencepiece_model_is_a_tokenizer(tmp_path):
    def field(number, data):
        return bytes([number << 3 | 2, len(data)]) + data

    kinds = {"<unk>": 2, "<s>": 3, "</s>": 3, "▁b": 1, "▁": 1, "b": 1}
    pieces = [
        field(1, field(1, piece.encode()) + b"\x15" + struct.pack("<f", -rank) + bytes([24, kind]))
        for rank, (piece, kind) in enumerate(kinds.items())
    ]
    proto = b"".join([*pieces, field(2, b"\x18\x02"), field(3, field(1, b"identity"))])
    (tiny.checkpoint(tmp_path) / "tokenizer.model").write_bytes(proto)
    (tmp_path / "tokenizer_config.json").write_text('{"tokenizer_class": "LlamaTokenizer"}')
    assert prefix(tmp_path, text="b b").endswith(" b b")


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
