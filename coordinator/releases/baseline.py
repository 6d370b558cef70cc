"""Which earlier version a release replaces. With labels, that differs from device to device."""

from collections import Counter
from collections.abc import Iterable

from coordinator.store.releases import release_settings
from coordinator.store.store import Store
from coordinator.store.tables import ReleaseRow, State


def replaced_versions(store: Store, name: str, labels: Iterable[str]) -> list[ReleaseRow]:
    """The one that most of the devices have comes first."""
    wanted = set(labels)
    out = [
        (row, set(release_settings(row).labels))
        for row in reversed(store.releases.all(name))
        if row.state == State.FINISHED
    ]
    targets = [set(device.labels) for device in store.devices.with_labels(wanted)] if out else []
    held = Counter(next((row for row, needs in out if needs <= own), None) for own in targets or [wanted])
    return [row for row, _ in held.most_common() if row]
