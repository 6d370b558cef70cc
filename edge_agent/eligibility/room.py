"""The conditions on memory and disk: the owner keeps a reserve of each, whatever a task needs."""

import os
import shutil
from pathlib import Path

import psutil

from edge_agent.eligibility.report import Verdict, judge, setting
from edge_agent.eligibility.settings import EligibilitySettings

MIB = 1 << 20


class Room:
    def __init__(self, settings: EligibilitySettings, home: Path) -> None:
        self._settings = settings
        self._home = home.absolute()
        self._resident_at_rest = _resident_bytes()

    def note_rest(self) -> None:
        """Whatever the process grows by from here is the work's own memory."""
        self._resident_at_rest = _resident_bytes()

    def judge_memory(self, *, needed: int = 0, working: bool = False) -> Verdict:
        try:
            free = psutil.virtual_memory().available
        except (OSError, psutil.Error) as error:
            return Verdict(None, f"free memory can't be read: {error}")
        if working:
            free += max(0, _resident_bytes() - self._resident_at_rest)
        return self._judge("memory", free, needed, self._settings.min_free_memory_mib)

    def judge_disk(self, *, needed: int = 0) -> Verdict:
        # Before enrolment there is no home yet.
        folder = next(filter(os.path.exists, (self._home, *self._home.parents)), self._home)
        try:
            free = shutil.disk_usage(folder).free
        except OSError as error:
            return Verdict(None, f"free disk can't be read: {error}")
        return self._judge("disk", free, needed, self._settings.min_free_disk_mib)

    @staticmethod
    def _judge(resource: str, free: int, needed: int, reserve_mib: int) -> Verdict:
        task = f", and the task needs {needed / MIB:,.0f} MiB more" if needed else ""
        return judge(
            free - needed >= reserve_mib * MIB,
            f"{free // MIB:,} MiB of {resource} free ({reserve_mib:,} MiB is kept in reserve{task})",
            f"Free some {resource}, or lower {setting(f'min_free_{resource}_mib')}.",
        )


def _resident_bytes() -> int:
    try:
        return psutil.Process().memory_info().rss
    except (OSError, psutil.Error):
        return 0
