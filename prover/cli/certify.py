"""`certify`: one entry for each kind of theorem."""

import functools
import json
from pathlib import Path
from typing import Any

import click

import prover
from prover.cli.options import (
    FILE,
    OUTPUT,
    Command,
    guard,
    json_option,
    problem_options,
    scheduler_option,
    start_option,
    together,
)
from prover.runtime.errors import BadInput
from witnesses.statements.display import printable


@click.group()
def certify() -> None:
    """Prove a theorem and write its archive."""


def _saved(result: "prover.Result", output: Path) -> Path:
    """Save the archive: at `output`, or beside it if what is there by now may not be replaced."""
    from prover.files import outputs

    try:
        result.save(output)
    except outputs.Occupied:
        result.save(output := outputs.beside(output, "new" if result.proved else "partial"))
    return output


def _scope(result: "prover.Result") -> str:
    if any(orbit.logit_tolerance for orbit in getattr(result.facts, "orbits", ())):
        return "F is the exact real-number map. `orbitproof replay` measures a real run's errors."
    return "The theorem is about the exact real-number map."


def theorem(name: str, summary: str, *own: Command, greedy: bool = False, renamed: Command = dict) -> None:
    """Add `certify NAME`, which calls `prover.certify_NAME`, and for a --plot `prover.plot_NAME`.

    Its `own` options are that function's arguments, once they are `renamed`. If `greedy`, T may be left out.
    """

    @certify.command(name, help=summary)
    @functools.partial(problem_options, greedy=greedy)
    @click.option("-o", "--output", type=OUTPUT, required=True, help="The archive to write.")
    @together(json_option, scheduler_option, *own)
    def command(output: Path, as_json: bool, plot: Path | None = None, **options: Any) -> None:
        from prover.files import outputs
        from prover.files.reading import reading

        declared = guard(*options["problem"].files())
        declared.file(output, outputs.ARCHIVE)
        if plot:
            declared.file(plot, outputs.PICTURE)
        result = getattr(prover, f"certify_{name}")(progress=True, **renamed(**options))
        saved = str(_saved(result, output)) if result.archive else None
        if as_json:
            click.echo(json.dumps(result.json() | {"archive": saved}))
        else:
            click.echo("proved" if result.proved else f"not proved: {printable(result.reason)}")
            if saved:
                click.echo(f"{result.words()}\n{_scope(result)}\nArchive: {printable(saved)}")
        if plot and saved:
            with reading(f"the archive is saved, but {plot} cannot be drawn", Exception):
                getattr(prover, f"plot_{name}")(result, plot)
        click.get_current_context().exit(0 if result.proved else 1)


def _goals(goal: tuple[str, ...], goal_id: tuple[int, ...], **options: Any) -> dict[str, Any]:
    if not goal and not goal_id:
        raise BadInput("give a goal, with --goal or --goal-id")
    return options | {"goals": [*goal, *goal_id]}


def _near_tokens(near_tokens: str | None, **options: Any) -> dict[str, Any]:
    if near_tokens is None:
        return options
    from prover.experiments.loops import token_centers
    from prover.files.reading import reading

    with reading("--near-tokens takes token ids between commas"):
        ids = [int(word) for word in near_tokens.strip("[] ").split(",")]
    return options | {"centers": [*options["centers"], token_centers(options["problem"], ids)]}


_tolerance_options = together(
    click.option(
        "--tolerance/--no-tolerance",
        default=True,
        help="Also prove which errors the tokens survive.  [default: yes]",
    ),
    click.option(
        "--state-tolerance", type=float, help="Seek the largest logit error for about this state error."
    ),
)
_branch_options = together(
    click.option(
        "--vary",
        metavar="NAME",
        required=True,
        help="temperature, log10_temperature, alpha, alpha2, ..., memory or blend.",
    ),
    click.option("--period", type=int, help="The primitive period of the orbit."),
    click.option("--centers", type=FILE, help="Rough states of the orbit, one row a phase."),
)

theorem(
    "orbit",
    "Prove a periodic orbit, its stability and its tokens.",
    _tolerance_options,
    click.option("--period", type=int, help="The primitive period to prove."),
    click.option("--centers", type=FILE, multiple=True, help="Rough states, one row a phase. May repeat."),
    click.option("--near-tokens", metavar="ID,ID,...", help="Take these tokens' embeddings as rough states."),
    renamed=_near_tokens,
)
theorem(
    "fate",
    "Prove where a start ends up, and every token on the way.",
    _tolerance_options,
    start_option,
    click.option(
        "--steps", type=int, help="Wait so long for the exact trajectory to settle, whatever float64 does."
    ),
)
theorem(
    "shadow",
    "Prove that an exact trajectory stays near a float run, and what it writes.",
    click.option("--steps", type=int, help="How many steps to shadow. With --run, by default all."),
    start_option,
    click.option("--run", type=FILE, help="Your own run, one row a state, in place of that in float64."),
    click.option("--within", default=1e-3, show_default=True, help="The largest distance to accept."),
)
theorem(
    "chaos",
    "Prove a graph of coverings, and lower bounds on the entropy of the map and of its text.",
    click.option("--budget", type=int, help="Local models to spend. A larger one resumes.  [default: 40]"),
    click.option("--period", type=int, help="The period of the saddle to look for."),
    click.option("--centers", type=FILE, help="Rough states of a saddle orbit, one row a phase."),
)
theorem(
    "window",
    "Prove an attracting orbit at every value of an interval.",
    _branch_options,
    click.option("--from", "low", type=float, help="One end of the interval."),
    click.option(
        "--to", "high", type=float, help="The other end. Without both, one piece about the problem's value."
    ),
    click.option(
        "--partial/--no-partial",
        default=None,
        help="If the orbit ends early, prove the part before. By default only for a tiny model.",
    ),
)
theorem(
    "region",
    "Prove an attracting orbit at every point of a box in two parameters.",
    click.option(
        "--vary",
        type=(str, float, float),
        multiple=True,
        required=True,
        metavar="NAME LOW HIGH",
        help="A side of the box, twice, named as for `certify window`.",
    ),
    click.option("--period", type=int, help="The primitive period of the orbit."),
    click.option("--centers", type=FILE, help="Rough states of the orbit, one row a phase."),
)
_generic_option = click.option(
    "--generic/--no-generic",
    default=None,
    help="Prove only the normal form, or only a branch through the event. By default the first that works.",
)
theorem(
    "flip", "Enclose the nearest value at which a multiplier passes -1.", _branch_options, _generic_option
)
theorem("fold", "Enclose the nearest value at which two orbits meet.", _branch_options, _generic_option)
theorem(
    "cusp",
    "Enclose the point next to the problem's at which two curves of folds meet.",
    click.option("--vary", metavar="NAME", multiple=True, required=True, help="A parameter. Give two."),
    click.option("--period", type=int, help="The primitive period of the orbit."),
    click.option("--centers", type=FILE, help="Rough states of the orbit, one row a phase."),
)
theorem(
    "tipping",
    "Enclose the forecast of when the output tips. The temperature plays no part.",
    click.option("--desirable", type=FILE, required=True, help="Phrases, one a line."),
    click.option("--undesirable", type=FILE, required=True, help="Phrases, one a line."),
    click.option("--conversation", type=FILE, help="A JSON list of messages that follow the prompt."),
    click.option("--plot", type=OUTPUT, help="Draw the forecast after each turn: .png, .svg or .pdf."),
    click.option(
        "--write", default=24, show_default=True, help="Tokens of greedy decoding to show, unproved."
    ),
    greedy=True,
    renamed=lambda conversation, **options: options | {"conversation": conversation or ()},
)
theorem(
    "reach",
    "Enclose the probability that sampling writes a goal token.",
    click.option("--goal", multiple=True, metavar="TOKEN", help="The text of one token. May repeat."),
    click.option("--goal-id", multiple=True, type=int, help="A token id. May repeat."),
    click.option("--steps", type=int, required=True, help="How many tokens may be sampled."),
    click.option("--width", default=0.01, show_default=True, help="The widest interval to accept."),
    click.option("--budget", default=1024, show_default=True, help="The most states to expand."),
    click.option("--growing", is_flag=True, help="Ordinary sampling: every token stays in the context."),
    renamed=_goals,
)
theorem(
    "decode",
    "Prove what greedy decoding writes. The temperature plays no part.",
    click.option("--steps", type=int, required=True, help="How many tokens to prove."),
    click.option("--context", type=int, help="Read only the prefix and so many of the last tokens."),
    greedy=True,
)
