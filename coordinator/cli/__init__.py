"""The `edgefed` command. Each subcommand imports what it needs, so that `--help` is quick."""

import sys

import click

from coordinator.cli import (
    control,
    devices,
    experiments,
    fleet,
    keeping,
    local,
    models,
    queries,
    releases,
    tasks,
)
from coordinator.store.outage import Outage
from edge_agent.host.command import run_command


@click.group()
@click.version_option(package_name="edgefed")
def cli() -> None:
    """Train models across a fleet of devices, whose data stays where it is.

    `edgefed demo` shows it all on this machine. A real fleet's keys and database are in $EDGEFED_HOME.
    """


for module in (fleet, keeping, devices, tasks, queries, control, releases, models, local, experiments):
    for command in vars(module).values():
        if isinstance(command, click.Command):
            cli.add_command(command)


def main() -> None:
    try:
        run_command(cli)
    except Outage as outage:
        sys.exit(f"Error: {outage}")
    except ModuleNotFoundError as error:
        sys.exit(f"Error: {error.name} is missing. Install edgefed with its [coordinator] extra.")
