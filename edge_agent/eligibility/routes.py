"""The interface that leads to the broker, from Linux's routing table. No socket is opened."""

import sys
from collections.abc import Iterator
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network
from pathlib import Path
from typing import NamedTuple

_UP = 0x1
_REJECT = 0x200


class _Route(NamedTuple):
    network: IPv4Network | IPv6Network
    interface: str
    metric: int
    flags: int


def interface_towards(address: IPv4Address | IPv6Address | None, tables: Path) -> str | None:
    """`tables` is /proc/net. Without an address, the default route, or failing that the widest one."""
    routes = [route for route in _read_routes(tables) if _is_usable(route)]
    if address is None:
        routes.sort(key=lambda route: (route.network.prefixlen, route.network.version, route.metric))
    else:
        routes = [route for route in routes if address in route.network]
        routes.sort(key=lambda route: (-route.network.prefixlen, route.metric))
    return routes[0].interface if routes else None


def _is_usable(route: _Route) -> bool:
    # Every interface that is merely switched on has IPv6's multicast and link-local routes.
    automatic = route.network.version == 6 and (route.network.is_multicast or route.network.is_link_local)
    return route.flags & (_UP | _REJECT) == _UP and route.interface != "lo" and not automatic


def _read_routes(tables: Path) -> Iterator[_Route]:
    for line in (tables / "route").read_text().splitlines()[1:]:
        interface, destination, _, flags, _, _, metric, mask, *_ = line.split()
        first = int(destination, 16).to_bytes(4, sys.byteorder)
        network = IPv4Network((first, int(mask, 16).bit_count()), strict=False)
        yield _Route(network, interface, int(metric), int(flags, 16))
    ipv6 = tables / "ipv6_route"
    for line in ipv6.read_text().splitlines() if ipv6.exists() else ():
        destination, length, _, _, _, metric, _, _, flags, *interfaces = line.split()
        prefix = IPv6Network((int(destination, 16), int(length, 16)), strict=False)
        # A route that rejects may have no interface.
        yield from (_Route(prefix, name, int(metric, 16), int(flags, 16)) for name in interfaces)
