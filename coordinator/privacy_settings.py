"""The [privacy] table, and the noise that follows from it."""

import math
from dataclasses import dataclass
from typing import ClassVar, Literal

from edge_agent.core.masking.graph import Assumptions
from edge_agent.core.privacy.accounting import rho_for
from edge_agent.core.privacy.noise import Noise
from edge_agent.core.settings import require

DEFAULT_CLIP = 1.0

_NO_AMPLIFICATION = (
    "Check-in is neither random nor hidden, so an epsilon that counted on sampling would be false."
)


@dataclass(frozen=True)
class PrivacySettings:
    refused: ClassVar[dict[str, str]] = {
        "amplification": _NO_AMPLIFICATION,
        "sampling_rate": _NO_AMPLIFICATION,
        "seed": "Noise that can be drawn again protects no one. Only `simulate --seed` repeats it.",
        "weighted": "Under noise every device weighs the same: an uncapped weight would void the guarantee.",
        "raw_metrics": "Under noise, metrics are noised and charged too: "
        "exact ones would void the guarantee.",
        "unit": "Put it under [query]. Training always protects a whole device.",
        "noise_multiplier": "The noise follows from `epsilon`, `delta` and `participations`.",
    }

    masking: bool = True
    dropout: float = 0.2
    """The share of a cohort that may vanish in mid-sum without a new exchange of keys."""
    colluders: float = 0.1
    epsilon: float | None = None
    delta: float = 1e-6
    noise: Literal["distributed", "central"] = "distributed"
    participations: int | None = None
    """The most rounds that one device joins. Left out, the fewest that fill every round."""
    clip: float | None = None
    adaptive_clipping: bool | None = None
    """Left out, it is on if there is no `clip` and the cohort is large enough."""
    loss_bound: float = 10

    def __post_init__(self) -> None:
        require(0 <= self.dropout <= 0.45, f"`dropout` must be from 0 to 0.45, not {self.dropout}.")
        require(0 <= self.colluders <= 0.5, f"`colluders` must be from 0 to 0.5, not {self.colluders}.")
        epsilon = self.epsilon
        require(
            epsilon is None or 0.01 <= epsilon <= 1000 or epsilon == math.inf,
            f"`epsilon` must be from 0.01 to 1,000, or inf, not {epsilon}.",
        )
        require(
            1e-20 <= self.delta <= 0.01,
            f"`delta` must be from 1e-20 to 0.01, such as 1e-6, not {self.delta}.",
        )
        require(
            self.clip is None or 1e-12 <= self.clip <= 1e12,
            "`clip` must be finite and above 0: without a clip, no noise is enough.",
        )
        require(
            0 < self.loss_bound < math.inf,
            "`loss_bound` must be finite and above 0: an unbounded loss would void the guarantee.",
        )
        require(
            self.participations is None or self.participations >= 1, "`participations` must be at least 1."
        )
        for key in ("delta", "noise", "participations", "clip", "adaptive_clipping", "loss_bound"):
            unchanged = getattr(self, key) == getattr(PrivacySettings, key)
            require(
                unchanged or epsilon is not None,
                f"`{key}` does nothing without `epsilon`. Add that, or leave it out.",
            )
        require(
            self.masking or not self.noised or self.noise == "central",
            "Each device's part of the noise is too little without masks. "
            'Set `masking = true`, or `noise = "central"`.',
        )

    @property
    def noised(self) -> bool:
        return self.epsilon is not None and self.epsilon < math.inf

    @property
    def assumed(self) -> Assumptions:
        return Assumptions(self.dropout, self.colluders)

    @property
    def masks(self) -> Assumptions | None:
        return self.assumed if self.masking else None

    def noise_for(self, uploads: int) -> Noise | None:
        """Such that this many uploads cost a device `epsilon`."""
        if not (self.noised and self.epsilon):
            return None
        rho = rho_for(self.epsilon, self.delta)
        return Noise(rho / uploads, rho, central=self.noise == "central")
