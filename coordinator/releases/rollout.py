"""One stage of a release: choose its devices, see it installed, pass the gate, soak, and go on or back."""

import logging
import math
import time
from collections.abc import Sequence

from coordinator.fleet.peer import Peer
from coordinator.fleet.signatory import Signatory
from coordinator.releases.catalogue import Version
from coordinator.releases.gate import ComparisonJob
from coordinator.releases.verdict import judge
from coordinator.rounds.scheduler import Scheduler
from coordinator.store.store import Store
from coordinator.words import explain_obstacles, with_labels
from edge_agent.core.errors import Reason
from edge_agent.core.protocol.offers import DOWNLOAD_CONDITIONS
from edge_agent.core.randomness import Entropy, digest
from edge_agent.host.tables import duration

log = logging.getLogger(__name__)

QUOTA = 0.8
"""The share of a stage's reachable devices that must install. The rest get STRAGGLER_SECONDS more."""
STRAGGLER_SECONDS = 60
RECENT_SECONDS = 300
"""Half of the devices seen this recently must install too, so that an outage isn't taken for success."""


class Rollout:
    def __init__(
        self,
        versions: Sequence[Version],
        store: Store,
        scheduler: Scheduler,
        signatory: Signatory,
        entropy: Entropy,
        now: float,
    ) -> None:
        self._version = version = versions[-1]
        self._current = next(
            (each for each in versions if each.row.version == version.settings.replaces), None
        )
        self._releases, self._scheduler, self._signatory = store.releases, scheduler, signatory
        self._entropy = entropy
        self._gate_ends = math.inf
        self._job: ComparisonJob | None = None
        self._gate_passed = not (version.settings.gate and self._current)
        self._quota_met_at: float | None = None
        offset = now - time.time()  # The store keeps dates, and `now` is not one.
        self._soaking_since = version.row.soaking_since and version.row.soaking_since + offset
        self._last_seen: dict[str, float] = {}
        self._installed: set[str] = set()
        for device in store.devices.with_labels(version.settings.labels):
            if "runtime" not in device.blockers:
                self._last_seen[device.id] = (device.last_contact or -math.inf) + offset
                if device.models.get(version.row.name) == version.row.version:
                    self._installed.add(device.id)

    def stop(self) -> None:
        if self._job:
            self._scheduler.remove(self._job)
            self._job = None

    def step(self, peers: Sequence[Peer], now: float) -> None:
        row = self._version.row
        targets = [peer for peer in peers if self._version.targets(peer) and not peer.unresponsive(now)]
        self._last_seen |= {peer.id: now for peer in targets}
        self._installed |= {peer.id for peer in targets if self._version.is_on(peer)}
        try:
            waiting_for = (
                self._await_installs(targets, now) or self._await_gate(targets, now) or self._await_soak(now)
            )
        except _Halt as why:
            log.warning("%s version %d is rolled back: %s.", row.name, row.version, why)
            self._releases.roll_back(row, str(why))
            return
        if not waiting_for:
            log.info("%s version %d has passed stage %d.", row.name, row.version, row.stage + 1)
            self._releases.advance(row)
        elif waiting_for != row.detail:
            self._releases.change(row, detail=waiting_for)

    def _await_installs(self, targets: Sequence[Peer], now: float) -> str | None:
        able = [peer for peer in targets if self._can_install(peer)]
        self._choose({peer.id for peer in able})
        members = [peer for peer in able if self._in_stage(peer.id)]
        failed = sum(self._problem(peer) == Reason.BAD_PLAN for peer in members)
        pending = sum(peer.id not in self._installed for peer in members) - failed
        wanted = len(self._installed) + failed + pending
        if failed > (1 - QUOTA) * wanted + 1e-9:
            raise _Halt(f"it failed its test run on {failed} of {wanted} devices")
        present = {peer.id for peer in targets}
        vanished = sum(
            self._in_stage(device) and device not in present and device not in self._installed
            for device, seen in self._last_seen.items()
            if now - seen < RECENT_SECONDS
        )
        if len(self._installed) < max(1, QUOTA * wanted, vanished):
            self._quota_met_at = None
        elif self._quota_met_at is None:
            self._quota_met_at = now
        if self._quota_met_at is None or (pending and now < self._quota_met_at + STRAGGLER_SECONDS):
            return (
                f"waiting for installs: {len(self._installed)} of {wanted + vanished}"
                if wanted + vanished
                else f"waiting for a device{with_labels(self._version.settings.labels)} that can download it"
            )
        return None

    def _choose(self, able: set[str]) -> None:
        """The order depends only on name and device, but those that can install now go first."""
        version = self._version
        if version.for_everyone:
            return
        share = version.settings.stages[version.row.stage] / 100
        short = math.ceil(round(share * len(self._last_seen), 6)) - len(version.chosen)
        if able and not (version.chosen & (able | self._installed)):
            short = max(short, 1)
        if short > 0:
            others = self._last_seen.keys() - version.chosen
            more = sorted(others, key=lambda device: (device not in able, digest(version.row.name, device)))[
                :short
            ]
            self._releases.assign(version.row.id, more)
            version.chosen.update(more)

    def _await_gate(self, targets: Sequence[Peer], now: float) -> str | None:
        gate, row = self._version.settings.gate, self._version.row
        if self._gate_passed or not gate or not self._current:
            return None
        if not self._job:
            self._job = ComparisonJob(
                self._current, self._version, gate, self._releases, self._signatory, self._entropy
            )
            self._scheduler.add(self._job)
            self._gate_ends = now + gate.timeout
        if not self._job.settle(targets):
            if self._job.hopeless(len(self._last_seen)):
                raise _Halt(f"too few devices could score it{explain_obstacles(self._job.sat_out)}")
            if now > self._gate_ends and not self._releases.gates(row.id):
                raise _Halt(f"too few devices could score it; {self._job.detail}")
            if now <= self._gate_ends:
                return f"gate: {self._job.detail}"
        self.stop()
        if fault := judge(self._releases.gates(row.id), gate):
            raise _Halt(fault)
        self._gate_passed = True
        return None

    def _await_soak(self, now: float) -> str | None:
        soak = self._version.settings.soak
        if self._soaking_since is None:
            self._soaking_since = now
            self._releases.change(self._version.row, soaking_since=time.time())
        return f"soaking for {duration(soak)}" if now < self._soaking_since + soak else None

    def _in_stage(self, device: str) -> bool:
        return self._version.for_everyone or device in self._version.chosen

    def _problem(self, peer: Peer) -> Reason | None:
        status = self._version.status_on(peer)
        return status.problem if status.failed_sequence >= self._version.row.sequence else None

    def _can_install(self, peer: Peer) -> bool:
        """A full disk or a metered link says nothing against the model."""
        hindered = self._problem(peer) not in (None, Reason.BAD_PLAN) or DOWNLOAD_CONDITIONS & {
            *peer.check_in.blockers
        }
        return self._version.is_on(peer) or not hindered


class _Halt(Exception):
    pass
