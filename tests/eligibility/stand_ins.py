"""Real executables that stand in for a platform's commands."""

import os
import shlex
import threading
import time
from pathlib import Path

import psutil


def wait_until(condition, seconds=20.0):
    """For what happens in another process, where there is no event to wait on."""
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        threading.Event().wait(0.01)


def is_running(process_id):
    try:
        return psutil.Process(process_id).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


class StandIns:
    """A folder of commands for the front of PATH. Each can be changed while something polls it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)
        self._calls = folder / "calls.log"
        self._hung = folder / "hung.log"
        self._calls.touch()
        self._hung.touch()

    @property
    def path(self) -> str:
        return f"{self.folder}{os.pathsep}{os.environ['PATH']}"

    def script(self, name: str, body: str) -> None:
        # The executable never changes, since one that is open for writing in any forked child can't be run.
        command, source, draft = (self.folder / f"{name}{suffix}" for suffix in ("", ".sh", ".new"))
        draft.write_text(f"{body}\n", encoding="utf-8")
        draft.replace(source)
        if not command.exists():
            log = f'echo {name} "$@" >> {shlex.quote(str(self._calls))}'
            command.write_text(f"#!/bin/sh\n{log}\n. {shlex.quote(str(source))}\n")
            command.chmod(0o755)

    def prints(self, name: str, text: str) -> None:
        self.script(name, f"printf '%s\\n' {shlex.quote(text)}")

    def hangs(self, name: str) -> None:
        """As Termux's commands do without their app: with a child that holds the output open."""
        self.script(name, f"sleep 60 &\necho $$ $! >> {shlex.quote(str(self._hung))}\nwait")

    def remove(self, name: str) -> None:
        (self.folder / name).unlink()

    def calls(self) -> list[str]:
        return self._calls.read_text().splitlines()

    def hung_processes(self) -> list[int]:
        return [int(word) for word in self._hung.read_text().split()]
