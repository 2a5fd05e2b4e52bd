"""Options and output that the commands share."""

import functools
import json
import os
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import click

import prover

if TYPE_CHECKING:
    from prover.files.outputs import Outputs

Command = Callable[..., Any]

FILE = click.Path(dir_okay=False, path_type=Path)  # an input
OUTPUT = click.Path(readable=False, path_type=Path)  # a file to write, which `guard` judges
FOLDER = click.Path(file_okay=False, path_type=Path)
DTYPE = click.Choice(["float32", "bfloat16", "float16", "float64"])
start_option = click.option("--start", type=FILE, help="A state to start from, in place of the fixed start.")
json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")

_OVERRIDES: dict[str, tuple[type, str]] = {
    "model": (str, "A hub name or a folder."),
    "system": (str, "The system message."),
    "user": (str, "The user message."),
    "text": (str, "A plain prompt, without a chat template."),
    "temperature": (float, "T."),
    "log10_temperature": (float, "log10 of T."),
    "alpha": (float, "The strength of the first steering vector."),
}


def together(*decorators: Command) -> Command:
    """One decorator for several, which stand in this order in the help."""
    return lambda command: functools.reduce(lambda inner, outer: outer(inner), reversed(decorators), command)


def problem_options(command: Command, greedy: bool = False) -> Command:
    """The PROBLEM argument and the options that override it. The command receives a `problem`."""

    @functools.wraps(command)
    def loaded(problem: Path | None, **options: Any) -> Any:
        overrides = {name: options.pop(name) for name in _OVERRIDES}
        return command(problem=prover.Problem.load(problem, greedy=greedy, **overrides), **options)

    for name, (kind, text) in reversed(_OVERRIDES.items()):
        loaded = click.option(f"--{name.replace('_', '-')}", type=kind, help=text)(loaded)
    return click.argument("problem", type=FILE, required=False)(loaded)


def _shell_word(word: str) -> str:
    """A word with a control character is written with the escapes of bash and zsh."""
    if word.isprintable():
        return shlex.quote(word)
    plain = (
        c if c.isprintable() and c not in "'\\" else "".join(f"\\x{b:02x}" for b in os.fsencode(c))
        for c in word
    )
    return f"$'{''.join(plain)}'"


def given_problem() -> str:
    """The running command's problem and overrides, but for the temperature, as words of a shell."""
    given = click.get_current_context().params
    path = [os.path.join("." * str(file).startswith("-"), file)] if (file := given["problem"]) else []
    names = (name for name in _OVERRIDES if given[name] is not None and "temperature" not in name)
    return " ".join(map(_shell_word, [*path, *(f"--{name}={given[name]}" for name in names)]))


def guard(*inputs: object) -> "Outputs":
    """The guard of the running command's outputs. It knows `inputs`, and every parameter of type FILE."""
    from prover.files.outputs import Outputs

    context = click.get_current_context()
    given = [context.params.get(p.name or "") for p in context.command.params if p.type is FILE]
    return Outputs([*inputs, *(f for item in given for f in (item if isinstance(item, tuple) else [item]))])


def scheduler_option(command: Command) -> Command:
    """--scheduler. The command receives an `executor`, which is None for local processes."""

    @click.option("--scheduler", metavar="ADDRESS", help="Spread the work over this Dask cluster.")
    @functools.wraps(command)
    def connected(scheduler: str | None, **options: Any) -> Any:
        from witnesses.system.cluster import cluster

        with cluster(scheduler) as executor:
            return command(executor=executor, **options)

    return connected


def finish(report: dict[str, Any] | str, succeeded: bool = True) -> NoReturn:
    """Print a JSON object or a text, and end with the exit status 0 or 1."""
    click.echo(report if isinstance(report, str) else json.dumps(report, default=os.fspath))
    click.get_current_context().exit(0 if succeeded else 1)
