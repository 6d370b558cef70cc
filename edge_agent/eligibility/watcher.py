"""Polls the conditions on a thread of its own, and holds or stops work when they fail.

Work runs on a lease that each good reading renews. So it stops on time even if the next reading never comes.
"""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic, thread_time

from edge_agent.core.errors import Reason, SitOut
from edge_agent.eligibility.conditions import Eligibility
from edge_agent.eligibility.idleness import children_cpu_seconds
from edge_agent.eligibility.report import Report, Verdict

logger = logging.getLogger(__name__)

WORKING_POLL_SECONDS = 1.5
LEASE_SECONDS = 4.5
PATIENCE_SECONDS = 10.0
SHORTEST_REST_SECONDS, LONGEST_REST_SECONDS = 10.0, 300.0
RESTING_SHARE_OF_A_CORE = 0.0005

_CANCEL_POLL_SECONDS = 0.05


def _without_readings(why: str) -> Report:
    return Report({"readings": Verdict(None, why)})


class Watcher:
    """`on_change` is called on the polling thread whenever `blockers` changes."""

    def __init__(self, eligibility: Eligibility, on_change: Callable[[], None]) -> None:
        self._eligibility = eligibility
        self._on_change = on_change
        self._changed = threading.Condition()
        self._thread: threading.Thread | None = None
        self._workers = 0
        self._read_at = self._clear_until = float("-inf")
        self.report = _without_readings("not taken yet")

    @property
    def blockers(self) -> tuple[str, ...]:
        return tuple(self.report.blockers)

    def start(self) -> None:
        with self._changed:
            if self._thread is None:
                self._thread = threading.Thread(target=self._watch, name="eligibility", daemon=True)
                self._thread.start()

    def stop(self) -> None:
        with self._changed:
            thread, self._thread = self._thread, None
            self._changed.notify_all()
        # A hung command has its own process group, and would outlive the agent if we left before its timeout.
        if thread is not None and thread is not threading.current_thread():
            thread.join(PATIENCE_SECONDS)

    @contextmanager
    def working(self) -> Iterator[None]:
        """Polls quickly meanwhile."""
        with self._changed:
            self._workers += 1
            self._changed.notify_all()
        try:
            yield
        finally:
            with self._changed:
                self._workers -= 1

    def checkpoint(self, cancelled: threading.Event) -> None:
        """Returns if work may go on or is cancelled, waits out heat, and otherwise raises SitOut."""
        if monotonic() >= self._clear_until:
            self._hold(cancelled)

    def _hold(self, cancelled: threading.Event) -> None:
        began = monotonic()
        with self.working(), self._changed:
            while not cancelled.is_set() and (now := monotonic()) >= self._clear_until:
                if now - self._read_at < LEASE_SECONDS:
                    self._require_only_heat()
                    began = now
                elif now - began > PATIENCE_SECONDS:
                    raise SitOut(Reason.NOT_ELIGIBLE, "The device's conditions take too long to read.")
                self._changed.wait(_CANCEL_POLL_SECONDS)

    def _require_only_heat(self) -> None:
        if set(self.blockers) - {"heat"}:
            raise SitOut(Reason.NOT_ELIGIBLE, self.report.reasons)

    def _watch(self) -> None:
        while self._thread is threading.current_thread():
            began, spent = monotonic(), _cpu_seconds()
            self._publish(self._read(), began)
            self._wait(began, rest=self._rest_after(_cpu_seconds() - spent))

    def _read(self) -> Report:
        try:
            return self._eligibility.check(working=self._workers > 0)
        except Exception as error:  # If this thread died, the last verdict would stand for ever.
            logger.debug("The conditions could not be read.", exc_info=True)
            return _without_readings(f"failed with {error!r:.200}")

    def _publish(self, report: Report, read_at: float) -> None:
        with self._changed:
            before = self.blockers
            self.report, self._read_at = report, read_at
            self._clear_until = read_at + LEASE_SECONDS if report.eligible else float("-inf")
            self._changed.notify_all()
        if self.blockers != before:
            try:
                self._on_change()
            except Exception:
                logger.exception("The callback for a change of conditions failed.")

    def _rest_after(self, cpu_seconds: float) -> float:
        """The costlier this device's readings, the rarer."""
        affordable = min(
            max(cpu_seconds / RESTING_SHARE_OF_A_CORE, SHORTEST_REST_SECONDS), LONGEST_REST_SECONDS
        )
        return self._eligibility.settings.poll_seconds or affordable

    def _wait(self, began: float, *, rest: float) -> None:
        with self._changed:
            while self._thread is threading.current_thread():
                remaining = began + (min(rest, WORKING_POLL_SECONDS) if self._workers else rest) - monotonic()
                if remaining <= 0:
                    return
                self._changed.wait(remaining)


def _cpu_seconds() -> float:
    return thread_time() + children_cpu_seconds()
