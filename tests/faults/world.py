"""One seed: a task, run through a spell of faults and then in peace until it ends."""

import logging
from collections import Counter
from contextlib import ExitStack, contextmanager
from random import Random
from unittest.mock import patch

from sqlalchemy import event

from coordinator.store.queries import Queries
from coordinator.store.tasks import Tasks
from edge_agent.core.masking.exchange import Upload
from edge_agent.core.protocol import chunks, messages
from edge_agent.device.participation import Participation
from edge_agent.state.ledger import Ledger
from tests.faults.mischief import MISCHIEF
from tests.faults.network import Clock, Weather
from tests.faults.parties import Agent, Killed, Server
from tests.faults.witness import Witness, after

DATE = 1_800_000_000
PATIENCE = 3 * 3600
"""How long after the last fault a task may take to end."""
STEPS_PER_DEVICE = 40
"""About how many a run with no faults takes."""
WEIGHTS = {
    "a send": 0.1,
    "a write to the ledger": 0.3,
    "a reply": 1.5,
    "an upload": 10,
    "a commit": 1,
    "a stored sum": 10,
}
"""Faults favour the rare steps, and those from which recovery is hardest."""


class World:
    def __init__(self, stage, seed):
        self.stage, self.random, self.clock = stage, Random(seed), Clock()
        self.story, self.faults = [], Counter()
        self.witness, self.acting = Witness(self), None
        self.server = Server(self, "the coordinator")
        agents = (Agent(self, index, each) for index, each in enumerate(stage.fleet.equipment))
        self.agents = {agent.id: agent for agent in agents}
        self._faults_left = self._calm_at = self._fault_rate = 0
        self._may_be_over = False

    @property
    def now(self):
        return self.clock.now

    @property
    def was_disturbed(self):
        return bool(self.faults)

    def tell(self, what):
        self.story.append(f"{self.now:9.3f}  {what}")

    def run(self):
        self._draw_faults()
        with self._running():
            while not self.witness.broken and not self._is_over():
                self.clock.advance()
                if self.now > self._calm_at + PATIENCE / 20 and self._is_short_of_devices():
                    self.witness.tally["tasks left with too few sound devices"] += 1
                    return self
                if self.now > self._calm_at + PATIENCE:
                    task = self.stage.store.tasks.get(self.stage.task_id)
                    self.witness.require(False, f"progress resumes when faults stop: {task.detail}")
            self._faults_left = 0
            if not self.witness.broken:
                self.witness.check_the_end()
        return self

    def step(self, what):
        """Any party calls it wherever it could die. A fault may strike it, or something else."""
        if self._faults_left and self.random.random() < self._fault_rate * WEIGHTS[what]:
            self._faults_left -= 1
            self.random.choice(self._kinds)(what)

    def outage(self):
        seconds = self.random.choice([0.01, 1, 5, 20, 200]) * self.random.uniform(0.5, 1.5)
        self._calm_at = max(self._calm_at, self.now + seconds)
        return seconds

    @contextmanager
    def _running(self):
        self.stage.reset()
        with ExitStack() as stack:
            for hooks in (self.witness.hooks, self._hooks, self._shrunk_limits):  # Later ones wrap earlier.
                for hook in hooks():
                    stack.enter_context(hook)
            for name in ("coordinator", "edge_agent"):
                stack.enter_context(
                    patch.multiple(logging.getLogger(name), handlers=[self.witness], propagate=False)
                )
            event.listen(self.stage.store.engine, "commit", self._before_commit)
            stack.callback(event.remove, self.stage.store.engine, "commit", self._before_commit)
            for party in [self.server, *self.agents.values()]:
                self.clock.at(0, party.start)
            yield
        for agent in self.agents.values():
            agent.ledger.close()

    def _hooks(self):
        reply, transaction = Participation.reply, Ledger._transaction

        def mischievous(participation, body):
            self.step("an upload" if isinstance(body, Upload) else "a reply")
            for each in self.acting.mischief(body) if self.acting.mischief else [body]:
                reply(participation, each)

        def mortal(ledger, **options):
            self.step("a write to the ledger")
            return transaction(ledger, **options)

        def ending(*_):
            self._may_be_over = True

        return [
            patch("time.time", lambda: DATE + self.now),
            patch.object(Participation, "reply", mischievous),
            patch.object(Ledger, "_transaction", mortal),
            after(Tasks, "commit_round", lambda *_: self.step("a stored sum")),
            after(Queries, "save", lambda *_: self.step("a stored sum")),
            after(Tasks, "finish", ending),
            after(Queries, "end_run", ending),
        ]

    def _shrunk_limits(self):
        """So that a small model takes the paths of a large one."""
        if self.random.random() < 0.2:
            yield patch.object(chunks, "CHUNK_BYTES", 400)
        if self.random.random() < 0.3:
            yield patch.object(messages, "WORTH_SHARING_BYTES", 0)

    def _before_commit(self, connection):
        try:
            self.step("a commit")
        except Killed:
            connection.connection.rollback()  # As SQLite would, for a process that died.
            raise

    def _is_over(self):
        may_be, self._may_be_over = self._may_be_over, False
        return may_be and self.stage.store.tasks.get(self.stage.task_id).state != "running"

    def _is_short_of_devices(self):
        """Under noise, faults can use up budgets until a round needs the faulty device. It then waits."""
        most = self.stage.scenario.tables.get("privacy", {}).get("participations")
        if not most or not any(agent.mischief for agent in self.agents.values()):
            return False
        spent = self.stage.store.tasks.spends(self.stage.task_id)
        return sum(not agent.mischief and spent.get(agent.id, 0) < most for agent in self.agents.values()) < 3

    def _draw_faults(self):
        random, agents = self.random, list(self.agents.values())
        self._faults_left = random.choice([1, 2, 4, 8, 16])
        self._fault_rate = self._faults_left / (STEPS_PER_DEVICE * len(agents))
        others = [self._restart_broker, self._partition, self._freeze, self._unplug]
        self._kinds = [
            self._kill,
            self._kill,
            self._kill_another,
            *random.sample(others, random.randint(0, len(others))),
        ]
        weather, self._calm_at = Weather.drawn(random), random.choice([20, 60, 200])
        self._set_weather(weather)
        self.clock.at(self._calm_at, self._set_weather, Weather())
        if weather != Weather():
            self._note("bad links", weather)
        paces = random.choice([[0.1], [0.1, 1], [0.1, 1, 12]])
        for agent in agents:
            agent.work_seconds = random.choice(paces)
        if random.random() < 0.25:  # This fault never stops.
            agent, (habit, mischief) = random.choice(agents), random.choice(list(MISCHIEF.items()))
            agent.mischief = mischief
            self._note("faulty devices", f"{agent.name} {habit}")

    def _set_weather(self, weather):
        for agent in self.agents.values():
            agent.up.weather = agent.down.weather = weather

    def _note(self, kind, detail):
        self.faults[kind] += 1
        self.tell(f"{kind}: {detail}")

    def _anyone(self):
        return self.random.choice([self.server, self.random.choice(list(self.agents.values()))])

    def _kill(self, step):
        self._note("kills", f"{self.acting.name}, at {step}")
        raise Killed

    def _kill_another(self, _):
        party = self._anyone()

        def kill():
            if party.endpoint:
                self._note("kills", party.name)
                party.kill(for_seconds=self.outage())

        self.clock.after(0, kill)

    def _restart_broker(self, _):
        self._note("broker restarts", f"{(seconds := self.outage()):.1f} s")
        self.clock.after(seconds, self.server.connected)
        for agent in self.agents.values():
            self._cut([agent.up, agent.down], back := seconds * self.random.uniform(1, 1.5))
            self.clock.after(back, agent.connected)

    def _partition(self, _):
        """No one is told, and it may be one way, as when a broker's queue overflows."""
        agents = self.random.sample(list(self.agents.values()), self.random.randint(1, len(self.agents)))
        ways, seconds = self.random.choice([["up"], ["down"], ["up", "down"]]), self.outage()
        self._note("partitions", f"{ways} of {sorted(each.index for each in agents)} for {seconds:.1f} s")
        self._cut([getattr(agent, way) for agent in agents for way in ways], seconds)

    def _cut(self, links, seconds):
        for link in links:
            link.cut(seconds)

    def _freeze(self, _):
        party, seconds = self._anyone(), self.outage()
        self._note("freezes", f"{party.name} for {seconds:.1f} s")
        party.frozen_until = max(party.frozen_until, self.now + seconds)

    def _unplug(self, _):
        agent, seconds = self.random.choice(list(self.agents.values())), self.outage()
        self._note("spells on battery", f"{agent.name} for {seconds:.1f} s")
        self.clock.after(0, agent.set_blockers, ("charging",))
        self.clock.after(seconds, agent.set_blockers, ())
