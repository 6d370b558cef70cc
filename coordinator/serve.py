"""Runs the coordinator over MQTT, with the embedded broker if the fleet uses it."""

import logging
import os
from contextlib import ExitStack

from coordinator.home import Home
from coordinator.service import Coordinator
from coordinator.store.store import Store
from edge_agent.core.protocol.topics import Topics
from edge_agent.host.files import exclusively
from edge_agent.transport.broker_url import BrokerUrl
from edge_agent.transport.mqtt import MqttTransport, Route

log = logging.getLogger(__name__)


def serve(home: Home) -> None:
    """Returns only by an exception, such as KeyboardInterrupt."""
    fleet = home.fleet()
    with ExitStack() as stack:
        stack.enter_context(exclusively(home.lock, f"`edgefed serve` is already running in {home.path}."))
        store = stack.enter_context(Store(home.path))
        url = BrokerUrl.parse(fleet.listen or fleet.broker)
        if fleet.listen:
            from coordinator.fleet.broker import embedded_broker

            stack.enter_context(embedded_broker(url))
        coordinator = Coordinator(home, store, os.urandom)
        transport = stack.enter_context(MqttTransport(url, Route.for_coordinator(Topics(fleet.trust.fleet))))
        log.info("Serving fleet %s from %s.", fleet.trust.fleet, home.path)
        transport.drive(coordinator, until=lambda: False)
