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
    """Check a training task or a query, and queue it."""
    from coordinator.home import Home
    from coordinator.submission import note_unused_simulation, read_submission

    submission = read_submission(task_file)
    note_unused_simulation(submission)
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
            from coordinator.cli.watching import watch_task
            from coordinator.overview import summarise

            watch_task(home, store, task_id)
            click.echo(f"{name} has finished. `edgefed results {name}` saves what it found.")
            if warning := summarise(store, task_id).get("warning"):
                click.echo(warning, err=True)


@click.command()
@click.argument("name")
@click.option("--out", metavar="RUN", type=PATH, help="The folder to write.  [default: runs/NAME]")
def results(name: str, out: Path | None) -> None:
    """Save a task's latest model, or a query's results."""
    from coordinator.cli.render import render_summary
    from coordinator.results import write_results

    out = out or Path("runs", name)
    with opened() as (_, store):
        summary = write_results(store, store.tasks.named(name).id, out)
    if "figures" in summary:
        from coordinator.query_output import render_bars

        click.echo(render_bars(summary))
    click.echo(render_summary(summary, out))
