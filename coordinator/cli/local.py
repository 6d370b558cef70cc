"""Commands that need no fleet."""

from pathlib import Path
from typing import Any

import click

from coordinator.cli.common import PATH


@click.command()
@click.argument("task_file", metavar="[TASK.toml]", type=PATH, required=False)
@click.option(
    "--data", metavar="DIR", type=PATH, help="A folder of datasets for each device; goes with TASK.toml."
)
@click.option("--broker", metavar="URL", help="Use this broker in place of the embedded one.")
@click.option(
    "--out", metavar="RUN", type=PATH, default="runs/demo", show_default=True, help="The folder to write."
)
def demo(task_file: Path | None, data: Path | None, broker: str | None, out: Path) -> None:
    """Run a real fleet on this machine, a process a device.

    Without TASK.toml, ten devices learn to read handwritten digits.
    """
    if (task_file is None) != (data is None):
        raise click.UsageError("TASK.toml and --data go together. Give both, or neither for the digits.")
    from coordinator.cli.render import render_summary
    from coordinator.simulation.demo import demo, demo_digits
    from coordinator.submission import note_unused_simulation, read_submission

    if task_file and data:
        note_unused_simulation(submission := read_submission(task_file))
        summary = demo(submission, data, out, broker=broker)
    else:
        summary = demo_digits(out, broker=broker)
    click.echo(render_summary(summary, out))


@click.command()
@click.argument("task_file", metavar="TASK.toml", type=PATH)
@click.option("--data", metavar="DIR", type=PATH, required=True, help="A folder of datasets for each device.")
@click.option("--out", metavar="RUN", type=PATH, required=True, help="The folder to write.")
@click.option(
    "--seed", type=int, help="Repeat a run exactly. Left out, one is drawn and saved in result.json."
)
@click.option("--workers", type=click.IntRange(1), help="Processes to use.  [default: one for each core]")
@click.option("--cluster", metavar="ADDRESS", help="Run the devices on the workers of this Dask scheduler.")
@click.option(
    "--skip-crypto",
    is_flag=True,
    help="Leave out signatures, encryption and masks: the same model, sooner.",
)
def simulate(task_file: Path, data: Path, out: Path, **options: Any) -> None:
    """Run a fleet of many devices in memory."""
    from coordinator.cli.render import render_summary
    from coordinator.simulation.simulate import simulate

    summary = simulate(task_file, data, out, **options)
    click.echo(render_summary(summary, out))
