"""`exportjobs migrate`."""

import click

from exportjobs.cli.target import existing, on_store
from exportjobs.manager import Manager


@click.command()
@on_store
def migrate(manager: Manager) -> None:
    """Bring the store's schema up to date now. Otherwise the service does that as it starts."""
    store = existing(manager, may_migrate=True).store
    before = store.version()
    store.check_writable()
    after = store.version()
    click.echo(f"The store has schema version {after}{'' if after == before else f', up from {before}'}.", err=True)
