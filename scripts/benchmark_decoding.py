"""Times the theorems about ordinary decoding by the clock, and compares them with transformers."""

import math
import sys
from pathlib import Path
from typing import Any

import click
import tomli_w

import prover
from prover import Problem, Prompt
from prover.certify.job import MapJob
from prover.certify.memory import workers_for
from prover.enclosure.long import load_weights
from prover.enclosure.prefix import stored_prefix
from prover.model.setting import Setting, resolve
from scripts.measure import FRANCE, ORBITPROOF, Table, run, scratch, timed

PROMPTS = {
    "EleutherAI/pythia-70m": {"text": "The history of the Roman Empire begins with"},
    "openai-community/gpt2": {"text": "In a shocking finding, scientists discovered a herd of"},
    "HuggingFaceTB/SmolLM2-135M-Instruct": {"user": "Explain why the sky is blue."},
}


def generated(setting: Setting, dtype: str, steps: int, rows: int = 1, **options: Any) -> list[list[int]]:
    import torch
    from transformers import AutoModelForCausalLM, logging

    logging.disable_progress_bar()
    logging.set_verbosity_error()
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_pretrained(setting.checkpoint, dtype=getattr(torch, dtype))
    found, length = list[list[int]](), len(setting.subject.token_ids)
    while len(found) < rows:
        ids = torch.tensor([setting.subject.token_ids] * min(rows - len(found), 50))
        out = model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=steps, **options)
        found += out[:, length:].tolist()
    return found


@click.group(help=__doc__)
def main() -> None:
    pass


@main.command(hidden=True)
@click.argument("problem")
def prefix(problem: str) -> None:
    """What any proof does before its first local model."""
    job = MapJob(Problem.load(problem, greedy=True), None, progress=False)
    job.prepare()
    job.await_preparation()


@main.command()
@click.option("--model", "models", multiple=True, default=list(PROMPTS), type=click.Choice(list(PROMPTS)))
@click.option("--steps", default=64, show_default=True)
@click.option("--warm/--no-warm", default=True, help="Also time both without start-up, in one process.")
def greedy(models: list[str], steps: int, warm: bool) -> None:
    """`certify decode` beside a prefix of the same total length, its audit, and `generate` in float64."""
    for model in models:
        with scratch() as folder:
            (path := folder / "p.toml").write_text(tomli_w.dumps({"model": model, "prompt": PROMPTS[model]}))
            proof = run(ORBITPROOF, "certify", "decode", path, "--steps", steps, "-o", folder / "a.zip")
            audit = run(ORBITPROOF, "audit", folder / "a.zip")
            problem = Problem.load(path, greedy=True)
            facts: Any = prover.show(folder / "a.zip").facts
            ids = (setting := resolve(problem)).subject.token_ids + facts.token_ids
            (folder / "long.toml").write_text(tomli_w.dumps({"model": model, "prompt": {"token_ids": ids}}))
            plain = run(sys.executable, "-m", __spec__.name, "prefix", folder / "long.toml")
            click.echo(f"{model}: {len(facts.token_ids)} of {len(ids)} tokens, margin {facts.min_margin:.3g}")
            click.echo(f"  prefix  {plain.clock:6.1f} s   {plain}")
            click.echo(f"  decode  {proof.clock:6.1f} s   {proof}   {proof.clock / plain.clock:.2f} prefixes")
            click.echo(f"  audit   {audit.clock:6.1f} s   {audit}   {audit.clock / proof.clock:.2f} proofs")
            if warm:
                _warm(problem, resolve(problem.replace(prompt=Prompt(token_ids=ids))), steps)
            same = generated(setting, "float64", steps, **facts.generate_options) == [facts.token_ids]
            click.echo(f"  generate writes {'the same' if same else 'OTHER'} tokens")


def _warm(problem: Problem, long: Setting, steps: int) -> None:
    workers = workers_for(long, None, progress=False)
    workers.map("", load_weights, [long] * workers.count)
    plain = timed(lambda: stored_prefix(long, workers=workers))
    proof = timed(lambda: prover.certify_decode(problem, steps))
    click.echo(
        f"  with warm workers: prefix {plain:.1f} s, decode {proof:.1f} s   {proof / plain:.2f} prefixes"
    )


@main.command()
@click.argument("problem", type=click.Path(exists=True, path_type=Path), default=FRANCE)
@click.option("--temperature", default=1.0, show_default=True)
@click.option("--goal", default=" Paris", show_default=True)
@click.option("--steps", default=8, show_default=True)
@click.option("--width", default=0.05, show_default=True)
@click.option("--samples", default=300, show_default=True, help="Of transformers, in float32.")
@click.option("--audit/--no-audit", default=False, help="It takes about three times as long as the proof.")
def growing(
    problem: Path, temperature: float, goal: str, steps: int, width: float, samples: int, audit: bool
) -> None:
    """`certify reach --growing` in J, its audit, and sampling with transformers."""
    with scratch() as folder:
        table, archive = Table(Problem.load(problem, temperature=temperature)), folder / "a.zip"
        options = (
            "--temperature",
            temperature,
            "--goal",
            goal,
            "--steps",
            steps,
            "--width",
            width,
            "--growing",
            "-o",
            archive,
        )
        table.program("certify reach --growing", ORBITPROOF, "certify", "reach", problem, *options)
        facts: Any = prover.show(archive).facts
        click.echo(f"  {list(facts.probability)} from {len(facts.states)} texts")
        if audit:
            table.program("audit", ORBITPROOF, "audit", archive)
        rule = facts.generate_options | {"temperature": temperature}
        drawn = generated(table.setting, "float32", steps, samples, **rule)
        share = sum(facts.goal_ids[0] in ids for ids in drawn) / samples
        error = math.sqrt(share * (1 - share) / samples)
        click.echo(f"  {samples} samples of generate: {share:.3f}, with a standard error of {error:.3f}")


if __name__ == "__main__":
    main()
