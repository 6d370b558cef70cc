"""Commands that pause, resume, extend and end work."""

from typing import TYPE_CHECKING

import click

from coordinator.cli.common import opened
from edge_agent.core.errors import EdgefedError

if TYPE_CHECKING:
    from coordinator.store.store import Store

_which = click.option(
    "--only", type=click.Choice(["task", "release"]), help="If a task and a release share the name."
)


@click.command()
@click.argument("name")
@_which
def pause(name: str, only: str | None) -> None:
    """Hold a task, or a release, where it is."""
    with opened() as (_, store):
        click.echo(f"Paused the {_switch(store, name, only, 'running', 'paused')} {name}.")


@click.command()
@click.argument("name")
@_which
def resume(name: str, only: str | None) -> None:
    """Go on with a paused task or release."""
    with opened() as (_, store):
        click.echo(f"Resumed the {_switch(store, name, only, 'paused', 'running')} {name}.")


@click.command()
@click.argument("name")
def cancel(name: str) -> None:
    """End a task. Its results so far are kept."""
    from coordinator.store.tables import State
    from coordinator.store.tasks import UNFINISHED

    with opened() as (_, store):
        if not store.history.find(name) and store.releases.all(name):
            raise EdgefedError(f"{name} is a release. To end it, use `edgefed rollback {name}`.")
        task = store.tasks.named(name)
        if not store.tasks.change(task.id, while_in=UNFINISHED, state=State.CANCELLED, detail=""):
            raise EdgefedError(
                f"The task {name} is already {task.state}. To end a release, use `edgefed rollback`."
            )
    click.echo(f"Cancelled {name}.")


@click.command()
@click.argument("name")
@click.option("--rounds", type=click.IntRange(1, 1_000_000), required=True, help="How many more.")
@click.option("--wait", is_flag=True, help="Show progress until the task ends.")
def extend(name: str, rounds: int, wait: bool) -> None:
    """Give a task more rounds, even if it has finished."""
    with opened() as (home, store):
        task = store.tasks.named(name)
        click.echo(f"{name} now has {store.tasks.extend(task, rounds)} rounds.")
        if wait:
            from coordinator.cli.watching import watch_task

            watch_task(home, store, task.id)


def _switch(store: "Store", name: str, only: str | None, before: str, after: str) -> str:
    """Returns which kind of thing it was."""
    from coordinator.store.tables import State

    tasks = [
        row for row in store.tasks.all() if (row.name, row.state) == (name, before) and only != "release"
    ]
    releases = [row for row in store.releases.all(name) if row.state == before and only != "task"]
    if tasks and releases:
        raise EdgefedError(
            f"Both a task and a release named {name!r} are {before}. Add --only task or --only release."
        )
    if tasks and store.tasks.change(tasks[0].id, while_in=[State(before)], state=after, detail=""):
        return "task"
    if releases and store.releases.change(releases[0], state=after, detail=""):
        return "release"
    raise EdgefedError(
        f"No {only or 'task or release'} named {name!r} is {before}. `edgefed status` lists them."
    )
