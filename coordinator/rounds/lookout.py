"""Notices a round that has wrecked the model, from the loss that devices find when they next train it."""

import math
from collections import deque
from collections.abc import Iterable

RECENT_ROUNDS = 5
JUMP = 3
"""A loss or a step this many times the highest of the recent ones is no chance of the draw."""
UNTRAINED = 0.5
"""A wreck's loss is also above this share of the first round's. Lower, it is a converged model's jitter."""
MOST_WRECKS, WITHIN_ROUNDS = 3, 10


class Lookout:
    def __init__(self, *, sound: int, first_loss: float | None, recent_losses: Iterable[float]) -> None:
        self.sound = sound
        """The latest round whose model is known to be whole."""
        self._last_long_step = 0
        self._first = first_loss
        self._losses = deque(recent_losses, maxlen=RECENT_ROUNDS)
        self._steps: deque[float] = deque(maxlen=RECENT_ROUNDS)
        self._wrecks: deque[int] = deque(maxlen=MOST_WRECKS)

    @property
    def suspects(self) -> bool:
        """Whether a step was long enough to check, even with no round left, and no loss has cleared it."""
        return self._last_long_step > self.sound

    @property
    def hopeless(self) -> bool:
        return len(self._wrecks) == MOST_WRECKS and self._wrecks[-1] - self._wrecks[0] <= WITHIN_ROUNDS

    def is_wreck(self, version: int, loss: float) -> bool:
        """A sound model is never blamed, so after an undo the fleet's loss is accepted, however high."""
        if version <= self.sound or self._first is None or not self._losses:
            return False
        highest = max(self._losses)
        return loss > max(highest + (JUMP - 1) * abs(highest), UNTRAINED * self._first)

    def note_sound(self, version: int) -> None:
        self.sound = max(self.sound, version)

    def note_loss(self, version: int, loss: float) -> None:
        self.note_sound(version)
        self._first = loss if self._first is None else self._first
        self._losses.append(loss)

    def note_step(self, version: int, length: float) -> None:
        if length > JUMP * max(self._steps, default=math.inf):
            self._last_long_step = version
        self._steps.append(length)

    def note_undo(self, applied: int) -> None:
        self.sound = applied
        self._wrecks.append(applied)
        if self._steps:
            self._steps.pop()
