"""A stand-in Android phone: Termux's commands as real executables, whose output a test can change.

phone = Phone(tmp_path / "phone")
subprocess.Popen([...], env=phone.environment())
phone.unplug()
"""

import json
import os
from pathlib import Path

from tests.eligibility.stand_ins import StandIns

BATTERY_COMMAND = "termux-battery-status"
WIFI_COMMAND = "termux-wifi-connectioninfo"

BATTERY = {
    "present": True,
    "technology": "Li-ion",
    "health": "GOOD",
    "plugged": "PLUGGED_AC",
    "status": "CHARGING",
    "temperature": 29.5,
    "voltage": 4210,
    "current": 812000,
    "percentage": 87,
    "level": 87,
    "scale": 100,
}
WIFI = {
    "bssid": "a0:b1:c2:d3:e4:f5",
    "frequency_mhz": 5180,
    "ip": "192.168.1.23",
    "link_speed_mbps": 433,
    "mac_address": "02:00:00:00:00:00",
    "network_id": 3,
    "rssi": -51,
    "ssid": "Home",
    "ssid_hidden": False,
    "supplicant_state": "COMPLETED",
}


class Phone(StandIns):
    """It starts out eligible under the default settings, however busy the real machine is."""

    def __init__(self, folder: Path) -> None:
        self.prefix = folder / "com.termux/files/usr"
        super().__init__(self.prefix / "bin")
        (self.folder / "sh").symlink_to("/bin/sh")
        self.script("termux-wake-lock", "")
        self.set_battery()
        self.set_wifi()

    def environment(self) -> dict[str, str]:
        return {**os.environ, "PREFIX": str(self.prefix), "PATH": self.path}

    def adopt(self, monkeypatch) -> "Phone":
        """Makes the test's own process this phone."""
        monkeypatch.setenv("PREFIX", str(self.prefix))
        monkeypatch.setenv("PATH", self.path)
        return self

    def set_battery(self, **changes) -> None:
        """Changes are from the eligible phone's output. None leaves a key out."""
        self._answer(BATTERY_COMMAND, BATTERY | changes)

    def set_wifi(self, **changes) -> None:
        self._answer(WIFI_COMMAND, WIFI | changes)

    def unplug(self) -> None:
        self.set_battery(plugged="UNPLUGGED", status="DISCHARGING")

    def plug_in(self) -> None:
        self.set_battery()

    def _answer(self, command: str, keys: dict) -> None:
        self.prints(command, json.dumps({key: keys[key] for key in keys if keys[key] is not None}, indent=2))
