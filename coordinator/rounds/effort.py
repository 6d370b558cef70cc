"""What has gone into the next step of a model: every attempt's bytes and time, lost ones too."""

import time
from dataclasses import dataclass, field
from typing import Any

from coordinator.rounds.round import Round


@dataclass
class Effort:
    began: float | None = None
    attempts: int = 0
    bytes_up: int = 0
    bytes_down: int = 0
    phases: list[dict[str, Any]] = field(default_factory=list)

    def begin(self) -> None:
        self.began = self.began or time.perf_counter()

    def add(self, round_: Round) -> None:
        up, down = round_.traffic
        self.attempts, self.phases = self.attempts + 1, round_.phases
        self.bytes_up, self.bytes_down = self.bytes_up + up, self.bytes_down + down

    def columns(self) -> dict[str, Any]:
        spent = {key: value for key, value in vars(self).items() if key != "began"}
        return spent | {
            "seconds": time.perf_counter() - (self.began or time.perf_counter()),
            "finished": time.time(),
        }
