"""The embedded broker's TLS and topic rules, as files for Mosquitto 2."""

import getpass
import signal
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import psutil

from coordinator.fleet.signatory import Signatory
from coordinator.home import Fleet
from coordinator.home.addresses import FLEET, BrokerSettings, is_loopback
from edge_agent.core.protocol.topics import COORDINATOR, Topics
from edge_agent.core.settings import require
from edge_agent.host.files import write_atomically
from edge_agent.transport.broker_url import BrokerUrl
from edge_agent.transport.mqtt import MAX_PACKET_BYTES
from edge_agent.transport.tls import chain_pem, key_pem


def write_mosquitto_config(folder: Path, fleet: Fleet, signatory: Signatory, revoked: Iterable[str]) -> None:
    """For the broker that the fleet is moving to or, with no move under way, the one that it uses."""
    broker = fleet.next_broker or fleet.broker
    require(str(folder).isprintable(), "Mosquitto can't read a path that holds a control character.")
    credential = signatory.broker_credential(broker.hosts)
    files = {
        "mosquitto.conf": _settings(folder, broker),
        "acl": _rules(Topics(fleet.trust.fleet), revoked),
        "authority.pem": chain_pem((fleet.root,)),
        "broker.pem": chain_pem(credential.chain),
        "broker.key": key_pem(credential.secret),
    }
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    for name, text in files.items():
        write_atomically(folder / name, text.encode(), private=True)


def reload_mosquitto(folder: Path) -> None:
    """If it runs on this machine from these files. It then reads its certificate and rules again."""
    with suppress(OSError, ValueError, psutil.Error):
        process = psutil.Process(int((folder / "mosquitto.pid").read_text()))
        if any(Path(process.cwd(), argument) == folder / "mosquitto.conf" for argument in process.cmdline()):
            process.send_signal(signal.SIGHUP)


def _settings(folder: Path, broker: BrokerSettings) -> str:
    url = BrokerUrl.parse(broker.listen or broker.connect)
    local = (bool(broker.listen) and is_loopback(url.host)) or all(map(is_loopback, broker.hosts))
    require(
        broker.authority == FLEET and (url.uses_tls or local),
        f"The fleet's broker, {url}, doesn't use the fleet's TLS. "
        "First name one that will, with `edgefed move --broker mqtts://HOST:8883`.",
    )
    lines = [
        f"user {getpass.getuser()}",
        f"pid_file {folder / 'mosquitto.pid'}",
        "set_tcp_nodelay true",
        f"max_packet_size {MAX_PACKET_BYTES}",
        "max_queued_messages 10000",
        "retain_available false",
        f"listener {url.port} {url.host if local else ''}".strip(),
        f"protocol {'websockets' if url.uses_websockets else 'mqtt'}",
    ]
    secured = [
        f"cafile {folder / 'authority.pem'}",
        f"certfile {folder / 'broker.pem'}",
        f"keyfile {folder / 'broker.key'}",
        f"acl_file {folder / 'acl'}",
        "require_certificate true",
        "use_identity_as_username true",
        "allow_anonymous false",
    ]
    return "\n".join([*lines, *(secured if url.uses_tls else ["allow_anonymous true"]), ""])


def _rules(topics: Topics, revoked: Iterable[str]) -> str:
    def grants(kind: str, user: str) -> list[str]:
        branches = (("read", topics.readable(user)), ("write", topics.writable(user)))
        return [f"{kind} {access} {branch}/#" for access, allowed in branches for branch in allowed]

    denials = [f"user {device}\ntopic deny #" for device in sorted(revoked)]
    return "\n".join(
        [*grants("pattern", "%u"), f"user {COORDINATOR}", *grants("topic", COORDINATOR), *denials, ""]
    )
