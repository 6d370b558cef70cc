"""The embedded broker: amqtt on a thread of its own, with the fleet's topic rules under TLS."""

import asyncio
import logging
import ssl
import threading
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, Self

from amqtt.adapters import StreamReaderAdapter
from amqtt.broker import Broker
from amqtt.contexts import Action
from amqtt.errors import BrokerError

from coordinator.fleet.broker_limits import LimitedReader, LossyWriter
from edge_agent.core.errors import EdgefedError, OverLimit
from edge_agent.core.protocol.directions import Credential
from edge_agent.core.protocol.topics import COORDINATOR, Topics
from edge_agent.transport.broker_url import BrokerUrl
from edge_agent.transport.mqtt import MAX_WAITING_PACKETS
from edge_agent.transport.tls import load_credential


class EmbeddedBroker:
    def __init__(self, listen: BrokerUrl, topics: Topics, root: bytes) -> None:
        self.revoked: frozenset[str] = frozenset()
        self.listen, self.topics = listen, topics
        self.tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cadata=root)
        self.tls.verify_mode = ssl.CERT_REQUIRED
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="broker", daemon=True)

    def present(self, credential: Credential) -> None:
        """New connections see this certificate. Those that are open carry on."""
        self._loop.call_soon_threadsafe(load_credential, self.tls, credential)

    def __enter__(self) -> Self:
        for name in ("amqtt", "transitions", "asyncio", "websockets"):
            logging.getLogger(name).setLevel(logging.CRITICAL)  # They warn of every device that leaves.
        self._thread.start()
        try:
            self._broker = self._call(self._start())
        except BaseException:
            self._stop_loop()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(TimeoutError):
            self._call(self._broker.shutdown(), timeout=3)
        self._stop_loop()

    async def _start(self) -> Any:
        try:
            await (broker := _Amqtt(self)).start()
        except BrokerError as error:
            raise EdgefedError(
                f"The broker can't listen on {self.listen.address}: "
                f"{getattr(error.__cause__, 'strerror', error)}. "
                "Stop what uses that port, or choose another with `edgefed move --listen HOST:PORT --now`."
            ) from error
        return broker

    def _call(self, work: Coroutine[Any, Any, Any], timeout: float | None = None) -> Any:
        return asyncio.run_coroutine_threadsafe(work, self._loop).result(timeout)

    def _stop_loop(self) -> None:
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()


def _user(tls: Any) -> str:
    return str(dict(part[0] for part in tls.getpeercert()["subject"])["commonName"])


def _is_device(tls: Any) -> bool:
    """Without TLS, which is for loopback alone, no client can be told from the coordinator."""
    return tls is not None and _user(tls) != COORDINATOR


class _Payload(bytes):
    """amqtt formats every payload for a debug line, even with logging off, which is most of its work."""

    def __repr__(self) -> str:
        return f"<{len(self)} bytes>"


class _Amqtt(Broker):  # type: ignore[misc]
    """Overrides amqtt's own hooks: its plugins never see wills, and cost several tasks for each message."""

    def __init__(self, owner: EmbeddedBroker) -> None:
        listen, self._owner = owner.listen, owner
        listener = {
            "bind": listen.address,
            "ssl": listen.uses_tls,
            "type": "ws" if listen.uses_websockets else "tcp",
        }
        super().__init__({"listeners": {"default": listener}, "plugins": {}})

    def _create_ssl_context(self, listener: Any) -> ssl.SSLContext:
        return self._owner.tls

    async def stream_connected(self, reader: Any, writer: Any, listener_name: str) -> None:
        lossy = LossyWriter(writer, is_device=_is_device(writer.get_extra_info("ssl_object")))
        await self._client_connected(listener_name, StreamReaderAdapter(reader), lossy)

    async def _client_connected(self, listener_name: str, reader: Any, writer: Any) -> None:
        limited = LimitedReader(reader, is_device=_is_device(writer.get_ssl_info()))
        with suppress(OverLimit):
            await super()._client_connected(listener_name, limited, writer)
        with suppress(OSError):
            await writer.close()

    async def _authenticate(self, session: Any, _: Any) -> bool:
        if not self._owner.listen.uses_tls:
            return True
        session.username = _user(session.ssl_object)
        return session.username not in self._owner.revoked

    async def _topic_filtering(self, session: Any, topic: str, action: Any) -> bool:
        owner, user = self._owner, session.username
        if not owner.listen.uses_tls:
            return True
        allowed = owner.topics.writable(user) if action == Action.PUBLISH else owner.topics.readable(user)
        return user not in owner.revoked and any(f"{topic}/".startswith(f"{branch}/") for branch in allowed)

    async def _broadcast_message(
        self, session: Any, topic: Any, data: Any, force_qos: int | None = None
    ) -> None:
        has_room = self._broadcast_queue.qsize() < MAX_WAITING_PACKETS
        if has_room and await self._topic_filtering(session, topic, Action.PUBLISH):
            await super()._broadcast_message(session, topic, _Payload(data or b""), force_qos)

    async def retain_message(self, *_: Any) -> None:
        """Nothing here retains, and amqtt hands retained messages to clients that never subscribed."""
