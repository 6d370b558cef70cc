"""Runs platform commands, any of which may hang for ever and leave children behind."""

import os
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from time import monotonic
from typing import NamedTuple

from edge_agent.core.errors import EdgefedError

TIMEOUT_SECONDS = 3.0
FIRST_BACKOFF_SECONDS = 5.0
LONGEST_BACKOFF_SECONDS = 600.0


class CommandFailed(EdgefedError):
    """A command gave no usable answer."""


class CommandMissing(CommandFailed):
    pass


class CommandHung(CommandFailed):
    pass


def run_command(
    arguments: Sequence[str], *, timeout: float, environment: Mapping[str, str] | None = None
) -> subprocess.CompletedProcess[str]:
    """Returns whatever the exit status. Nothing that the command started outlives the call."""
    try:
        process = subprocess.Popen(
            arguments,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            encoding="utf-8",
            errors="replace",
            env={**os.environ, **(environment or {})},
            start_new_session=True,
        )
    except FileNotFoundError as error:
        raise CommandMissing(f"{arguments[0]} is not installed") from error
    except (OSError, ValueError) as error:
        raise CommandFailed(f"{arguments[0]} can't be run: {error}") from error
    with process:
        try:
            output, errors = process.communicate(timeout=timeout)
        except subprocess.TimeoutExpired as error:
            raise CommandHung(f"{arguments[0]} gave no answer in {timeout:g} s") from error
        finally:
            _kill_group(process)
    return subprocess.CompletedProcess(arguments, process.returncode, output, errors)


def _kill_group(process: subprocess.Popen[str]) -> None:
    with suppress(OSError):
        if sys.platform == "win32":
            process.kill()
        else:
            os.killpg(process.pid, signal.SIGKILL)


def last_words(finished: subprocess.CompletedProcess[str]) -> str:
    lines = finished.stderr.strip().splitlines()
    return lines[-1][:200] if lines else f"exit status {finished.returncode}"


class _Hang(NamedTuple):
    message: str
    backoff: float
    retry_at: float


class Commands:
    """Runs commands that are polled. One that hangs is left alone, for twice as long each time."""

    def __init__(self, environment: Mapping[str, str] | None = None) -> None:
        self._environment = environment
        self._hangs: dict[Sequence[str], _Hang] = {}

    def run(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        last = self._hangs.get(arguments)
        if last and monotonic() < last.retry_at:
            raise CommandHung(last.message)
        self._hangs.pop(arguments, None)
        try:
            return run_command(arguments, timeout=TIMEOUT_SECONDS, environment=self._environment)
        except CommandHung as error:
            backoff = min(2 * last.backoff, LONGEST_BACKOFF_SECONDS) if last else FIRST_BACKOFF_SECONDS
            self._hangs[arguments] = _Hang(str(error), backoff, monotonic() + backoff)
            raise

    def output(self, *arguments: str) -> str:
        finished = self.run(*arguments)
        if finished.returncode:
            raise CommandFailed(f"{arguments[0]} failed: {last_words(finished)}")
        return finished.stdout

    def output_or_nothing(self, *arguments: str) -> str:
        try:
            return self.output(*arguments)
        except CommandFailed:
            return ""
