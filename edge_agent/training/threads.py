"""Uses more than one thread only where that proves quicker.

Whether it does depends on the graph, the processor and what else is running, so it is measured.
"""

from collections.abc import Callable
from statistics import median
from time import perf_counter

Call = Callable[[], None]

# The first call of each trial allocates its memory, and doesn't count.
_CALLS = 6
_ENOUGH_SECONDS = 0.5
# More threads cost more energy, so a draw goes to one.
_WORTHWHILE = 0.95

MOST_TRIAL_CALLS = 2 * _CALLS


class QuickestThreads:
    """Times its first calls on `threads`, the next on one, and keeps the quicker. No call is run twice.

    `load(threads)` gives the call. Only one is loaded at a time, so the trial takes no more memory.
    """

    def __init__(self, load: Callable[[int], Call], threads: int) -> None:
        self._load, self._most, self._threads = load, threads, threads
        self._call: Call | None = load(threads)
        self._seconds: list[float] = []
        self._found: dict[int, float] = {}

    def __call__(self) -> None:
        self._call = self._call or self._load(self._threads)
        if self._most == 1 or 1 in self._found:
            return self._call()
        start = perf_counter()
        self._call()
        return self._record(perf_counter() - start)

    def _record(self, seconds: float) -> None:
        self._seconds.append(seconds)
        if len(self._seconds) < _CALLS and sum(self._seconds[1:]) < _ENOUGH_SECONDS:
            return
        self._found[self._threads], self._seconds = median(self._seconds[1:]), []
        if self._threads > 1:
            self._threads, self._call = 1, None
        elif self._found[self._most] < _WORTHWHILE * self._found[1]:
            self._threads, self._call = self._most, None
