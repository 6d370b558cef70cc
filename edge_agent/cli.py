"""The `edge-agent` command. Each subcommand imports what it needs, so that `--help` is quick."""

import json
import os
import sys
from contextlib import suppress
from pathlib import Path

import click

from edge_agent.host.command import HELP_OPTIONS, as_json, log_to_terminal, run_command


@click.group(context_settings=HELP_OPTIONS)
@click.version_option(package_name="edgefed")
def cli() -> None:
    """Train for a fleet while this device is charging, idle and on Wi-Fi.

    The device's identity, settings and data are in $EDGE_AGENT_HOME.
    """


@cli.command()
@click.argument("token", envvar="EDGE_AGENT_TOKEN", default="-")
@click.option(
    "--timeout", type=click.FloatRange(0), default=20, show_default=True, help="Seconds to keep trying."
)
@click.option(
    "--new-identity", is_flag=True, help="Make a new key first: for a copied SD card, or after revocation."
)
def enroll(token: str, timeout: float, new_identity: bool) -> None:
    """Join a fleet with a TOKEN from `edgefed invite`.

    TOKEN may be a file that holds it. Without TOKEN, it is read from $EDGE_AGENT_TOKEN or standard input.
    """
    from edge_agent import enrol
    from edge_agent.state.home import AgentHome

    if token == "-":
        token = click.prompt("Token") if sys.stdin.isatty() else sys.stdin.read()
    elif os.path.isfile(token):  # noqa: PTH113 (A token is too long for a name, at which Path would raise.)
        token = Path(token).read_text(encoding="utf-8-sig", errors="replace")
    device = enrol.enroll(token, timeout=timeout, new_identity=new_identity)
    click.echo(f"Enrolled as device {device}. Put datasets in {AgentHome().data}, then run `edge-agent run`.")


@cli.command()
@click.option("--always", is_flag=True, help="Skip the eligibility conditions.")
def run(always: bool) -> None:
    """Take part in the fleet's work until stopped."""
    from edge_agent.agent import Agent

    log_to_terminal()
    with suppress(KeyboardInterrupt):
        Agent(always=always).run(until_rest=os.name == "posix")
        # A library can't be unloaded, so the only way to give the runtime's memory back is to start over.
        with suppress(OSError):
            os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])
        Agent(always=always).run()


@cli.command()
@as_json
def check(as_json: bool) -> None:
    """Test the conditions, runtime, data and broker, with cures."""
    from edge_agent.reports.checkup import check_up, render_checkup
    from edge_agent.state.home import AgentHome

    findings = check_up(AgentHome())
    click.echo(json.dumps(findings, indent=2) if as_json else render_checkup(findings))


@cli.command()
@as_json
def status(as_json: bool) -> None:
    """Show the device's identity, policy and totals."""
    from edge_agent.reports.activity import read_status, render_status
    from edge_agent.state.home import AgentHome

    facts = read_status(AgentHome())
    click.echo(json.dumps(facts, indent=2) if as_json else render_status(facts))


@cli.command()
@click.option("--last", type=click.IntRange(1), help="Only this many of the latest entries.")
@as_json
def history(last: int | None, as_json: bool) -> None:
    """Show what ran, what left the device and how many bytes."""
    from edge_agent.host.tables import table
    from edge_agent.reports.activity import read_budgets, read_history, render_budgets, render_history
    from edge_agent.state.home import AgentHome

    entries = read_history(AgentHome(), last)
    click.echo(json.dumps(entries, indent=2) if as_json else render_history(entries))
    if not as_json and (budgets := read_budgets(AgentHome())):
        click.echo(f"\n{table(render_budgets(budgets))}")


@cli.group()
def service() -> None:
    """Keep the agent running, with systemd or, on Termux, runit."""


@service.command()
@click.option("--start/--no-start", default=True, help="Whether to enable and start it now.")
def install(start: bool) -> None:
    """Start the agent at boot."""
    from edge_agent.service import install_service
    from edge_agent.state.home import AgentHome

    click.echo(install_service(AgentHome().path, start=start))


@service.command()
def uninstall() -> None:
    """Stop the agent and remove its service. Its home stays."""
    from edge_agent.service import uninstall_service

    click.echo(uninstall_service())


def main() -> None:
    run_command(cli, lasting=("run",))
