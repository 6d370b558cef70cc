"""Uses more than one thread only where that proves quicker.

Whether it does depends on the graph, the processor and what else is running, so it is measured.
"""

from collections.abc import Callable
from statistics import median
from time import perf_counter

Call = Callable[[], None]

# In a trial. Its first call may allocate memory, and doesn't count.
_CALLS = 6
_ENOUGH_SECONDS = 0.5
# More threads cost more energy, so a draw goes to one.
_WORTHWHILE = 0.95

MOST_TRIAL_CALLS = 2 * _CALLS


class QuickestThreads:
    """Times its first calls on `threads` and the next on one, then uses whichever was last the quicker.

    `load(threads)` gives the call. Only one is loaded at a time, and no call is run twice.
    """

    def __init__(self, load: Callable[[int], Call], threads: int) -> None:
        self._load, self._most, self._threads = load, threads, threads
        self._call: Call | None = load(threads)
        self._seconds: list[float] = []
        self._total, self._patience = 0.0, 1
        self._latest = {1: 0.0}

    def __call__(self) -> None:
        self._call = self._call or self._load(self._threads)
        if self._most == 1:
            return self._call()
        start = perf_counter()
        self._call()
        return self._record(perf_counter() - start)

    def _record(self, seconds: float) -> None:
        self._total += seconds if self._seconds else 0
        self._seconds.append(seconds)
        if len(self._seconds) < self._patience * _CALLS and self._total < self._patience * _ENOUGH_SECONDS:
            return
        self._latest[self._threads], self._seconds, self._total = median(self._seconds[1:]), [], 0
        quickest = self._most if self._latest[self._most] < _WORTHWHILE * self._latest[1] else 1
        if quickest != self._threads:
            self._threads, self._call = quickest, None
            # Loading takes many calls' time, so trials lengthen and a close race can't keep switching.
            self._patience *= 2 if quickest > 1 else 1
