"""Brings each device to the versions that it should have, whenever it is there, and drives the rollouts."""

import logging
import time
from functools import partial
from itertools import groupby
from weakref import WeakKeyDictionary

from coordinator.fleet.peer import Peer
from coordinator.fleet.signatory import Signatory
from coordinator.fleet.switchboard import Switchboard
from coordinator.releases.catalogue import Version, due
from coordinator.releases.rollout import Rollout
from coordinator.rounds.scheduler import Scheduler
from coordinator.store.files import Missing
from coordinator.store.store import Store
from coordinator.store.tables import InstallRow, State
from edge_agent.core.protocol.blobs import Fetch, Piece
from edge_agent.core.protocol.messages import CheckIn
from edge_agent.core.protocol.offers import Offer
from edge_agent.core.randomness import Entropy

log = logging.getLogger(__name__)

SETTLING_SECONDS = 3.0
"""After a start, devices need a moment to return before any stage is chosen or judged."""


class Distributor:
    def __init__(
        self,
        store: Store,
        switchboard: Switchboard,
        scheduler: Scheduler,
        signatory: Signatory,
        entropy: Entropy,
    ) -> None:
        self._store, self._switchboard, self._scheduler, self._signatory = (
            store,
            switchboard,
            scheduler,
            signatory,
        )
        self._entropy = entropy
        self._versions: dict[str, list[Version]] = {}
        self._rollouts: dict[tuple[str, int], Rollout] = {}
        self._offered: WeakKeyDictionary[Peer, dict[str, tuple[Offer, Version | None]]] = WeakKeyDictionary()
        self._installs: list[InstallRow] = []
        self._reconciled: object = None
        self._settled_at: float | None = None

    def sync(self, now: float) -> None:
        if self._settled_at is None:
            self._settled_at = now + SETTLING_SECONDS
        self._reload()
        if now >= self._settled_at:
            self._drive_rollouts(now)
        state = [
            (each.row.state, each.row.stage, len(each.chosen))
            for versions in self._versions.values()
            for each in versions
        ]
        if (state, self._switchboard.revision) != self._reconciled:
            self._reconciled = (state, self._switchboard.revision)
            for peer in self._switchboard.peers.values():
                self.reconcile(peer)
        if self._installs:
            self._store.releases.add_installs(self._installs)
            self._installs = []

    def reconcile(self, peer: Peer) -> None:
        before = self._offered.get(peer, {})
        wanted = {name: found for name, versions in self._versions.items() if (found := due(versions, peer))}
        for name, (offer, _) in wanted.items():
            if name not in before or before[name][0] != offer:
                self._switchboard.send(peer, self._signatory.sign(offer))
        self._offered[peer] = wanted

    def fetch(self, peer: Peer, fetch: Fetch) -> None:
        """A device can download only what it has been offered."""
        for _, version in self._offered.get(peer, {}).values():
            if version and version.edition.blob.digest == fetch.digest:
                read = partial(self._read, version, fetch.offset)
                self._switchboard.downloads.ask(peer, fetch.digest, read, urgent=False)

    def note_installs(self, peer: Peer, check_in: CheckIn) -> None:
        for name, status in check_in.models.items():
            if name in self._versions and status != peer.check_in.models.get(name):
                self._installs.append(
                    InstallRow(
                        device=peer.id,
                        name=name,
                        sequence=status.failed_sequence or status.sequence,
                        outcome=status.problem or "installed",
                        version=status.version,
                        time=time.time(),
                    )
                )

    def _read(self, version: Version, offset: int) -> Piece | None:
        try:
            return version.parcel.piece(offset)
        except Missing:
            why = f"the model of version {version.row.version} is missing; restore it from a backup"
            log.warning("%s: %s.", version.row.name, why)
            state = State.PAUSED if version.row.state == State.RUNNING else version.row.state
            self._store.releases.change(version.row, state=state, detail=why)
            return None

    def _reload(self) -> None:
        known = {version.row.id: version for versions in self._versions.values() for version in versions}
        releases, self._versions = self._store.releases, {}
        for name, rows in groupby(releases.all(), key=lambda row: row.name):
            for row in rows:
                version = known.get(row.id) or Version(row, releases)
                version.row = row
                self._versions.setdefault(name, []).append(version)

    def _drive_rollouts(self, now: float) -> None:
        running = {
            (versions[-1].row.id, versions[-1].row.stage): versions
            for versions in self._versions.values()
            if versions[-1].row.state == State.RUNNING
        }
        for stage in self._rollouts.keys() - running.keys():
            self._rollouts.pop(stage).stop()
        for stage, versions in running.items():
            if stage not in self._rollouts:
                self._rollouts[stage] = Rollout(
                    versions, self._store, self._scheduler, self._signatory, self._entropy, now
                )
            self._rollouts[stage].step(list(self._switchboard.peers.values()), now)
