"""Readings on Linux and the Raspberry Pi, from sysfs, NetworkManager and vcgencmd."""

import re
from pathlib import Path

from edge_agent.eligibility.commands import Commands
from edge_agent.eligibility.readings import (
    MAINS,
    UNDERVOLTAGE,
    Heat,
    Link,
    Medium,
    Power,
    Readings,
    Unreadable,
    literal_address,
)
from edge_agent.eligibility.routes import interface_towards

# Bits 0 to 3 of `vcgencmd get_throttled`. Bits 16 to 19 only say that these happened since boot.
_THROTTLE_ALARMS = (UNDERVOLTAGE, "frequency capped", "throttled", "soft heat limit reached")
_PLUGGED_BY_STATUS = {"Charging": True, "Full": True, "Not charging": True, "Discharging": False}
_METERED = {"yes": True, "yes (guessed)": True, "no": False, "no (guessed)": False}
_TETHERING_DRIVERS = ("rndis_host", "ipheth")
_ETHERNET_FRAMES = 1


class Linux:
    def __init__(self, broker_host: str | None, *, needs_ssid: bool = False, root: Path = Path("/")) -> None:
        self._broker = literal_address(broker_host)
        self._needs_ssid = needs_ssid
        self._classes = root / "sys/class"
        self._routes = root / "proc/net"
        self._commands = Commands({"LC_ALL": "C"})

    def read(self) -> Readings:
        return Readings(self._power(), Heat(self._celsius(), alarms=self._alarms()), self._link())

    def _power(self) -> Power:
        # psutil would take a wireless keyboard's battery for the machine's, and miss many a UPS board.
        supplies = [path for path in self._classes.glob("power_supply/*") if _powers_the_system(path)]
        batteries = [path for path in supplies if _text(path / "type") == "Battery"]
        if not batteries:
            return MAINS
        chargers = [_integer(path / "online") for path in supplies if path not in batteries]
        statuses = [_PLUGGED_BY_STATUS.get(_text(path / "status")) for path in batteries]
        online = [state for state in chargers if state is not None]
        known = [status for status in statuses if status is not None]
        plugged = any(online) if online else all(known) if known else None
        levels = [level for level in map(_percent, batteries) if level is not None]
        return Power(plugged, sum(levels) / len(levels) if levels else None)

    def _celsius(self) -> float | None:
        answer = self._commands.output_or_nothing("vcgencmd", "measure_temp")
        if match := re.match(r"temp=(-?\d+(\.\d+)?)", answer):
            return float(match[1])
        thousandths = _integer(self._classes / "thermal/thermal_zone0/temp")
        return None if thousandths is None else thousandths / 1000

    def _alarms(self) -> tuple[str, ...]:
        answer = self._commands.output_or_nothing("vcgencmd", "get_throttled")
        if match := re.match(r"throttled=(0x[0-9a-fA-F]+)", answer):
            return tuple(alarm for bit, alarm in enumerate(_THROTTLE_ALARMS) if int(match[1], 16) >> bit & 1)
        sensors = (path for path in self._classes.glob("hwmon/*") if _text(path / "name") == "rpi_volt")
        return (UNDERVOLTAGE,) if any(_integer(path / "in0_lcrit_alarm") for path in sensors) else ()

    def _link(self) -> Link | Unreadable:
        if self._broker and self._broker.is_loopback:
            return Link(Medium.LOOPBACK)
        try:
            interface = interface_towards(self._broker, self._routes)
        except (OSError, ValueError) as error:
            return Unreadable(f"the routing table can't be read: {error}")
        if interface is None:
            return Link(Medium.OFFLINE)
        medium = _medium(self._classes / "net" / interface)
        ssid = self._ssid(interface) if self._needs_ssid and medium is Medium.WIFI else None
        return Link(medium, interface, ssid, self._metered(interface, medium))

    def _metered(self, interface: str, medium: Medium) -> bool | None:
        answer = self._nmcli("-g", "GENERAL.METERED", "device", "show", interface).strip()
        if medium is Medium.MOBILE:
            return answer != "no"  # Only the owner's own word clears mobile data, not a guess.
        return _METERED.get(answer)

    def _ssid(self, interface: str) -> str | None:
        listing = ("device", "wifi", "list", "ifname", interface, "--rescan", "no")
        match = re.search(r"^yes:(.+)$", self._nmcli("-e", "no", "-g", "ACTIVE,SSID", *listing), re.MULTILINE)
        return match[1] if match else None

    def _nmcli(self, *arguments: str) -> str:
        return self._commands.output_or_nothing("nmcli", *arguments)


def _medium(interface: Path) -> Medium:
    properties = _text(interface / "uevent").split()
    if "DEVTYPE=wlan" in properties:
        return Medium.WIFI
    if "DEVTYPE=wwan" in properties or (interface / "device/driver").resolve().name in _TETHERING_DRIVERS:
        return Medium.MOBILE
    # A container's interface or a TAP tunnel carries Ethernet frames too, but has no device behind it.
    if _integer(interface / "type") == _ETHERNET_FRAMES and (interface / "device").exists():
        return Medium.ETHERNET
    # A bridge, bond or VLAN is as costly as the costliest link under it.
    below = {_medium(lower) for lower in interface.glob("lower_*")}
    return next(
        (kind for kind in (Medium.MOBILE, Medium.WIFI, Medium.ETHERNET) if kind in below), Medium.UNKNOWN
    )


def _powers_the_system(supply: Path) -> bool:
    return _text(supply / "scope") != "Device" and _text(supply / "present") != "0"


def _percent(battery: Path) -> float | None:
    for unit in ("energy", "charge"):
        now, full = _integer(battery / f"{unit}_now"), _integer(battery / f"{unit}_full")
        if now is not None and full:
            return min(100, 100 * now / full)
    return _integer(battery / "capacity")


def _text(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""


def _integer(path: Path) -> int | None:
    try:
        return int(_text(path))
    except ValueError:
        return None
