"""The command tree. Commands import what is slow only when they run."""

import io
import sys
from typing import Any

import click

from audits.cli import audit, basin, receipts_line
from prover.cli.archives import publish, replay, sample, show
from prover.cli.certify import certify
from prover.cli.edits import edit, steer
from prover.cli.experiments import loops, twins
from prover.cli.numerics import follow, lyapunov, scan, trace
from prover.runtime.errors import OUT_OF_MEMORY, BadInput
from witnesses.sources.torchless import forgo_torch
from witnesses.statements.display import printable
from witnesses.system.processes import stop_workers

IN_TRANSFORMERS = {"replay", "twins"}  # the commands that may run a model there


class _Refusing(click.Group):
    """Bad input and Ctrl-C end in one line, and an exit status that is no verdict."""

    def __call__(self, *args: Any, **options: Any) -> Any:
        """Without arguments this is the program itself, which ends the process."""
        if not (args or options or IN_TRANSFORMERS.intersection(sys.argv[1:3])):
            forgo_torch()
        return super().__call__(*args, **options)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # the reader has left, and click ends quietly
        except (BadInput, OSError, ImportError) as error:
            line, status = f"error: {printable(str(error))}", 2
        except MemoryError:
            line, status = f"error: {OUT_OF_MEMORY}", 2
        except KeyboardInterrupt:
            stop_workers()
            resumes = ctx.invoked_subcommand in (
                "certify",
                "edit",
                "follow",
                "loops",
                "lyapunov",
                "scan",
                "trace",
                "twins",
            )
            advice = "; run the same command again to take up the finished work" if resumes else ""
            line, status = f"interrupted{advice}", 130
        click.echo(line, err=True)
        ctx.exit(status)


@click.group(
    cls=_Refusing,
    commands=[
        certify,
        audit,
        basin,
        show,
        publish,
        replay,
        sample,
        edit,
        scan,
        follow,
        trace,
        lyapunov,
        twins,
        loops,
        steer,
    ],
)
@click.version_option(package_name="orbitproof")
def main() -> None:
    """Prove and audit theorems about a language model that is fed its own output.

    Exit status: 0 proved or passed, 1 not proved or rejected, 2 bad input.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):  # not every encoding holds the symbols and the tokens
        sys.stdout.reconfigure(errors="backslashreplace")


@main.command()
@click.option("--clear", is_flag=True, help="Delete every entry, and the receipts of interrupted audits.")
def cache(clear: bool) -> None:
    """Say where finished work is kept and how much there is, or clear it."""
    from prover.runtime import cache as store

    if clear:
        store.clear()
    click.echo(
        f"{printable(str(store.folder()))}: {store.size() / 2**20:.0f} of {store.LIMIT_BYTES // 2**20} MiB"
    )
    click.echo(receipts_line(clear))
