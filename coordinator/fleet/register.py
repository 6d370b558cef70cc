"""Keeps the store's picture of the devices up to date, and notices copies of one device."""

import logging
import time
from typing import Any

from coordinator.fleet.peer import Peer
from coordinator.store.devices import Devices
from edge_agent.core.protocol.messages import CheckIn

log = logging.getLogger(__name__)

MAX_TEXT, MAX_BLOCKERS = 64, 32


class Register:
    def __init__(self, devices: Devices) -> None:
        self._devices = devices
        self._changes: dict[str, dict[str, Any]] = {}
        self._heard: dict[str, float] = {}
        devices.mark_all_offline()

    def is_copy(self, device: str, check_in: CheckIn) -> bool:
        """An agent counts its starts. Another start that isn't a later one came from a copy of its home."""
        row, pending = self._devices.standing(device), self._changes.get(device, {})
        assert row
        boot, starts = pending.get("boot", row.boot), pending.get("starts", row.starts)
        if check_in.boot == boot or check_in.starts > starts:
            return False
        if not pending.get("cloned", row.cloned):
            log.warning("Two devices share the identity %s, most likely from a copied SD card.", device)
        self._note(device, cloned=time.time())
        return True

    def checked_in(self, peer: Peer) -> None:
        said = peer.check_in
        blockers = [name[:MAX_TEXT] for name in said.blockers[:MAX_BLOCKERS]] + (
            [] if said.can_train else ["runtime"]
        )
        self.heard(peer)
        self._note(
            peer.id,
            online=True,
            platform=said.platform[:MAX_TEXT],
            version=said.version[:MAX_TEXT],
            blockers=blockers,
            boot=said.boot,
            starts=said.starts,
            directions=said.directions,
            models={
                name[:MAX_TEXT]: status.version for name, status in said.models.items() if status.version
            },
        )

    def heard(self, peer: Peer) -> None:
        self._heard[peer.id] = peer.session.stream.last_heard

    def left(self, peer: Peer) -> None:
        self.heard(peer)
        self._note(peer.id, online=False)

    def flush(self, now: float) -> None:
        for device, when in self._heard.items():
            self._note(device, last_contact=time.time() - (now - when))
        self._heard = {}
        if self._changes:
            self._devices.update(list(self._changes.values()))
            self._changes = {}

    def _note(self, device: str, **columns: object) -> None:
        self._changes.setdefault(device, {"id": device}).update(columns)
