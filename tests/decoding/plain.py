"""Ordinary decoding in float64, with each text run from its start, and tiny problems for it."""

import json
from pathlib import Path

import numpy as np

import audits
from prover.model.forward import Forward
from prover.model.setting import resolve
from prover.search.floats import Floats


def logits(setting, text):
    forward = Forward(Floats(), setting.network, setting.subject)
    return forward.last_logits(np.concatenate([forward.prefix(), forward.embed(text)]))[0]


def greedy(problem, steps, context=None, stops=(0,)):
    setting, ids = resolve(problem), []
    while len(ids) < steps and not set(ids[-1:]) & set(stops):
        ids.append(int(logits(setting, ids[-context:] if context else ids).argmax()))
    return ids


def paths(setting, goals, stops, steps, text=()):
    """The probability of every text that ends with its first goal."""
    p = Forward(Floats(), setting.network, setting.subject).probabilities(logits(setting, text))
    found = {(*text, goal): p[goal] for goal in goals}
    for token in set(range(len(p))) - {*goals, *stops} if steps > 1 else ():
        found |= {k: p[token] * v for k, v in paths(setting, goals, stops, steps - 1, (*text, token)).items()}
    return found


def configured(problem, **options):
    (Path(problem.model) / "generation_config.json").write_text(json.dumps(options))
    return problem


def verified(result, folder):
    result.save(folder / "proof.zip")
    report = audits.audit(folder / "proof.zip")
    assert (report.verdict, report.reason) == ("verified", None)
    assert report.theorem.facts.words() == result.facts.words()
    (folder / "proof.zip").unlink()
    return result.facts
