"""`exportjobs migrate`."""

import click

from exportjobs.cli.target import existing, on_store
from exportjobs.manager import Manager


@click.command()
@on_store
def migrate(manager: Manager) -> None:
    """Bring the store's schema up to date now. Otherwise the first process to use the store does that."""
    store = existing(manager).store
    before = store.version()
    store.check_writable()
    after = store.version()
    click.echo(f"The store has schema version {after}{'' if after == before else f', up from {before}'}.", err=True)
