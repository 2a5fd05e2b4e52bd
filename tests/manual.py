"""The examples of the manual, and tiny models on which they prove what they prove on the real ones."""

import re
import shutil
from pathlib import Path
from typing import NamedTuple

import numpy as np
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer

from prover import Problem, certify_orbit
from prover.statements.inputs import problem_bytes
from tests import tiny

ROOT = Path(__file__).parents[1]
EXAMPLE = re.compile(
    r"^```(?P<language>\S*)\n(?P<block>(?s:.*?))^```(?:\n\n```text\n(?P<output>(?s:.*?))^```)?"
    r"|^    (?P<indented>(?:orbitproof|python|cd) .*)"
    r"|\| `(?P<cell>orbitproof \w+ [^`]*\.[^`]*)` \|",
    re.MULTILINE,
)
MODELS = r"HuggingFaceTB/SmolLM2-135M-Instruct|openai-community/gpt2|Qwen/Qwen2.5-0.5B-Instruct"
SHRUNK = {
    r"\b(layer[ =]+)\d\d\b": r"\g<1>0",
    r" --scheduler \S+|\nrevision = .*": "",
    r"(--vary \w+ \S+ \S+) \d\d\b": r"\1 4",  # the cells of a scan
    r"(certify shadow .*--steps) \d+": r"\1 8",
    r"(certify chaos \S+) (--budget \d+ )?": lambda match: f"{match[1]} --budget {36 if match[2] else 30} ",
    r"(certify region .*memory 0) \S+": r"\1 0.002",
    r"(edit compare .*)": r"\1 --steps 4",
    r"(flip-three\.toml .*--period) 3": r"\1 1",
}
# These problems need more than a stable loop. Each gets the random GPT-2 of a seed, with its logits scaled
# so that at the problem's own temperature it does what it would at this log10 T, with this memory.
SPECIAL = {
    "chaos": (3, -1, 0),
    "flip-three": (3, -0.43, 0),
    "fold": (2, -0.19, 0),
    "cusp": (2, -0.19, 0.42),
}


class Example(NamedTuple):
    language: str
    text: str
    output: str | None  # what the page says that it prints


def examples(page):
    """In the order of the page. A shell example is one line."""
    for match in EXAMPLE.finditer(re.sub(r"\\\n\s*", "", page.read_text())):
        language, text = match["language"], match["block"] or match["indented"] or match["cell"]
        if language in ("python", "toml"):
            yield Example(language, text, match["output"])
        elif language == "console":
            for line, output in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", text, re.MULTILINE):
                yield Example("sh", line, output)
        elif language in (None, "sh"):
            yield from (Example("sh", line, match["output"]) for line in text.splitlines() if line)


def shrunk(text, model):
    """With the stand-in for each model, and with sizes that suit it."""
    for pattern, replacement in ({MODELS: str(model)} | SHRUNK).items():
        text = re.sub(pattern, replacement, text)
    return text


def _edit(model, change):
    tensors = load_file(model / "model.safetensors")
    change(tensors)
    save_file(tensors, model / "model.safetensors", {"format": "pt"})


def looping(folder):
    """It writes the tokens 0 and 1 in turn, but from token 2 or 3 it writes those two."""

    def second_loop(tensors):
        embedding, head = tensors["model.embed_tokens.weight"], tensors["lm_head.weight"]
        head[2:4] = embedding[[3, 2]].astype(float) * 0.6

    _edit(model := tiny.cycling(folder, 2, vocabulary=40, layers=1), second_loop)
    tokenizer = Tokenizer.from_file(str(model / "tokenizer.json"))
    tokenizer.add_tokens([" France", " I"])
    tokenizer.save(str(model / "tokenizer.json"))
    return model


def _special(problem, folder, seed, log10_temperature, memory):
    def scale(tensors):
        for name in "transformer.ln_f.weight", "transformer.ln_f.bias":
            tensors[name] = tensors[name].astype("f4") * 10 ** (problem.log10_temperature - log10_temperature)

    _edit(model := tiny.checkpoint(folder, "gpt2", seed, tokenizer=True), scale)
    return problem.replace(model=str(model), system=None, user="hi", memory=memory)


def checkout(folder, model):
    """The shipped problems, made to fit the stand-ins, and the files that pages expect a reader to have."""
    for part in "problems", "certificates", "scripts":
        shutil.copytree(ROOT / part, folder / part, ignore=shutil.ignore_patterns("*.zip"))
    for path in folder.rglob("*.toml"):
        path.write_text(shrunk(path.read_text(), model))
        if path.stem in SPECIAL:
            problem = _special(Problem.load(path), model.parent / path.stem, *SPECIAL[path.stem])
            path.write_bytes(problem_bytes(problem))
    embedding = tiny.network_of(model).embedding.astype(float)
    arrays = {"hello": embedding[:2], "hello-2": embedding[2:4]}
    arrays["saddle"] = certify_orbit(Problem.load(folder / "certificates/chaos.toml"), period=1).centers()[0]
    for path in folder.rglob("*.npy"):
        np.save(path, arrays.get(path.stem, embedding[5] / 40))
    shutil.copytree(folder / "problems/smollm2", folder, dirs_exist_ok=True)
    shutil.copy(folder / "steered-fixed.toml", folder / "problem.toml")
    cycle = certify_orbit(Problem.load(folder / "france.toml"))
    np.save(folder / "state.npy", cycle.centers()[0][0])
    return cycle
