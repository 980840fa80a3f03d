"""`exportjobs keys`."""

import click

from exportjobs.cli.tables import json_option, print_json, print_table
from exportjobs.cli.target import existing, on_store, store_place
from exportjobs.errors import InvalidRequest, unknown
from exportjobs.manager import Manager
from exportjobs.results import links
from exportjobs.store import credentials
from exportjobs.tasks.submission import owner_name


@click.group()
def keys() -> None:
    """Create, list and revoke API keys."""


@keys.command()
@click.argument("owner")
@click.option(
    "--admin", is_flag=True, help="It may also list, read, cancel and erase anyone's job, and read the metrics."
)
@on_store
def create(manager: Manager, owner: str, admin: bool) -> None:
    """Make a key for OWNER and print it. Only its hash is kept."""
    is_new = not manager.store.exists()
    if not is_new:
        existing(manager)
    click.echo(credentials.create_key(manager.store, owner_name(owner), admin))
    if is_new:  # Name the new store, in case the user meant another.
        click.echo(f"Made a new job store in {store_place(manager)}.", err=True)


@keys.command("list")
@json_option
@on_store
def list_keys(manager: Manager, as_json: bool) -> None:
    """List the keys, by their first characters."""
    found = credentials.list_keys(existing(manager).store)
    if as_json:
        print_json(found)
    elif found:
        rows = [(key.id, key.owner, "yes" if key.admin else "no", key.created_at, key.revoked_at) for key in found]
        print_table([("ID", "OWNER", "ADMIN", "CREATED", "REVOKED"), *rows])
    else:
        click.echo("No keys.", err=True)


@keys.command()
@click.argument("key")
@on_store
def revoke(manager: Manager, key: str) -> None:
    """Revoke KEY, given whole or by its id. When this returns, every process refuses it."""
    store = existing(manager).store
    key_id = "_".join(key.strip().lower().split("_")[:2])
    if key_id not in (known := [each.id for each in credentials.list_keys(store)]):
        raise InvalidRequest(unknown("key", key_id, known))
    credentials.revoke_key(store, key_id)
    click.echo(f"Revoked {key_id}.", err=True)


@keys.command("revoke-all")
@on_store
def revoke_all(manager: Manager) -> None:
    """Revoke every key, and replace the secrets that sign links and webhooks. Run this after restoring a backup."""
    credentials.revoke_all(existing(manager).store)
    click.echo("Every earlier key, link and webhook secret is now refused. Make new keys with `keys create`.", err=True)


@keys.command("rotate-links")
@on_store
def rotate_links(manager: Manager) -> None:
    """Replace the secret that signs download links. Every link given out so far stops working."""
    credentials.rotate_secret(existing(manager).store, links.SECRET)
    click.echo("Earlier links no longer work; each job's status has a fresh one.", err=True)
