"""The fleet's broker, from the options of `init` and `move`. Beyond loopback, ours always has TLS."""

import base64
import ipaddress
from dataclasses import dataclass, replace
from pathlib import Path

from edge_agent.core.errors import EdgefedError
from edge_agent.core.protocol.directions import BrokerAccess
from edge_agent.core.settings import require
from edge_agent.transport.broker_url import BrokerUrl

DEFAULT_LISTEN = "127.0.0.1:1883"
FLEET, SYSTEM = "fleet", "system"
_WILDCARDS = {"0.0.0.0": "127.0.0.1", "::": "::1"}


@dataclass(frozen=True)
class BrokerSettings:
    address: str
    """What devices dial."""
    connect: str
    """What the coordinator dials."""
    listen: str | None = None
    """Where the embedded broker listens, if it is used."""
    authority: str = FLEET
    """Who vouches for the broker under TLS: "fleet", "system", or certificates in base64."""

    @property
    def hosts(self) -> set[str]:
        return {BrokerUrl.parse(url).host for url in (self.address, self.connect)}

    def access(self, url: str, fleet_root: bytes) -> BrokerAccess:
        if not BrokerUrl.parse(url).uses_tls or self.authority == SYSTEM:
            return BrokerAccess(url)
        if self.authority == FLEET:
            return BrokerAccess(url, fleet_root, mutual=True)
        return BrokerAccess(url, base64.b64decode(self.authority))


def choose_broker(
    *, listen: str | None = None, broker: str | None = None, address: str | None = None, ca: str | None = None
) -> BrokerSettings:
    require(
        not (listen and broker), "--listen is for the embedded broker and --broker for another. Give one."
    )
    require(
        not ca or bool(broker), "--ca goes with --broker. The embedded broker uses the fleet's own authority."
    )
    if listen and listen.isdigit():
        listen = f"127.0.0.1:{listen}"
    settings = _external(broker, address, ca) if broker else _embedded(listen or DEFAULT_LISTEN, address)
    for host in settings.hosts:  # The system would read a number as some IP address.
        require(not host.isdigit(), f"{host} is a port with no host. Write HOST:{host}.")
    dialled = BrokerUrl.parse(settings.address)
    require(
        dialled.host not in _WILDCARDS,
        f"Devices can't dial {dialled.host}. Add --address HOST:PORT with a name or address that reaches "
        "this machine.",
    )
    return settings


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _embedded(listen: str, address: str | None) -> BrokerSettings:
    urls = [BrokerUrl.parse(url) for url in (listen, address or listen)]
    tls = any(url.uses_tls or not is_loopback(url.host) for url in urls)
    scheme = ("ws" if urls[0].uses_websockets else "mqtt") + ("s" if tls else "")
    bound = BrokerUrl.parse(listen.rpartition("://")[2], scheme=scheme)
    dialled = (
        BrokerUrl.parse(address.rpartition("://")[2], scheme=scheme, port=bound.port) if address else bound
    )
    return BrokerSettings(
        str(dialled), str(replace(bound, host=_WILDCARDS.get(bound.host, bound.host))), str(bound)
    )


def _external(broker: str, address: str | None, ca: str | None) -> BrokerSettings:
    url = BrokerUrl.parse(broker)
    if address and "://" not in address:  # The same broker by another name, so the rest carries over.
        dialled = BrokerUrl.parse(address, port=url.port)
        address = replace(url, host=dialled.host, port=dialled.port).with_credentials()
    authority = _read_authorities(ca) if ca else SYSTEM if url.username else FLEET
    return BrokerSettings(
        BrokerUrl.parse(address or broker).with_credentials(), url.with_credentials(), None, authority
    )


def _read_authorities(ca: str) -> str:
    from cryptography import x509
    from cryptography.hazmat.primitives.serialization import Encoding

    if ca in (FLEET, SYSTEM):
        return ca
    try:
        certificates = x509.load_pem_x509_certificates(Path(ca).read_bytes())
    except ValueError as error:
        raise EdgefedError(
            f"{ca} holds no PEM certificate. Give --ca the broker's CA file, or `system`."
        ) from error
    return base64.b64encode(b"".join(each.public_bytes(Encoding.DER) for each in certificates)).decode()
