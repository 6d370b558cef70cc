"""Commands that set a fleet up and look at it."""

import json
import os
import time
from contextlib import suppress

import click

from coordinator.cli.opening import opened
from edge_agent.host.command import as_json, log_to_terminal


@click.command()
@click.option(
    "--listen", metavar="HOST:PORT", help="Where the embedded broker listens.  [default: 127.0.0.1:1883]"
)
@click.option("--broker", metavar="URL", help="Use this broker in place of the embedded one.")
@click.option("--address", metavar="HOST:PORT", help="What devices dial; needed with 0.0.0.0.")
def init(listen: str | None, broker: str | None, address: str | None) -> None:
    """Make a fleet's keys and database."""
    from coordinator.home import Home
    from coordinator.store.store import Store

    home = Home()
    listen = None if broker else listen or "127.0.0.1:1883"
    fleet = home.create(broker=address or broker or listen or "", listen=listen, entropy=os.urandom)
    with Store(home.path):
        click.echo(
            f"Made fleet {fleet.trust.fleet} in {home.path}. Next: `edgefed serve` and `edgefed invite`."
        )


@click.command()
def serve() -> None:
    """Run the coordinator, and the embedded broker if the fleet uses it."""
    from coordinator import serve
    from coordinator.home import Home

    log_to_terminal()
    with suppress(KeyboardInterrupt):
        serve.serve(Home())


@click.command()
@click.option(
    "--uses", type=click.IntRange(1, 10**9), default=1, show_default=True, help="How many devices it admits."
)
@click.option("--allow-unmasked", is_flag=True, help="Let these devices join tasks with `masking = false`.")
def invite(uses: int, allow_unmasked: bool) -> None:
    """Print a token for `edge-agent enroll`."""
    from coordinator.fleet.invitations import make_token
    from edge_agent.core.policy import Policy
    from edge_agent.core.protocol.certificates import InvitationTerms

    with opened() as (home, store):
        terms = InvitationTerms(uses, time.time() + 7 * 86_400)
        token = make_token(
            home.fleet(), home.authority_key(), terms, Policy(require_masking=not allow_unmasked), os.urandom
        )
        store.devices.add_invitation(token.invitation.id, terms)
    click.echo(token)


@click.command()
@as_json
def status(as_json: bool) -> None:
    """Show the fleet, and what each task waits for."""
    from coordinator.cli.render import render_status
    from coordinator.overview import fleet_status

    with opened() as (home, store):
        facts = fleet_status(home, store)
    click.echo(json.dumps(facts, indent=2) if as_json else render_status(facts))


@click.command()
@as_json
def devices(as_json: bool) -> None:
    """List the devices."""
    from coordinator.cli.render import render_devices
    from coordinator.overview import list_devices

    with opened() as (home, store):
        rows = list_devices(home, store)
    click.echo(json.dumps(rows, indent=2) if as_json else render_devices(rows))
