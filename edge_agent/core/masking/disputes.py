"""Who is at fault when a share is bad. One device's word against another's settles nothing, but many do."""

from collections import Counter
from collections.abc import Iterable

Dispute = tuple[str, str]
"""The dealer of a share, and its holder. One that can only be the dealer's fault names it twice."""


def culprits(disputes: Iterable[Dispute]) -> set[str]:
    """Whoever is in the most disputes, in turn. Both sides of a lone one are named."""
    left = set(disputes)
    named = {dealer for dealer, holder in left if dealer == holder}
    while left := {dispute for dispute in left if named.isdisjoint(dispute)}:
        counts = Counter(device for dispute in left for device in dispute)
        most = max(counts.values())
        named |= {device for device, count in counts.items() if count == most}
    return named
