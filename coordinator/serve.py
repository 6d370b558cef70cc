"""Runs the coordinator over MQTT, and looks after the fleet's own broker."""

import logging
import math
import os
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from coordinator.fleet.broker import EmbeddedBroker
from coordinator.fleet.mosquitto import reload_mosquitto, write_mosquitto_config
from coordinator.fleet.signatory import Signatory
from coordinator.fleet.transfers import TRANSFER_BYTES
from coordinator.home import Fleet, Home
from coordinator.home.addresses import BrokerSettings
from coordinator.leadership import keep_leading
from coordinator.service import Coordinator
from coordinator.sharded_masks import ShardedMasks
from coordinator.store.store import Store
from edge_agent.core.errors import EdgefedError
from edge_agent.core.masking.ring import Masker, apply_masks
from edge_agent.core.protocol.topics import COORDINATOR, Topics
from edge_agent.transport.broker_url import BrokerUrl
from edge_agent.transport.mqtt import MqttTransport, Route

log = logging.getLogger(__name__)

UPKEEP_SECONDS, PRUNE_SECONDS = 1.0, 3600
RENEWAL_SECONDS = 86_400
"""The broker's certificate lasts a year and is replaced daily, so it outlives a long outage too."""


def serve(
    home: Home, *, standby: bool = False, transfer_bytes: int = TRANSFER_BYTES, cluster: str | None = None
) -> None:
    """Returns only by an exception, such as KeyboardInterrupt."""
    home.fleet()
    with ExitStack() as stack:
        masker: Masker = apply_masks
        if cluster is not None:
            from coordinator.cluster import ClusterPool

            masker = ShardedMasks(stack.enter_context(closing(ClusterPool(cluster, patience=0))))
        keep_leading(home, partial(_coordinate, home, transfer_bytes, masker), standby=standby)


def _coordinate(
    home: Home, transfer_bytes: int, masker: Masker, store: Store, check_lead: Callable[[], None]
) -> None:
    coordinator = Coordinator(home, store, os.urandom, transfer_bytes=transfer_bytes, masker=masker)
    while True:
        _serve_until_moved(home, store, coordinator, check_lead)


def _serve_until_moved(
    home: Home, store: Store, coordinator: Coordinator, check_lead: Callable[[], None]
) -> None:
    fleet, signatory = home.fleet(), Signatory.of(home)
    settings, topics = fleet.broker, Topics(fleet.trust.fleet)
    embedded = (
        EmbeddedBroker(BrokerUrl.parse(settings.listen), topics, fleet.root) if settings.listen else None
    )
    upkeep = BrokerUpkeep(signatory, embedded)
    upkeep.run(fleet, store.devices.revoked(), time.time())
    with ExitStack() as stack:
        if embedded:
            stack.enter_context(embedded)
        access, credential = (
            settings.access(settings.connect, fleet.root),
            signatory.client_credential(COORDINATOR),
        )
        transport = stack.enter_context(MqttTransport(access, Route.for_coordinator(topics), credential))
        log.info("Serving fleet %s from %s.", topics.fleet, home.path)
        prune_at = -math.inf
        while (fleet := home.fleet()).broker == settings:
            coordinator.direct(fleet.brokers)
            revoked = store.devices.revoked()
            transport.drive(coordinator, until=lambda: False, timeout=UPKEEP_SECONDS)
            upkeep.run(fleet, revoked, time.time())  # Only now, so that the revoked have been told why.
            home.broker_problem.write(transport.problem)
            check_lead()
            if time.monotonic() >= prune_at:
                prune_at = time.monotonic() + PRUNE_SECONDS
                for name in store.retention.apply(time.time()):
                    log.info("Deleted %s, as `edgefed retention` says.", name)
        transport.publish(coordinator.leave_broker(time.monotonic()))


def require_reachable(home: Home, settings: BrokerSettings) -> None:
    """For a broker that isn't the embedded one."""
    if settings.listen:
        return
    fleet, credential = home.fleet(), Signatory.of(home).client_credential(COORDINATOR)
    with MqttTransport(
        settings.access(settings.connect, fleet.root),
        Route.for_coordinator(Topics(fleet.trust.fleet)),
        credential,
    ) as transport:
        if problem := transport.first_outcome(timeout=10):
            raise EdgefedError(f"{problem} To move regardless, add --now.")


class BrokerUpkeep:
    """Gives the fleet's own broker a fresh certificate and the list of revoked devices."""

    def __init__(self, signatory: Signatory, embedded: EmbeddedBroker | None) -> None:
        self._signatory, self._embedded = signatory, embedded
        self._applied: object = None

    def run(self, fleet: Fleet, revoked: frozenset[str], timestamp: float) -> None:
        if (wanted := (fleet, revoked, timestamp // RENEWAL_SECONDS)) == self._applied:
            return
        self._applied = wanted
        if self._embedded:
            self._embedded.revoked = revoked
            self._embedded.present(self._signatory.broker_credential(fleet.broker.hosts))
        if fleet.mosquitto_folder:
            try:
                write_mosquitto_config(Path(fleet.mosquitto_folder), fleet, self._signatory, revoked)
            except (EdgefedError, OSError) as error:
                log.warning("Mosquitto's files in %s weren't renewed: %s", fleet.mosquitto_folder, error)
            else:
                reload_mosquitto(Path(fleet.mosquitto_folder))
