"""Commands that set a fleet up, run it and move it."""

import logging
import os
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

import click

from coordinator.cli.common import PATH, database_option, opened, show
from edge_agent.host.command import as_json, log_to_terminal


def _broker_options(command: Callable[..., None]) -> Callable[..., None]:
    options = (
        click.option(
            "--listen",
            metavar="HOST:PORT",
            help="Where the embedded broker listens. A port alone means loopback. Beyond that it uses TLS.",
        ),
        click.option("--broker", metavar="URL", help="Use this broker in place of the embedded one."),
        click.option(
            "--address", metavar="HOST:PORT", help="What devices dial, if it differs; needed with 0.0.0.0."
        ),
        click.option(
            "--ca",
            metavar="FILE|system|fleet",
            help="Who vouches for --broker.  [default: system if its URL has a user name, else fleet]",
        ),
    )
    for option in reversed(options):
        command = option(command)
    return command


@click.command()
@_broker_options
@click.option("--authority", metavar="FILE", type=PATH, help="Write the authority key here, not in the home.")
@database_option
def init(authority: Path | None, database: str | None, **broker: str | None) -> None:
    """Make a fleet's keys and database.

    With no options, the embedded broker listens on 127.0.0.1:1883.
    """
    from coordinator.home import Home
    from coordinator.home.addresses import choose_broker, is_loopback
    from coordinator.store.store import Store, make_store_at
    from edge_agent.transport.broker_url import BrokerUrl

    home, settings = Home(), choose_broker(**broker)
    if database is not None and not home.exists:
        make_store_at(database, home.path)
    fleet = home.create(settings, os.urandom, authority_file=authority)
    with Store(home.path):
        click.echo(
            f"Made fleet {fleet.trust.fleet} in {home.path}. "
            f"Devices will dial {BrokerUrl.parse(fleet.broker.address)}."
        )
    if not (url := BrokerUrl.parse(fleet.broker.address)).uses_tls and not is_loopback(url.host):
        click.echo(
            "That has no TLS. Messages are still encrypted, but a password and who takes part can be seen.",
            err=True,
        )
    own_mosquitto = fleet.brokers[0].mutual and not fleet.broker.listen
    click.echo(
        f"Next: {'`edgefed broker-config`, ' if own_mosquitto else ''}`edgefed serve` and `edgefed invite`."
    )


@click.command()
@click.option(
    "--dashboard",
    metavar="HOST:PORT",
    help="Also serve pages, a JSON API and metrics. "
    "Beyond loopback, it needs $EDGEFED_DASHBOARD_TOKEN and TLS.",
)
@click.option("--dashboard-cert", metavar="FILE", type=PATH, help="The dashboard's TLS certificate, as PEM.")
@click.option("--dashboard-key", metavar="FILE", type=PATH, help="Its key, if that is in another file.")
@click.option("--json-logs", is_flag=True, help="Log a JSON object on each line.")
@click.option("--standby", is_flag=True, help="If another `serve` runs on this store, wait and take over.")
@click.option(
    "--transfer-memory",
    metavar="MIB",
    type=click.IntRange(1, 1 << 20),
    default=32,
    show_default=True,
    help="For uploads in flight, and as much for downloads. More lets more slow links work at once.",
)
@click.option("--cluster", metavar="ADDRESS", help="Unmask large sums on the workers of this Dask scheduler.")
def serve(
    standby: bool,
    cluster: str | None,
    transfer_memory: int,
    dashboard: str | None,
    dashboard_cert: Path | None,
    dashboard_key: Path | None,
    json_logs: bool,
) -> None:
    """Run the coordinator, and its embedded broker if any."""
    from coordinator import serve
    from coordinator.dashboard.access import TOKEN_VARIABLE, choose_access
    from coordinator.dashboard.process import running_dashboard
    from coordinator.home import Home
    from coordinator.store.location import require_store

    if dashboard is None and (dashboard_cert or dashboard_key):
        raise click.UsageError("--dashboard-cert and --dashboard-key go with --dashboard HOST:PORT.")
    log_to_terminal(as_json=json_logs)
    home, token = Home(), os.environ.get(TOKEN_VARIABLE, "")
    home.fleet()
    require_store(home.path)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        if dashboard is not None:
            access = choose_access(dashboard, token=token, certificate=dashboard_cert, key=dashboard_key)
            url = stack.enter_context(running_dashboard(home, access, json_logs=json_logs))
            logging.getLogger(__name__).info("Dashboard: %s", url)
        serve.serve(home, standby=standby, transfer_bytes=transfer_memory * 2**20, cluster=cluster)


@click.command()
@as_json
def status(as_json: bool) -> None:
    """Show the fleet, and what each task and release waits for."""
    from coordinator.cli.render import render_status
    from coordinator.overview import fleet_status

    with opened() as (home, store):
        show(fleet_status(home, store), render_status, as_json=as_json)


@click.command("broker-config")
@click.option(
    "--out", metavar="DIR", type=PATH, help="The folder to write.  [default: mosquitto, in the home]"
)
def broker_config(out: Path | None) -> None:
    """Write the fleet's TLS and topic rules for Mosquitto.

    It prints the path of the configuration.
    """
    from coordinator.fleet.mosquitto import write_mosquitto_config
    from coordinator.fleet.signatory import Signatory

    with opened() as (home, store):
        fleet, folder = home.fleet(), (out or home.path / "mosquitto").resolve()
        write_mosquitto_config(folder, fleet, Signatory.of(home), store.devices.revoked())
        home.save(replace(fleet, mosquitto_folder=str(folder)))
    click.echo(folder / "mosquitto.conf")
    click.echo(
        "Give that file to `mosquitto -c`. `edgefed serve` keeps its certificate and rules up to date.",
        err=True,
    )
    if (broker := fleet.next_broker or fleet.broker).listen:
        click.echo(
            f"To turn the embedded broker off: `edgefed move --broker {broker.connect} --address "
            f"{broker.address} --now`.",
            err=True,
        )


@click.command()
@_broker_options
@click.option(
    "--finish", is_flag=True, help="Switch to the address that was announced, if every device knows it."
)
@click.option("--now", is_flag=True, help="Switch without waiting for the devices or trying the broker.")
@click.option("--cancel", is_flag=True, help="Stay at the present address.")
def move(finish: bool, now: bool, cancel: bool, **broker: str | None) -> None:
    """Move the fleet to another address or broker.

    Announce it with the options of `init`, wait until `status` says that the devices know, then --finish.
    """
    from coordinator.home.addresses import choose_broker
    from coordinator.overview import move_status
    from edge_agent.core.settings import require

    with opened() as (home, store):
        fleet = home.fleet()
        if any(broker.values()):
            listen = broker["listen"] or (None if broker["broker"] else fleet.broker.listen)
            require(
                bool(listen or broker["broker"]),
                "Name the new broker with --broker URL or --listen HOST:PORT.",
            )
            fleet = replace(fleet, next_broker=choose_broker(**broker | {"listen": listen}))
        require(
            fleet.next_broker is not None, "No move has been announced. Give --address, --listen or --broker."
        )
        progress = move_status(fleet, store)
        if cancel:
            fleet, outcome = replace(fleet, next_broker=None), "The fleet stays where it is."
        elif fleet.next_broker and (finish or now):
            require(
                now or not progress["untold"],
                f"{progress['untold']} devices haven't heard of the move, and would have to enrol again. "
                "Wait for them, revoke them, or add --now.",
            )
            if not now:
                from coordinator.serve import require_reachable

                require_reachable(home, fleet.next_broker)
            fleet, outcome = (
                replace(fleet, broker=fleet.next_broker, next_broker=None),
                f"Moved to {progress['to']}.",
            )
        else:
            outcome = f"Announced {progress['to']}. Once the devices know, run `edgefed move --finish`."
        home.save(fleet)
    click.echo(outcome)
