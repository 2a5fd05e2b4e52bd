"""Times every command, and its Python function in a new interpreter, each from an empty cache.

Each of the NAMES chooses the commands that begin with it; some read the files of earlier ones. Without
--model, the model has two random layers of SmolLM2's shape and an orbit of period 5. Chaos, a flip and a
fold need special maps, so each then has a tiny random GPT-2, and a J of its own.
"""

import contextlib
import shlex
import sys
from pathlib import Path

import click
import tomli_w

from prover import Problem
from scripts.measure import ORBITPROOF, SLICE, Table, planted, problem_file, scratch
from tests import tiny

# Each command, and the call that does its work. Later ones read the files of earlier ones.
COMMANDS = {
    "certify orbit p.toml -o orbit.zip": "prover.certify_orbit(load()).facts",
    "show orbit.zip --export-centers centers.npy": "prover.show('orbit.zip').words()",
    "audit orbit.zip": "audits.audit('orbit.zip')",
    "audit --witnesses-only orbit.zip": "audits.audit('orbit.zip', witnesses_only=True)",
    "replay orbit.zip": "prover.replay_archive('orbit.zip')",
    "basin orbit.zip --point centers.npy": "audits.basin('orbit.zip', numpy.load('centers.npy'))",
    "certify fate p.toml -o fate.zip": "prover.certify_fate(load()).facts",
    "certify window p.toml --vary log10_temperature --from -0.5 --to -0.49 -o window.zip": (
        "prover.certify_window(load(), 'log10_temperature', low=-0.5, high=-0.49).facts"
    ),
    "certify tipping p.toml --desirable good.txt --undesirable bad.txt -o tipping.zip": (
        "prover.certify_tipping(load(), 'good.txt', 'bad.txt').facts"
    ),
    "certify reach p.toml --goal-id 4 --steps 3 --width 0.1 -o reach.zip": (
        "prover.certify_reach(load(), goals=[4], steps=3, width=0.1).facts"
    ),
    "certify decode p.toml --steps 32 -o decode.zip": "prover.certify_decode(load(), 32).facts",
    "sample reach.zip": "prover.sample_steered(prover.show('reach.zip'), 5)",
    "steer --model MODEL --positive good.txt --negative bad.txt --layer 1 -o vector.npy": (
        "from prover.steer import steer; steer('MODEL', ['be kind', 'all is well'], ['be rude', 'no way'], 1)"
    ),
    "scan p.toml --vary temperature 0.2 0.8 32 -o scan": (
        "prover.scan_parameters(load(), [prover.Axis('temperature', 0.2, 0.8, 32)], 'scan-2')"
    ),
    "follow p.toml --vary temperature --to 0.4 --first-event": (
        "prover.follow_orbit(load(), 'temperature', 0.4, first_event=True)"
    ),
    "lyapunov p.toml": "prover.lyapunov_spectrum(load())",
    "twins p.toml": "prover.twin_runs(load())",
    "loops p.toml --sample 500": "prover.greedy_loops(load(), sample=500)",
    "edit build p.toml --loop orbit.zip -o edits": "prover.build_edit(load(), 'orbit.zip', 'edits-2')",
    "edit compare p.toml --loop orbit.zip --edits edits": "prover.compare_edit(load(), 'orbit.zip', 'edits')",
    "cache": "",
    "--help": "",
}
# The seed, the type of the weights, the temperature and the parameter to vary.
SPECIAL = {
    "chaos": (3, "bf16", 0.1, None),
    "flip": (3, "f32", 0.37, "log10_temperature"),
    "fold": (2, "f32", 0.63, "log10_temperature"),
}
PREAMBLE = "import audits, numpy, prover; load = lambda path='p.toml': prover.Problem.load(path)"


def time_commands(problem: Path, commands: dict[str, str], python: bool) -> Table:
    """A command that fails is reported, and the others go on."""
    table = Table(loaded := Problem.load(problem))
    for line, call in commands.items():
        words = [word.replace("MODEL", str(loaded.model)) for word in shlex.split(line)]
        name = " ".join(word for word in words[:2] if "." not in word and word != "--model")
        program = f"{PREAMBLE}; {call}".replace("'MODEL'", repr(str(loaded.model)))
        try:
            table.program(name, ORBITPROOF, *words)
            if call and python:
                table.program("  in Python", sys.executable, "-c", program)
        except click.ClickException as failure:
            failure.show()
    return table


def time_special(kind: str, python: bool) -> None:
    seed, dtype, temperature, vary = SPECIAL[kind]
    model = tiny.checkpoint(Path(kind), "gpt2", seed, dtype=dtype, tokenizer=True)
    option, argument = (f"--vary {vary}", f", {vary!r}") if vary else ("", "")
    line = f"certify {kind} {kind}.toml {option} -o {kind}.zip"
    call = f"prover.certify_{kind}(load('{kind}.toml'){argument}).facts"
    time_commands(problem_file(model, temperature, {"user": "hi"}), {line: call}, python)


@click.command(help=__doc__)
@click.argument("names", nargs=-1)
@click.option("--model", help="A real model, by its name on the hub.")
@click.option("--text", default="My favourite season is", show_default=True, help="Its prompt.")
@click.option("--python/--no-python", default=True, help="Time the Python functions too.")
def main(names: tuple[str, ...], model: str | None, text: str, python: bool) -> None:
    commands = {line: call for line, call in COMMANDS.items() if line.startswith(names or "")}
    with scratch() as folder, contextlib.chdir(folder):
        Path("good.txt").write_text("be kind\nall is well\n")
        Path("bad.txt").write_text("be rude\nno way\n")
        Path("typo.toml").write_text("temprature = 1\n")
        problem = Path("p.toml")
        if model:
            problem.write_text(tomli_w.dumps({"model": model, "temperature": 0.3, "prompt": {"text": text}}))
        else:
            planted(Path("p"), 5, **SLICE)
        table = time_commands(problem, commands, python)
        if not (model or names):
            table.program(
                "a bad problem file", ORBITPROOF, "certify", "orbit", "typo.toml", "-o", "x", status=2
            )
            for kind in SPECIAL:
                time_special(kind, python)


if __name__ == "__main__":
    main()
