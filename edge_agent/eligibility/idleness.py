"""The condition that nobody is using the device: other programs' load, or a proxy where that is hidden."""

import os
from collections import deque
from time import monotonic, process_time, sleep
from typing import NamedTuple

import psutil

from edge_agent.eligibility.commands import CommandFailed, Commands
from edge_agent.eligibility.readings import Power, Unreadable
from edge_agent.eligibility.report import Verdict, judge, setting
from edge_agent.eligibility.settings import EligibilitySettings
from edge_agent.eligibility.termux import screen_is_on

# Load is averaged over at least the window once that much has been seen, so a blip doesn't cost a round.
WINDOW_SECONDS = 2.5
SHORTEST_SAMPLE_SECONDS = 0.25

_BUSY_FIELDS = ("user", "nice", "system", "irq", "softirq")
_NO_PROXY = setting('idle_proxy = "none"')


def children_cpu_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system


class _Sample(NamedTuple):
    at: float
    others_seconds: float


def _sample() -> _Sample:
    times = psutil.cpu_times()
    busy = sum(getattr(times, field, 0.0) for field in _BUSY_FIELDS)
    return _Sample(monotonic(), busy - process_time() - children_cpu_seconds())


class _Load:
    """The share of all cores that processes other than this one and its commands use."""

    def __init__(self) -> None:
        self._samples: deque[_Sample] = deque()

    def percent(self) -> float | None:
        try:
            if not self._samples:
                self._samples.append(_sample())
            sleep(max(0, self._samples[0].at + SHORTEST_SAMPLE_SECONDS - monotonic()))
            last = _sample()
        except (OSError, psutil.Error):
            return None
        self._samples.append(last)
        while last.at - self._samples[1].at >= WINDOW_SECONDS:
            self._samples.popleft()
        first = self._samples[0]
        cores = (last.others_seconds - first.others_seconds) / (last.at - first.at)
        return min(100, max(0, 100 * cores / (os.cpu_count() or 1)))


class Idleness:
    def __init__(self, settings: EligibilitySettings, *, load_is_hidden: bool) -> None:
        self._settings = settings
        self._load = None if load_is_hidden else _Load()
        self._commands = Commands()
        self._plugged_at: float | None = None

    def judge(self, power: Power | Unreadable) -> Verdict:
        if self._settings.idle_command:
            return self._by_command()
        percent = self._load.percent() if self._load else None
        if percent is not None:
            return self._by_load(percent)
        if self._settings.idle_proxy == "charger":
            return self._by_charger(power)
        if self._settings.idle_proxy == "screen":
            return self._by_screen()
        return Verdict(True, "use of the device can't be read, and no proxy is wanted")

    def _by_load(self, percent: float) -> Verdict:
        limit = self._settings.max_cpu_percent
        return judge(
            percent <= limit,
            f"other programs use {percent:.0f}% of the processor (limit {limit:g}%)",
            f"Wait for them, or raise {setting('max_cpu_percent')}.",
        )

    def _by_command(self) -> Verdict:
        try:
            status = self._commands.run(*self._settings.idle_command).returncode
        except CommandFailed as error:
            return Verdict(None, str(error), f"Correct {setting('idle_command')}.")
        return judge(status == 0, f"`idle_command` exited with {status}", "Wait until it exits with 0.")

    def _by_charger(self, power: Power | Unreadable) -> Verdict:
        preface = "use of the device can't be read, so being on power stands in"
        cure = f"Leave it plugged in with the agent running, or set {_NO_PROXY}."
        plugged = power.plugged if isinstance(power, Power) else None
        if plugged is None:  # A reading that failed once is no reason to start the count again.
            return Verdict(None, f"{preface}: the power source is unknown", cure)
        if not plugged:
            self._plugged_at = None
            return Verdict(False, f"{preface}: unplugged", cure)
        if self._plugged_at is None:
            self._plugged_at = monotonic()
        minutes, wanted = (monotonic() - self._plugged_at) / 60, self._settings.charger_minutes
        progress = f": seen for {int(minutes)} of {wanted:g} minutes" if wanted else ""
        return judge(minutes >= wanted, preface + progress, cure)

    def _by_screen(self) -> Verdict:
        on = screen_is_on(self._commands)
        if on is None:
            grant = "adb shell pm grant com.termux android.permission.DUMP"
            cure = f"Run `{grant}` once from a computer, or remove {setting('idle_proxy')}."
            return Verdict(None, "dumpsys didn't say whether the screen is on", cure)
        return judge(not on, f"the screen is {'on' if on else 'off'}", "Turn the screen off.")
