"""Commands about a fleet's tasks."""

from pathlib import Path

import click

from coordinator.cli.common import PATH, opened


@click.command()
@click.argument("task_file", metavar="TASK.toml", type=PATH)
@click.option("--wait", is_flag=True, help="Show progress until the task ends.")
def submit(task_file: Path, wait: bool) -> None:
    """Check a task, compile its model and queue it."""
    from coordinator.overview import NOT_SERVING
    from coordinator.progress import Progress, require_finished
    from coordinator.submission import read_submission
    from edge_agent.host.files import is_held

    with opened() as (home, store):
        submission = read_submission(task_file)
        task_id, name = submission.store(store), submission.task.name
        click.echo(f"Submitted {name}." + ("" if wait else " `edgefed status` shows how it goes."))
        if wait:
            with Progress(store, task_id) as progress:
                require_finished(progress.follow(lambda _: None if is_held(home.lock) else NOT_SERVING))
            click.echo(f"{name} has finished. `edgefed results` saves its model.")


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
