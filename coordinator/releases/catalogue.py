"""Which version of each model a device should have. It follows from the store alone."""

from collections.abc import Sequence
from functools import cached_property

from coordinator.fleet.peer import Peer
from coordinator.store.releases import Releases, edition_of, release_settings
from coordinator.store.tables import ReleaseRow, State
from edge_agent.core.protocol.blobs import Parcel
from edge_agent.core.protocol.offers import ModelStatus, Offer


class Version:
    def __init__(self, row: ReleaseRow, releases: Releases) -> None:
        self.row, self.settings, self.edition = row, release_settings(row), edition_of(row)
        self.chosen = releases.assigned(row.id, "installs")
        """The devices of the stages before the last. It only grows, so each stage holds the one before."""
        self._releases = releases

    @cached_property
    def parcel(self) -> Parcel:
        return self._releases.parcel(self.row)

    @property
    def for_everyone(self) -> bool:
        return self.row.stage + 1 == len(self.settings.stages)

    def targets(self, peer: Peer) -> bool:
        return peer.check_in.can_train and peer.labels.issuperset(self.settings.labels)

    def status_on(self, peer: Peer) -> ModelStatus:
        return peer.check_in.models.get(self.row.name, ModelStatus())

    def is_on(self, peer: Peer) -> bool:
        return self.status_on(peer).version == self.row.version

    def covers(self, peer: Peer) -> bool:
        offered = peer.id in self.chosen or (self.for_everyone and self.targets(peer))
        return self.is_on(peer) or (offered and self.row.state != State.PAUSED)


def due(versions: Sequence[Version], peer: Peer) -> tuple[Offer, Version | None] | None:
    """The unsigned offer that `peer` has yet to carry out, among one name's versions, oldest first."""
    covering = [version for version in versions if version.covers(peer)]
    if not covering:
        return None
    sequence, status = max(version.row.sequence for version in covering), covering[0].status_on(peer)
    wanted = next((version for version in reversed(covering) if version.row.state != State.ROLLED_BACK), None)
    if status.version != (wanted.row.version if wanted else 0):
        sequence = max(sequence, status.sequence + 1)  # It may have been relabelled, or have lost its file.
    # An offer goes even to a device that seems to have that version: it may be in mid-install of another.
    if sequence <= status.sequence:
        return None
    return Offer(covering[0].row.name, sequence, wanted.edition if wanted else None), wanted
