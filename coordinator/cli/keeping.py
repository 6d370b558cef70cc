"""Commands that back the store up, restore it, and keep it small."""

import time
from pathlib import Path

import click

from coordinator.cli.common import LIFETIME, PATH, database_option, opened
from edge_agent.host.tables import duration, local_time, size


@click.command()
@click.argument("file", type=PATH)
def backup(file: Path) -> None:
    """Write the fleet's keys, records and models to a file.

    The file must be new. `serve` may go on running.
    """
    from coordinator.store.backup import back_up

    with opened() as (home, store):
        label = back_up(home, store, file)
    click.echo(
        f"Backed up the fleet as of {local_time(label.taken)} to {file} ({size(file.stat().st_size)})."
    )
    click.echo("It holds the fleet's private keys, so keep it safe.")


@click.command()
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@database_option
@click.option("--replace", is_flag=True, help="Set aside the fleet that the home holds.")
def restore(file: Path, database: str | None, replace: bool) -> None:
    """Make a home from a backup. Devices follow it once `serve` runs."""
    from coordinator.home import Home
    from coordinator.store import backup

    label, aside = backup.restore(Home(), file, url=database, replace=replace)
    date = time.strftime("%Y-%m-%d %H:%M:%S %Z", time.localtime(label.taken))
    with opened() as (home, store):
        click.echo(f"Restored fleet {home.fleet().trust.fleet} to {store.database.name}.")
    if aside:
        click.echo(f"What the home held is in {aside}.")
    click.echo(
        f"Revocations made after {date} are lost: repeat them with `edgefed revoke` before `edgefed serve`.\n"
        "Devices that enrolled after that must enrol again."
    )


@click.command()
@click.argument("keep", metavar="[TIME|forever]", required=False)
@click.option("--dry-run", is_flag=True, help="List what would be deleted now, and change nothing.")
def retention(keep: str | None, dry_run: bool) -> None:
    """Show or set how long old models are kept, such as 90d.

    They are those of ended tasks, and released versions that were rolled back or have been replaced twice.
    """
    seconds = None if keep in (None, "forever") else LIFETIME.convert(keep, None, None)
    with opened() as (_, store):
        seconds = seconds if keep else store.retention.seconds()
        if dry_run:
            due = [] if seconds is None else store.retention.due(before=time.time() - seconds)
            click.echo("\n".join(f"Would delete {name}." for name in due) or "Nothing would be deleted now.")
            return
        if keep:
            store.retention.keep_for(seconds)
            for name in store.retention.apply(time.time()):
                click.echo(f"Deleted {name}.")
        span = "ever" if seconds is None else duration(seconds)
        click.echo(f"Old models are kept for {span}. All models take {size(store.files.total_bytes())}.")
