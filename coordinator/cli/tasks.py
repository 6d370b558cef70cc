"""Commands about a fleet's tasks."""

from pathlib import Path

import click

from coordinator.cli.common import PATH, opened


@click.command()
@click.argument("task_file", metavar="TASK.toml", type=PATH)
@click.option("--wait", is_flag=True, help="Show progress until the task ends.")
@click.option("--dry-run", is_flag=True, help="Only say what it would cost in bytes and privacy.")
@click.option(
    "--devices",
    type=click.IntRange(1),
    help="For --dry-run: the size of the fleet.  [default: those enrolled]",
)
def submit(task_file: Path, wait: bool, dry_run: bool, devices: int | None) -> None:
    """Check a task, compile its model and queue it."""
    from coordinator.cli.watching import watch_task
    from coordinator.home import Home
    from coordinator.submission import read_submission

    submission = read_submission(task_file)
    if dry_run:
        if not devices and Home().exists:
            with opened() as (_, store):
                devices = store.devices.count_with(submission.task.cohort.labels)
        click.echo(submission.forecast(devices or 0))
        return
    with opened() as (home, store):
        task_id, name = submission.store(store), submission.task.name
        click.echo(f"Submitted {name}." + ("" if wait else " `edgefed status` shows how it goes."))
        if wait:
            watch_task(home, store, task_id)


@click.command()
@click.argument("name")
@click.option("--out", metavar="RUN", type=PATH, required=True, help="The folder to write.")
def results(name: str, out: Path) -> None:
    """Save a task's latest model and its rounds."""
    from coordinator.cli.render import render_summary
    from coordinator.results import write_results
    from edge_agent.core.settings import require

    with opened() as (_, store):
        task = store.tasks.named(name)
        require(task.round > 0, f"{name} has finished no round yet. `edgefed status` says what it waits for.")
        click.echo(render_summary(write_results(store, task.id, out), out))
