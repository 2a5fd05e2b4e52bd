"""Greedy decoding is proved as it runs in floats and in transformers, and no further."""

import itertools
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

import prover
from prover import BadInput, MarkovChain, Problem, Prompt, certify_decode
from prover.enclosure import continuations, prefix
from prover.model.setting import resolve
from prover.search.continuations import Reader
from tests import cases, published, tiny
from tests.commands import run
from tests.decoding.plain import configured, greedy, logits, verified

VARIANTS = "steering", "logit_bias", "blend", "adapter"


@pytest.fixture
def endless(tmp_path):
    return configured(cases.problem(tmp_path, "llama"))


@pytest.mark.parametrize(("architecture", "context"), [("gpt2", None), ("qwen2", 3), ("olmo2", None)])
def test_tokens_and_margins_are_those_of_floats(tmp_path, architecture, context):
    problem = configured(cases.problem(tmp_path, architecture, VARIANTS))
    facts, setting = verified(certify_decode(problem, 12, context=context), tmp_path), resolve(problem)
    ids = facts.token_ids
    assert ids == greedy(problem, 12, context, ()) and len(set(ids)) > 1
    rows = [logits(setting, ids[max(t - (context or t), 0) : t]) for t in range(12)]
    leads = np.array([np.ptp(np.sort(z)[-2:]) for z in rows])
    assert (leads - 1e-5 < facts.margins).all() and (facts.margins < leads).all()
    thin = facts.thinnest
    assert (thin.step, thin.rival_id) == (leads.argmin(), np.argsort(rows[thin.step])[-2])
    assert thin.lead[0] < leads.min() < thin.lead[1] < thin.lead[0] + 1e-5
    assert 0.4999 * facts.min_margin < facts.logit_tolerance < leads.min() / 2
    assert context or facts.cycle_token_ids is None


def test_a_short_context_loops_forever_once_it_repeats(endless, tmp_path):
    facts = verified(certify_decode(endless, 40, context=2), tmp_path)
    start, cycle = facts.transient_token_ids, facts.cycle_token_ids
    stated = itertools.chain(start, itertools.cycle(cycle))
    assert list(itertools.islice(stated, 100)) == greedy(endless, 100, 2, ()) and len(facts.token_ids) == 40
    needed = len(start) + len(cycle) + 2
    assert certify_decode(endless, needed, context=2).facts.cycle_token_ids == cycle
    early = certify_decode(endless, needed - 1, context=2)
    assert early.facts.cycle_token_ids is None and "Nothing is claimed beyond" in early.words()
    assert "with a context of 2" in early.facts.title() and "with a context of 2" in facts.title()


def test_a_text_ends_where_the_files_say(endless, tmp_path):
    ids = greedy(endless, 8, stops=())
    end = max(ids.index(token) for token in ids)
    facts = verified(certify_decode(configured(endless, eos_token_id=[99, ids[end]]), 12), tmp_path)
    assert end > 0 and facts.ended and facts.token_ids == ids[: end + 1]
    (Path(endless.model) / "generation_config.json").unlink()
    assert certify_decode(endless, 1).facts.stop_token_ids == [0]


def test_a_planted_tie_ends_the_proof_at_its_step(tmp_path):
    model = tiny.cycling(tmp_path / "model", 6)
    tensors = load_file(model / "model.safetensors")
    tensors["lm_head.weight"][9] = tensors["lm_head.weight"][5]
    save_file(tensors, model / "model.safetensors")
    (tmp_path / "p.toml").write_text('model = "model"\n[prompt]\ntoken_ids = [1]\n')
    done = run("certify", "decode", tmp_path / "p.toml", "--steps", 9, "-o", tmp_path / "a.zip", "--json")
    report = json.loads(done.stdout)
    assert (done.exit_code, report["verdict"], report["token_ids"]) == (1, "not proved", [2, 3, 4])
    assert "at step 3" in report["reason"] and "[5]" in report["reason"] and "[9]" in report["reason"]
    assert run("audit", tmp_path / "a.zip").exit_code == 0
    first = certify_decode(Problem(model=str(model), prompt=Prompt(token_ids=[4])), 3)
    assert first.archive is None and "at step 0" in first.reason


def test_wrong_guesses_cost_time_only(endless, monkeypatch):
    monkeypatch.setattr(Reader, "greedy", lambda *_: itertools.repeat(7))
    assert certify_decode(endless, 4).facts.token_ids == greedy(endless, 4, stops=())


def test_chunks_resume_and_follow_a_long_prefix(endless, monkeypatch):
    for module in prefix, continuations:
        monkeypatch.setattr(module, "CHUNK", 3)
    problem, layer, calls = endless.replace(prompt=Prompt(text="abcdefg")), prefix._layer, []

    def failing(*task):
        calls.append(task[3].rows.start)
        if len(calls) == 15:
            raise KeyboardInterrupt
        return layer(*task)

    monkeypatch.setattr(prefix, "_layer", failing)
    with pytest.raises(KeyboardInterrupt):
        certify_decode(problem, 9, context=4)
    with ThreadPoolExecutor(1) as executor:
        facts = certify_decode(problem, 9, context=4, executor=executor).facts
    assert facts.token_ids == greedy(problem, 9, 4, ()) and min(calls[15:]) == calls[14] > 12
    monkeypatch.undo()
    assert certify_decode(problem, 9, context=4).facts.margins == pytest.approx(facts.margins, abs=1e-7)


@pytest.mark.parametrize("name", ["pythia", "gemma-2", "mistral-v0.1", "opt-350m", "qwen3-moe"])
def test_generate_and_replay_write_the_same(tmp_path, name):
    torch = pytest.importorskip("torch")
    from transformers import AutoModelForCausalLM

    ids, model = [3, 17, 5, 30], published.checkpoint(tmp_path / "model", name)
    problem = Problem(model=str(model), prompt=Prompt(token_ids=ids))
    configured(problem, eos_token_id=[8, 21], repetition_penalty=9.0, do_sample=True, top_k=3, num_beams=1)
    result = certify_decode(problem, 8)
    facts = verified(result, tmp_path)
    assert facts.ignored_options == ["do_sample", "repetition_penalty"] and "does not apply" in result.words()
    kernels = {"attn_implementation": "eager", "experts_implementation": "eager"}
    library, inputs = (
        AutoModelForCausalLM.from_pretrained(model, dtype=torch.float64, **kernels),
        torch.tensor([ids]),
    )
    written = library.generate(
        inputs, attention_mask=inputs * 0 + 1, max_new_tokens=8, **facts.generate_options
    )
    assert written[0, 4:].tolist() == facts.token_ids
    for proof in result, certify_decode(problem, 7, context=3):
        replay = prover.replay_archive(proof, dtype="float64", steps=min(len(proof.facts.token_ids), 7))
        assert replay.tokens_agree and replay.within_tolerance and replay.logit_error < 1e-4


@pytest.mark.parametrize(
    "options",
    [
        {"assistant_early_exit": 1, "assistant_ensemble_weight": 0.01},
        {"do_sample": True, "num_return_sequences": 2},
        {"is_assistant": True, "output_scores": True, "return_dict_in_generate": True},
    ],
)
def test_rarer_options_that_change_a_text_are_switched_off(endless, options):
    torch = pytest.importorskip("torch")
    from transformers import AutoModelForCausalLM

    facts = certify_decode(configured(endless, **options), 12).facts
    library = AutoModelForCausalLM.from_pretrained(endless.model, dtype=torch.float64)
    ids = torch.tensor([resolve(endless).subject.token_ids])
    given = {"attention_mask": ids * 0 + 1, "max_new_tokens": 12, "return_dict_in_generate": True}
    written = library.generate(ids, **given, **facts.generate_options).sequences
    assert written[0, ids.shape[1] :].tolist() == facts.token_ids
    assert facts.ignored_options and set(facts.ignored_options) <= options.keys()


def test_without_a_file_of_its_own_generation_follows_the_config(tmp_path):
    pytest.importorskip("torch")
    from transformers import AutoModelForCausalLM

    model = tiny.checkpoint(tmp_path, config={"eos_token_id": [5, 6], "repetition_penalty": 1.5})
    facts = certify_decode(Problem(model=str(model), prompt=Prompt(token_ids=[1])), 1).facts
    read = AutoModelForCausalLM.from_pretrained(model).generation_config
    assert (facts.stop_token_ids, facts.ignored_options) == (read.eos_token_id, ["repetition_penalty"])
    assert read.repetition_penalty == 1.5


def test_replay_follows_a_loop_and_notices_other_tokens(tmp_path):
    pytest.importorskip("peft")
    problem = configured(cases.problem(tmp_path, "qwen2", VARIANTS))
    certify_decode(problem, 30, context=1).save(tmp_path / "loop.zip")
    report = json.loads(run("replay", tmp_path / "loop.zip", "--steps", 35, "--json").stdout)
    assert report["token_ids"] == greedy(problem, 35, 1, ()) and report["within_tolerance"]
    result = certify_decode(problem, 3)
    with pytest.raises(BadInput, match="from 1 to 3"):
        prover.replay_archive(result, steps=4)
    result.facts.token_ids[1] += 1
    replay = prover.replay_archive(result)
    assert replay.first_difference == 1 and not replay.tokens_agree and "state error" not in replay.words()


def test_bad_input_is_named(tmp_path):
    problem = cases.problem(tmp_path, "gpt2")
    room = 64 - len(resolve(problem).subject.token_ids)
    for given, arguments, message in [
        (problem, {"steps": 0}, "number of steps"),
        (problem, {"context": 0}, "context"),
        (problem, {"steps": room + 2}, f"take {room + 1} steps"),
        (problem, {"steps": 2000, "context": 50}, "at most 1310 steps"),
        (problem.replace(memory=0.5), {}, "`memory`"),
        (MarkovChain([[1]]), {}, "language model"),
    ]:
        with pytest.raises(BadInput, match=message):
            certify_decode(given, **{"steps": 2} | arguments)
    assert len(verified(certify_decode(configured(problem), room + 1), tmp_path).token_ids) == room + 1
    with pytest.raises(BadInput, match="eos_token_id"):
        certify_decode(configured(problem, eos_token_id="</s>"), 2)
    (Path(problem.model) / "generation_config.json").write_text("{}", "utf-8-sig")
    with pytest.raises(BadInput, match="utf-8-sig"):
        certify_decode(problem, 2)
