"""The tipping quantities in float64, from the hidden states of transformers.

Needs torch and peft besides this project. From the repository's root:

    python -m scripts.tipping_reference              writes tests/forecasts/reference.json
    python -m scripts.tipping_reference ARCHIVE...   compares archives of plain hub or folder models with it
"""

import json
import math
import sys
import tempfile
from pathlib import Path
from typing import Any

import torch

import prover
from scripts.make_fixtures import last_logits, load
from tests.forecasts import examples


def mean_and_token(model: torch.nn.Module, ids: list[int]) -> tuple[torch.Tensor, int]:
    states = []
    model.config.output_hidden_states = True
    with model.register_forward_hook(lambda _model, _inputs, output: states.append(output.hidden_states[-2])):
        logits = last_logits(model, model.get_input_embeddings().weight[ids])
    return states[0][0].mean(0), int(logits.argmax())


def forecasts(
    model: torch.nn.Module, good: list[list[int]], bad: list[list[int]], texts: list[list[int]]
) -> list[dict[str, Any]]:
    b, d = (torch.stack([mean_and_token(model, ids)[0] for ids in side]).mean(0) for side in (good, bad))
    turns = []
    for ids in texts:
        token = mean_and_token(model, ids)[1]
        c = mean_and_token(model, [*ids, token])[0]
        lean, drift = float(c @ (d - b)), float(b @ (d - b))
        forecast = "immediate" if lean >= 0 else "delayed" if drift > 0 else "never"
        log = math.log(-lean / drift) + float(b @ (c - b)) if forecast == "delayed" else None
        turns.append({"token_id": token, "lean": lean, "drift": drift, "forecast": forecast, "log_step": log})
    return turns


def write_fixture() -> None:
    reference = {}
    with tempfile.TemporaryDirectory() as scratch:
        for name, (architecture, good, bad) in examples.TIPPING.items():
            model = load(examples.problem(Path(scratch) / name, architecture).model)
            good_ids, bad_ids = (list(map(examples.plain_ids, side)) for side in (good, bad))
            reference[name] = forecasts(model, good_ids, bad_ids, examples.TURN_IDS)
    examples.REFERENCE.write_text(json.dumps(reference, indent=1) + "\n")


def compare(path: str) -> bool:
    result = prover.show(path)
    subject, claim = result.archive.subject, result.archive.claim
    if subject.adapter or subject.steering or subject.logit_bias:
        raise SystemExit(f"{path}: this script runs no adapter, steering or logit bias")
    good, bad = ([p.token_ids for p in side.phrases] for side in (claim.desirable, claim.undesirable))
    turns = forecasts(load(subject.checkpoint.name), good, bad, [turn.token_ids for turn in claim.turns])
    agrees = examples.agrees(result.facts, turns)
    print(f"{path}: {'agrees' if agrees else 'DISAGREES'}", *turns, sep="\n  ")
    return agrees


if __name__ == "__main__":
    with torch.no_grad():
        if not sys.argv[1:]:
            write_fixture()
        sys.exit(not all(list(map(compare, sys.argv[1:]))))
