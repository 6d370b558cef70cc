"""How many devices must survive for a sum to be revealed."""

import math

MIN_COHORT = 3
"""With two, each could subtract its own vector from the sum and read the other's."""
MAX_COHORT = 128
"""Every device masks with every other, so a sum's cost grows with the square of the cohort."""


def threshold(cohort: int, dropout: float) -> int:
    return max(MIN_COHORT, cohort - _share_of(cohort, dropout))


def is_safe(cohort: int, dropout: float, colluders: float) -> bool:
    """Whether no two survivor lists can both be confirmed, and each sum holds two honest vectors."""
    needed, dishonest = threshold(cohort, dropout), max(1, _share_of(cohort, colluders))
    return needed <= cohort and 2 * needed > cohort + dishonest and needed - dishonest >= 2


def _share_of(cohort: int, share: float) -> int:
    return math.floor(round(cohort * share, 9))  # 0.29 * 100 is 28.999999999999996.
