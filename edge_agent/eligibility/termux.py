"""Readings on Android, from the Termux:API commands. Every key of their output is optional."""

import json
import os
import re
import shutil
import sys
from contextlib import suppress
from typing import Any

from edge_agent.eligibility.commands import CommandFailed, CommandHung, CommandMissing, Commands
from edge_agent.eligibility.readings import MAINS, Heat, Link, Medium, Power, Readings, Unreadable

_INSTALL_COMMANDS = "Run `pkg install termux-api`, and install the Termux:API app."
_INSTALL_APP = "Install the Termux:API app from the same store as Termux, and open it once."

# PLUGGED_-1 means unknown. Any positive number is a kind of charger that the app has no name for.
_ON_POWER = re.compile(r"PLUGGED_(AC|USB|WIRELESS|DOCK|[1-9]\d*)")
_HEALTH_ALARMS = {"OVERHEAT": "battery overheating", "OVER_VOLTAGE": "battery overvoltage"}


def is_termux() -> bool:
    return sys.platform == "android" or "com.termux" in os.environ.get("PREFIX", "")


class Termux:
    def __init__(self) -> None:
        self._api = Commands()

    def read(self) -> Readings:
        try:
            battery = self._ask("termux-battery-status")
        except CommandFailed as error:
            # The same app answers for Wi-Fi, so after a hang, asking would only double the wait.
            link = _unreadable(error) if isinstance(error, CommandHung) else self._read_link()
            return Readings(_unreadable(error), Heat(), link)
        return Readings(_power(battery), _heat(battery), self._read_link())

    def _read_link(self) -> Link | Unreadable:
        try:
            return _link(self._ask("termux-wifi-connectioninfo"))
        except CommandFailed as error:
            return _unreadable(error)

    def _ask(self, command: str) -> dict[str, Any]:
        with suppress(ValueError, RecursionError):
            if isinstance(answer := json.loads(self._api.output(command)), dict):
                return answer
        raise CommandFailed(f"{command} printed no JSON object")


def _unreadable(error: CommandFailed) -> Unreadable:
    return Unreadable(str(error), _INSTALL_COMMANDS if isinstance(error, CommandMissing) else _INSTALL_APP)


def screen_is_on(commands: Commands) -> bool | None:
    dumpsys = shutil.which("dumpsys") or "/system/bin/dumpsys"
    answer = commands.output_or_nothing(dumpsys, "deviceidle", "get", "screen")
    return {"true": True, "false": False}.get(answer.strip())


def _number(value: object, low: float, high: float) -> float | None:
    """Some builds print numbers as strings, and Android marks an unknown one by an absurd value."""
    try:
        number = float(str(value))
    except ValueError:
        return None
    return number if low <= number <= high else None


def _power(battery: dict[str, Any]) -> Power:
    if battery.get("present") is False:
        return MAINS
    # `status` won't do: a full or charge-limited phone is on power, but not CHARGING.
    source = str(battery.get("plugged"))
    plugged = True if _ON_POWER.fullmatch(source) else False if source == "UNPLUGGED" else None
    return Power(plugged, _percent(battery))


def _percent(battery: dict[str, Any]) -> float | None:
    percent = _number(battery.get("percentage"), 0, 100)
    if percent is None and (scale := _number(battery.get("scale"), 1, 2**31)):
        level = _number(battery.get("level"), 0, scale)
        return None if level is None else 100 * level / scale
    return percent


def _heat(battery: dict[str, Any]) -> Heat:
    alarm = _HEALTH_ALARMS.get(str(battery.get("health")))
    celsius = _number(battery.get("temperature"), -50, 150)
    return Heat(celsius, of_battery=True, alarms=(alarm,) if alarm else ())


def _link(wifi: dict[str, Any]) -> Link | Unreadable:
    state = wifi.get("supplicant_state")
    if state == "COMPLETED":
        ssid = wifi.get("ssid")
        return Link(Medium.WIFI, ssid=ssid if isinstance(ssid, str) and ssid != "<unknown ssid>" else None)
    if isinstance(state, str) or wifi.get("API_ERROR") == "No current connection":
        return Link(Medium.OFF_WIFI, metered=True)
    return Unreadable("termux-wifi-connectioninfo didn't say whether Wi-Fi is connected", _INSTALL_APP)
