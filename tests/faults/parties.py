"""The real coordinator and devices, as processes that can be killed, frozen and started again."""

import math
from concurrent.futures import Future
from dataclasses import replace

from coordinator.service import Coordinator
from edge_agent.core.protocol.messages import CheckIn
from edge_agent.core.randomness import seeded
from edge_agent.device.conditions import Always
from edge_agent.device.device import Device
from edge_agent.device.workshop import settle
from edge_agent.state.keepsakes import Keepsakes
from edge_agent.state.ledger import Ledger
from tests.faults.network import Link


class Killed(BaseException):
    """Like SIGKILL, it gets past every `except Exception`."""


class Thrifty(Coordinator):
    """No operator changes anything here, and reading the store is most of what a simulated second costs."""

    _read_at = -math.inf

    def sync(self, now):
        if now >= self._read_at:
            super().sync(now)
            self._read_at = now + 30
        self._sync_at = now + 2
        self._scheduler.look_again()


class Party:
    def __init__(self, world, name):
        self.world, self.name, self.endpoint = world, name, None
        self.entropy = seeded(world.random.randbytes(32))
        self.frozen_until = self._poll_at = -math.inf

    def start(self):
        def boot():
            self.endpoint = self.build()
            self.endpoint.connected(self.world.now)

        self._poll_at = math.inf
        self._step(boot)

    def kill(self, *, for_seconds):
        self.endpoint = None
        self.world.clock.after(for_seconds, self.start)

    def receive(self, address, packet):
        self.when_running(lambda: self.endpoint.receive(address, packet, self.world.now))

    def connected(self):
        self.when_running(lambda: self.endpoint.connected(self.world.now))

    def when_running(self, action):
        if self.world.now < self.frozen_until:
            self.world.clock.at(self.frozen_until, self.when_running, action)
        elif self.endpoint:
            self._step(action)

    def _step(self, action):
        self.world.acting = self
        try:
            action()
        except Killed:
            self.kill(for_seconds=self.world.outage())
        else:
            self._poll_by(self.world.now)

    def _poll_by(self, when):
        if when < self._poll_at:
            self._poll_at = when
            self.world.clock.at(when, self._poll_if_due, when)

    def _poll_if_due(self, when):
        if when != self._poll_at or not self.endpoint:
            return
        self._poll_at, self.world.acting = math.inf, self
        if self.world.now < self.frozen_until:
            self._poll_by(self.frozen_until)
            return
        try:
            for address, packet in self.endpoint.poll(self.world.now):
                self.world.step("a send")
                self.send(address, packet)
        except Killed:
            self.kill(for_seconds=self.world.outage())
        else:
            self._poll_by(max(self.endpoint.deadline, self.world.now + 1e-3))


class Server(Party):
    def build(self):
        self.world.witness.forget_unstored()
        return Thrifty(self.world.stage.fleet.home, self.world.stage.store, self.entropy)

    def send(self, address, packet):
        for agent in self.world.agents.values():
            if address in (agent.id, "all") or (agent.endpoint and address in agent.endpoint.channels):
                agent.down.carry(packet, agent.deliver)


class Agent(Party):
    """Its ledger is all that outlives it."""

    def __init__(self, world, index, equipment):
        super().__init__(world, f"device {index}")
        self.id, self.index = equipment.identity.id, index
        self.up, self.down = Link(world.clock, world.random), Link(world.clock, world.random)
        self.conditions, self.ledger, self.mischief = Always(), Ledger(None), None
        self.work_seconds = 0.1
        self._equipment = equipment

    def build(self):
        workshop = replace(
            self._equipment.workshop, conditions=self.conditions, runner=self._work, keepsakes=Keepsakes(None)
        )
        equipment = replace(
            self._equipment,
            workshop=workshop,
            ledger=self.ledger,
            entropy=self.entropy,
            notify=lambda event: self.world.witness.note_event(self, event),
            shelf=None,
        )
        return Device(equipment, CheckIn("test", "faults"))

    def send(self, address, packet):
        self.up.carry(packet, lambda arrived: self.world.server.receive(address, arrived))

    def deliver(self, packet):
        self.receive(self.id, packet)

    def set_blockers(self, blockers):
        self.conditions.blockers = blockers
        self.when_running(lambda: None)

    def _work(self, work):
        future, device = Future(), self.endpoint
        self.world.clock.after(
            self.work_seconds, self.when_running, lambda: self.endpoint is device and settle(work, future)
        )
        return future
