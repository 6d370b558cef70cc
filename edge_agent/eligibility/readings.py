"""What every platform reports, before the owner's thresholds are applied. None means unknown."""

from dataclasses import dataclass
from enum import StrEnum
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import Protocol


@dataclass(frozen=True)
class Unreadable:
    """Why a reading is missing, and how to get it."""

    detail: str
    cure: str = ""


@dataclass(frozen=True)
class Power:
    plugged: bool | None
    percent: float | None
    has_battery: bool = True


MAINS = Power(plugged=True, percent=None, has_battery=False)


@dataclass(frozen=True)
class Heat:
    celsius: float | None = None
    of_battery: bool = False
    alarms: tuple[str, ...] = ()


UNDERVOLTAGE = "undervoltage"


class Medium(StrEnum):
    WIFI = "Wi-Fi"
    ETHERNET = "Ethernet"
    WIFI_OR_ETHERNET = "Wi-Fi or Ethernet"
    MOBILE = "mobile data"
    OFF_WIFI = "no Wi-Fi, so mobile data at best"
    LOOPBACK = "the broker is on this device"
    OFFLINE = "no route to the broker"
    UNKNOWN = "a link of unknown type, such as a VPN or a container's"


@dataclass(frozen=True)
class Link:
    medium: Medium
    interface: str | None = None
    ssid: str | None = None
    metered: bool | None = None


@dataclass(frozen=True)
class Readings:
    power: Power | Unreadable
    heat: Heat
    link: Link | Unreadable


class Platform(Protocol):
    def read(self) -> Readings: ...


def literal_address(host: str | None) -> IPv4Address | IPv6Address | None:
    """None for a name, since looking it up would send a packet over a link that may be metered."""
    try:
        return ip_address("127.0.0.1" if host == "localhost" else (host or "").strip("[]"))
    except ValueError:
        return None
