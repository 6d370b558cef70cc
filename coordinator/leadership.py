"""Keeps one coordinator at work on a store, through outages and beside standbys.

An outage is met as a crash is: all that was in memory is dropped, and work starts again from the store.
"""

import errno
import logging
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

from coordinator.home import Home
from coordinator.store.outage import Damaged, Outage
from coordinator.store.store import Store
from edge_agent.core.errors import EdgefedError
from edge_agent.host.files import Busy, exclusively

log = logging.getLogger(__name__)

FIRST_WAIT, LONGEST_WAIT = 1.0, 15.0

Work = Callable[[Store, Callable[[], None]], None]
"""Takes the store, and a check that raises once the lead is lost."""


def keep_leading(home: Home, work: Work, *, standby: bool) -> None:
    leadership = _Leadership(home, standby)
    with ExitStack() as stack:
        leadership.take_home(stack)
        while True:
            leadership.take_turn(work)


class _Leadership:
    def __init__(self, home: Home, standby: bool) -> None:
        self._home, self._standby = home, standby
        self._has_led = self._paused = False
        self._said, self._wait = "", FIRST_WAIT

    def take_home(self, stack: ExitStack) -> None:
        while True:
            try:
                taken = f"`edgefed serve` is already running in {self._home.path}."
                stack.enter_context(exclusively(self._home.lock, taken))
            except Busy as rival:
                self._stand_by(rival)
            else:
                self._home.store_problem.write(None)
                return

    def take_turn(self, work: Work) -> None:
        try:
            with Store(self._home.path) as store, store.database.lead() as check:
                if self._paused:
                    store.files.require_room()
                    log.info("The store is back, so work goes on.")
                self._resume()
                work(store, partial(self._confirm, check))
        except Busy as rival:
            self._resume()
            self._stand_by(rival)
        except EdgefedError as error:  # Such as a port in use, after a move or a takeover.
            if not (self._standby or self._has_led):
                raise
            self._home.broker_problem.write(str(error))
            self._say(str(error))
            time.sleep(FIRST_WAIT)
        except Outage as outage:
            if isinstance(outage, Damaged) and not self._has_led:
                raise
            self._pause(str(outage))
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
            self._pause(f"The disk that holds {error.filename or self._home.path} is full. Free some space.")

    def _confirm(self, check: Callable[[], None]) -> None:
        """From here on, trouble is waited out. Before, it is more likely a mistake in setting up."""
        check()
        self._has_led, self._said = True, ""

    def _stand_by(self, rival: Busy) -> None:
        if not (self._standby or self._has_led):
            raise Busy(f"{rival} Add --standby to take over when it stops.")
        self._say(f"{rival} Standing by.")
        time.sleep(FIRST_WAIT)

    def _pause(self, why: str) -> None:
        self._paused = True
        self._home.store_problem.write(why)
        self._say(f"Paused: {why} Work then goes on by itself.")
        time.sleep(self._wait)
        self._wait = min(1.5 * self._wait, LONGEST_WAIT)

    def _resume(self) -> None:
        self._paused, self._wait = False, FIRST_WAIT
        self._home.store_problem.write(None)

    def _say(self, news: str) -> None:
        if news != self._said:
            log.warning("%s", news)
            self._said = news
