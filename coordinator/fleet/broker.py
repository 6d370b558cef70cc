"""The embedded broker: amqtt, on a thread of its own."""

import asyncio
import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from amqtt.broker import Broker
from amqtt.errors import BrokerError

from edge_agent.core.errors import EdgefedError
from edge_agent.transport.broker_url import BrokerUrl


class _Payload(bytes):
    """amqtt formats every payload for a debug line, even with logging off. That was most of its time."""

    def __repr__(self) -> str:
        return f"<{len(self)} bytes>"


class _Broker(Broker):  # type: ignore[misc]
    async def _broadcast_message(
        self, session: Any, topic: Any, data: Any, force_qos: int | None = None
    ) -> None:
        await super()._broadcast_message(session, topic, _Payload(data or b""), force_qos)


@contextmanager
def embedded_broker(listen: BrokerUrl) -> Iterator[None]:
    for name in ("amqtt", "transitions", "asyncio"):  # They warn of every device that goes away.
        logging.getLogger(name).setLevel(logging.CRITICAL)
    config = {
        "listeners": {"default": {"bind": listen.address}},
        "plugins": {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}},
    }
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, name="broker", daemon=True)
    thread.start()
    try:
        broker = asyncio.run_coroutine_threadsafe(_start(config, listen), loop).result()
        try:
            yield
        finally:
            with suppress(TimeoutError):
                asyncio.run_coroutine_threadsafe(broker.shutdown(), loop).result(timeout=3)
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()


async def _start(config: dict[str, Any], listen: BrokerUrl) -> Broker:
    broker = _Broker(config)
    try:
        await broker.start()
    except BrokerError as error:
        raise EdgefedError(
            f"The broker can't listen on {listen.address}: {getattr(error.__cause__, 'strerror', error)}. "
            "Stop what uses that port, or choose another with `edgefed init --listen`."
        ) from error
    return broker
