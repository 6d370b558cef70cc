"""The `edgefed` command. Each subcommand imports what it needs, so that `--help` is quick."""

import sys
from collections.abc import Iterable
from itertools import chain
from types import ModuleType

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
from edge_agent.host.command import HELP_OPTIONS, run_command

SECTIONS = {
    "On this machine alone": (local, experiments, models),
    "The fleet": (fleet, devices),
    "Tasks and queries": (tasks, queries, control),
    "Releases": (releases,),
    "The store": (keeping,),
}


def _commands_in(modules: Iterable[ModuleType]) -> list[click.Command]:
    return [each for module in modules for each in vars(module).values() if isinstance(each, click.Command)]


class _Sectioned(click.Group):
    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, modules in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl(
                    [(f"{each.name:13}", each.get_short_help_str(80)) for each in _commands_in(modules)]
                )


@click.group(cls=_Sectioned, commands=_commands_in(chain(*SECTIONS.values())), context_settings=HELP_OPTIONS)
@click.version_option(package_name="edgefed")
def cli() -> None:
    """Train models across a fleet of devices, whose data stays where it is.

    `edgefed demo` shows it all on this machine. A real fleet's keys and database are in $EDGEFED_HOME.
    """


def main() -> None:
    try:
        run_command(cli, lasting=("serve", "simulate"))
    except Outage as outage:
        sys.exit(f"Error: {outage}")
    except ModuleNotFoundError as error:
        sys.exit(f"Error: {error.name} is missing. Install edgefed with its [coordinator] extra.")
