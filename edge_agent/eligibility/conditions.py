"""All the conditions together, on the readings of the platform at hand."""

import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from pathlib import Path
from types import MappingProxyType

from edge_agent.core.errors import Reason, SitOut
from edge_agent.core.settings import require
from edge_agent.eligibility.desktop import Desktop
from edge_agent.eligibility.heat import Thermostat
from edge_agent.eligibility.idleness import Idleness
from edge_agent.eligibility.linux import Linux
from edge_agent.eligibility.network import judge_network
from edge_agent.eligibility.power import judge_battery, judge_charging
from edge_agent.eligibility.readings import Platform
from edge_agent.eligibility.report import Report, Verdict, judge, setting
from edge_agent.eligibility.room import Room
from edge_agent.eligibility.settings import EligibilitySettings, minutes_of
from edge_agent.eligibility.termux import Termux, is_termux

Condition = Callable[[], bool | Verdict]

BUILT_IN = ("charging", "battery", "idle", "network", "heat", "memory", "disk", "hours")


class Eligibility:
    """`extra` conditions are called on the checking thread, and should return quickly."""

    def __init__(
        self,
        settings: EligibilitySettings,
        *,
        home: Path,
        broker_host: str | None,
        extra: Mapping[str, Condition] = MappingProxyType({}),
        platform: Platform | None = None,
    ) -> None:
        for name in extra:
            require(name not in BUILT_IN, f"The condition {name!r} is built in. Give yours another name.")
        self.settings = settings
        self._extra = dict(extra)
        self._platform = platform or _this_platform(settings, broker_host)
        self._idleness = Idleness(settings, load_is_hidden=isinstance(self._platform, Termux))
        self._thermostat = Thermostat(settings)
        self._room = Room(settings, home)
        self._lock = threading.Lock()

    def check(self, *, working: bool = False) -> Report:
        """Takes fresh readings, which can take seconds if a platform command hangs."""
        with self._lock:
            conditions = self._judge_built_in(working)
        return Report(conditions | {name: _judge_extra(test) for name, test in self._extra.items()})

    def require_room(self, *, memory_bytes: int, disk_bytes: int) -> None:
        """Sits the round out unless that much is free on top of the owner's reserves."""
        for verdict in (
            self._room.judge_memory(needed=memory_bytes),
            self._room.judge_disk(needed=disk_bytes),
        ):
            if verdict.ok is False:
                raise SitOut(Reason.NO_RESOURCES, f"Only {verdict.detail}. {verdict.cure}")

    def _judge_built_in(self, working: bool) -> dict[str, Verdict]:
        if not working:
            self._room.note_rest()
        # Now, before work can start and `working` go stale.
        memory = self._room.judge_memory(working=working)
        readings = self._platform.read()
        return {
            "charging": judge_charging(readings.power, self.settings),
            "battery": judge_battery(readings.power, self.settings),
            "idle": self._idleness.judge(readings.power),
            "network": judge_network(readings.link, self.settings),
            "heat": self._thermostat.judge(readings.heat),
            "memory": memory,
            "disk": self._room.judge_disk(),
            "hours": judge_hours(datetime.now(), self.settings.hours),
        }


def judge_hours(now: datetime, windows: Sequence[str]) -> Verdict:
    if not windows:
        return Verdict(True, "any time is allowed")
    minute = 60 * now.hour + now.minute
    inside = any(
        start <= minute < end if start < end else not end <= minute < start
        for start, end in map(minutes_of, windows)
    )
    return judge(
        inside, f"{now:%H:%M} (allowed: {', '.join(windows)})", f"Wait, or change {setting('hours')}."
    )


def _this_platform(settings: EligibilitySettings, broker_host: str | None) -> Platform:
    if is_termux():
        return Termux()
    is_linux = sys.platform == "linux"
    return Linux(broker_host, needs_ssid=bool(settings.networks)) if is_linux else Desktop(broker_host)


def _judge_extra(condition: Condition) -> Verdict:
    try:
        answer = condition()
        return (
            answer if isinstance(answer, Verdict) else Verdict(bool(answer), "met" if answer else "not met")
        )
    except Exception as error:  # An application's bug must not stop the agent, nor let it work.
        return Verdict(False, f"raised {error!r:.200}", "Correct the application's condition.")
