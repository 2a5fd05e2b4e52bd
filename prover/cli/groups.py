"""The groups with which each command registers."""

import io
import sys
from typing import Any

import click

from prover.runtime.errors import OUT_OF_MEMORY, BadInput
from witnesses.statements.display import printable


class _Refusing(click.Group):
    """Bad input and Ctrl-C end in one line, and an exit status that is no verdict."""

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (BadInput, OSError, ImportError) as error:
            line, status = f"error: {printable(str(error))}", 2
        except MemoryError:
            line, status = f"error: {OUT_OF_MEMORY}", 2
        except KeyboardInterrupt:
            from witnesses.system.processes import stop_workers

            stop_workers()
            resumes = ctx.invoked_subcommand in ("certify", "edit", "follow", "scan")
            line, status = (
                "interrupted" + "; run the same command again to take up the finished work" * resumes,
                130,
            )
        click.echo(line, err=True)
        ctx.exit(status)


@click.group(cls=_Refusing)
@click.version_option(package_name="orbitproof")
def main() -> None:
    """Prove and audit theorems about a language model that is fed its own output.

    Exit status: 0 proved or passed, 1 not proved or rejected, 2 bad input.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):  # not every encoding holds the symbols and the tokens
        sys.stdout.reconfigure(errors="backslashreplace")


@main.group()
def certify() -> None:
    """Prove a theorem and write its archive."""
