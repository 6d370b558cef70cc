"""Readings on macOS and Windows: what psutil offers, which is no temperature, route or metering."""

import re
import socket

import psutil

from edge_agent.eligibility.readings import (
    MAINS,
    Heat,
    Link,
    Medium,
    Power,
    Readings,
    Unreadable,
    literal_address,
)

# In the order in which these systems prefer their links.
_MEDIUM_BY_NAME = {
    r"Ethernet": Medium.ETHERNET,
    r"Wi-?Fi|WLAN": Medium.WIFI,
    r"en\d": Medium.WIFI_OR_ETHERNET,
    r"Cellular|Mobile": Medium.MOBILE,
    r"": Medium.UNKNOWN,
}


class Desktop:
    def __init__(self, broker_host: str | None) -> None:
        self._broker = literal_address(broker_host)

    def read(self) -> Readings:
        local = self._broker and self._broker.is_loopback
        return Readings(_power(), Heat(), Link(Medium.LOOPBACK) if local else _link())


def _power() -> Power | Unreadable:
    try:
        battery = psutil.sensors_battery()
    except (AttributeError, NotImplementedError, OSError, psutil.Error) as error:
        return Unreadable(f"the battery can't be read: {error}")
    return MAINS if battery is None else Power(battery.power_plugged, battery.percent)


def _link() -> Link | Unreadable:
    try:
        interfaces = _connected_interfaces()
    except (OSError, psutil.Error) as error:
        return Unreadable(f"the network interfaces can't be read: {error}")
    for pattern, medium in _MEDIUM_BY_NAME.items():
        for interface in interfaces:
            if re.match(pattern, interface):
                return Link(medium, interface, metered=True if medium is Medium.MOBILE else None)
    return Link(Medium.OFFLINE)


def _connected_interfaces() -> list[str]:
    up = {name for name, statistics in psutil.net_if_stats().items() if statistics.isup}
    return [
        name
        for name, entries in psutil.net_if_addrs().items()
        if name in up and any(_leads_out(entry.family, entry.address) for entry in entries)
    ]


def _leads_out(family: int, text: str) -> bool:
    address = literal_address(text) if family in (socket.AF_INET, socket.AF_INET6) else None
    return address is not None and not (address.is_loopback or address.is_link_local)
