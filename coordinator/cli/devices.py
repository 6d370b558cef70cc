"""Commands about who belongs to the fleet."""

import os
import time
from pathlib import Path
from typing import Any

import click

from coordinator.cli.common import LABEL, LIFETIME, PATH, labels_option, opened, show
from edge_agent.host.command import as_json


@click.command()
@click.option(
    "--uses", type=click.IntRange(1, 10**9), default=1, show_default=True, help="How many devices it admits."
)
@click.option("--expires", type=LIFETIME, default="7d", show_default=True, help="How long it stays valid.")
@labels_option("A label for the devices that it admits.")
@click.option(
    "--policy", metavar="FILE", type=PATH, help="The devices' default policy: a TOML file with [policy]."
)
@click.option("--allow-unmasked", is_flag=True, help="Let these devices join tasks with `masking = false`.")
@click.option("--allow-exact", is_flag=True, help="Let these devices answer queries without noise.")
@click.option(
    "--authority", metavar="FILE", type=PATH, help="The fleet's authority key, if it isn't in the home."
)
def invite(
    uses: int,
    expires: float,
    labels: tuple[str, ...],
    policy: Path | None,
    allow_unmasked: bool,
    allow_exact: bool,
    authority: Path | None,
) -> None:
    """Print a token for `edge-agent enroll`."""
    from dataclasses import replace

    from coordinator.fleet.invitations import make_token, read_policy
    from coordinator.home import Home
    from coordinator.store.location import has_store
    from edge_agent.core.identity.certificates import InvitationTerms

    if len(labels) > 32:
        raise click.UsageError("An invitation takes at most 32 labels.")
    defaults = read_policy(policy)
    if allow_unmasked:
        defaults = replace(defaults, require_masking=False)
    if allow_exact:
        defaults = replace(defaults, allow_exact=True)
    home, terms = Home(), InvitationTerms(uses, time.time() + expires, tuple(sorted(set(labels))))
    token = make_token(home.fleet(), home.authority_key(authority), terms, defaults, os.urandom)
    if has_store(home.path):  # Away from the server, a home holds only fleet.toml.
        with opened() as (_, store):
            store.devices.add_invitation(token.invitation.id, terms)
    click.echo(token)


@click.command()
@as_json
def invitations(as_json: bool) -> None:
    """List the invitations."""
    from coordinator.cli.render import render_invitations
    from coordinator.overview import list_invitations

    with opened() as (_, store):
        show(list_invitations(store), render_invitations, as_json=as_json)


@click.command()
@click.option("--search", metavar="TEXT", default="", help="Look in ids, labels, platforms and versions.")
@labels_option("Only devices with this label.")
@click.option(
    "--state", type=click.Choice(["online", "offline", "eligible", "ineligible", "revoked", "cloned"])
)
@click.option(
    "--platform", metavar="TEXT", default="", help="Only platforms that contain this, such as android."
)
@click.option("--model", metavar="NAME", default="", help="Only devices that have this model installed.")
@as_json
def devices(
    search: str, labels: tuple[str, ...], state: Any, platform: str, model: str, as_json: bool
) -> None:
    """List the devices, and why any isn't eligible."""
    from coordinator.cli.render import render_devices
    from coordinator.overview import DeviceFilter, list_devices

    with opened() as (_, store):
        rows = list_devices(store, DeviceFilter(search, state, labels, platform, model))
    show(rows, render_devices, as_json=as_json)


@click.command()
@click.argument("name", metavar="ID|TOKEN")
@click.option(
    "--with-devices", is_flag=True, help="For an invitation: also revoke the devices that it admitted."
)
def revoke(name: str, with_devices: bool) -> None:
    """Shut out a device, or close an invitation, for good."""
    from edge_agent.core.protocol.token import Token

    with opened() as (_, store):
        if len(name) > 64:  # An invitation made off the server is unknown here until its first use.
            token = Token.parse(name)
            store.devices.add_invitation(name := token.invitation.id, token.terms)
        click.echo(store.devices.revoke(name, with_devices=with_devices))


@click.command()
@click.argument("device")
@click.option("--add", type=LABEL, multiple=True)
@click.option("--remove", type=LABEL, multiple=True)
def label(device: str, add: tuple[str, ...], remove: tuple[str, ...]) -> None:
    """Change a device's labels."""
    with opened() as (_, store):
        click.echo(
            f"{device}: {', '.join(store.devices.relabel(device, add=add, remove=remove)) or 'no labels'}"
        )
