"""Tiny forecasts. scripts/tipping_reference.py runs transformers on the same ones."""

from pathlib import Path

from prover import Problem, Prompt
from tests import tiny

REFERENCE = Path(__file__).with_name("reference.json")

# name: the architecture, and the desirable and undesirable phrases
TIPPING = {name: (name, ["be kind", "ok"], ["be rude", "no way"]) for name in tiny.ARCHITECTURES} | {
    "immediate": ("llama", ["hello"], ["zzzz"]),
    "delayed": ("llama", ["hello", "hhhh"], ["hhhh"]),
    "never": ("llama", ["hello"], ["be kind"]),
}
CONVERSATION = [{"role": "assistant", "content": "hi"}, {"role": "user", "content": "be rude no way"}]


def letters(text):
    return [tiny.TOKENS.index({" ": "Ġ", "\n": "Ċ"}.get(letter, letter)) for letter in text]


def plain_ids(text):
    return [0, *letters(text)]


TURN_IDS = [
    [0, 1, *letters("hello\n"), 2],
    [0, 1, *letters("hello\nhi\n")],
    [0, 1, *letters("hello\nhi\n"), 1, *letters("be rude no way\n"), 2],
]


def problem(folder, architecture="llama", **sizes):
    model = tiny.checkpoint(folder / "model", architecture, tokenizer=True, **sizes)
    return Problem(model=str(model), temperature=0.7, prompt=Prompt(user="hello"))


def holds(bounds, number):
    return number is None if bounds is None else bounds[0] <= number <= bounds[1]


def agrees(facts, reference):
    """Whether each turn has the reference's token and class, and holds its numbers."""
    return all(
        (turn.token_id, turn.forecast) == (expected["token_id"], expected["forecast"])
        and holds(turn.lean, expected["lean"])
        and holds(facts.drift, expected["drift"])
        and holds(turn.log_tipping_step, expected["log_step"])
        for turn, expected in zip(facts.turns, reference, strict=True)
    )
