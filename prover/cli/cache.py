"""`cache`."""

import click

from prover.cli.groups import main
from witnesses.statements.display import printable


@main.command()
@click.option("--clear", is_flag=True, help="Delete every entry.")
def cache(clear: bool) -> None:
    """Say where finished work is kept and how much there is, or clear it."""
    from prover.runtime import cache as store

    if clear:
        store.clear()
    click.echo(
        f"{printable(str(store.folder()))}: {store.size() / 2**20:.0f} of {store.LIMIT_BYTES // 2**20} MiB"
    )
