"""The real coordinator and devices on a fake clock, with ways to interfere."""

from contextlib import contextmanager
from dataclasses import replace

from sqlalchemy import event

from coordinator.home import Home
from coordinator.home.addresses import choose_broker
from coordinator.service import Coordinator
from coordinator.simulation.simulate import enrol_simulated
from coordinator.store.sqlite import skip_syncs
from coordinator.store.store import Store
from coordinator.submission import read_submission
from edge_agent.core.protocol.messages import CheckIn
from edge_agent.core.randomness import seeded
from edge_agent.device.conditions import Always
from edge_agent.device.device import Device
from edge_agent.device.workshop import Bench
from edge_agent.state.shelf import Shelf
from edge_agent.transport.memory import LocalCrowd, MemoryNetwork


class MemoryFleet:
    def __init__(self, path, folders, task_file, *, submit=True):
        self.entropy, self.home = seeded(bytes(32)), Home(path)
        self.home.create(choose_broker(), self.entropy)
        self.store = Store(path)
        skip_syncs(self.store.engine)  # Processes crash here, and the machine doesn't.
        self._task_read = None
        submission = read_submission(task_file)
        self.blueprints = enrol_simulated(self.home, self.store, submission.task, folders, self.entropy)
        bench = Bench()
        self.conditions, self.equipment = [Always() for _ in folders], []
        for index, blueprint in enumerate(self.blueprints):
            equipment = blueprint.equip(bench)
            workshop = replace(equipment.workshop, conditions=self.conditions[index])
            self.equipment.append(
                replace(equipment, workshop=workshop, shelf=Shelf(path / f"models-{index}"))
            )
        self.devices = [Device(equipment, CheckIn("test", "memory")) for equipment in self.equipment]
        self.alive = {device.id: device for device in self.devices}
        self.task_id = submission.store(self.store) if submit else None
        self.tamper = lambda packets: packets
        """Sees the packets of each step, in either direction, and returns those to deliver."""
        self._crowd = LocalCrowd(self.alive)
        self.network = MemoryNetwork(Coordinator(self.home, self.store, self.entropy), self)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.store.__exit__()

    @property
    def deadline(self):
        return self._crowd.deadline

    def step(self, packets, now):
        sent = self._crowd.step(self.tamper(packets), now)
        return self.tamper([(device, packet) for device, packet in sent if device in self.alive])

    def kill(self, index):
        self.alive.pop(self.devices[index].id, None)

    def restart(self, index):
        self.devices[index] = device = Device(self.equipment[index], CheckIn("test", "memory"))
        self.alive[device.id] = device
        self._crowd = LocalCrowd(self.alive)

    def before_reply(self, index, kind, action, *, skip=0, times=1):
        """Calls `action(reply)` as a device is about to send that kind of reply. It may return another."""
        device, left = self.devices[index], [skip]
        dispatch = device._dispatch

        def watched(message, session, now):
            if "send" not in vars(session):
                send = session.send
                session.send = lambda outgoing: send(intercept(outgoing))
            dispatch(message, session, now)

        def intercept(message):
            if isinstance(getattr(message, "body", None), kind):
                left[0] -= 1
                if -times <= left[0] < 0 and (other := action(message.body)):
                    return type(message)(message.ticket, other)
            return message

        device._dispatch = watched

    def submit(self, task_file):
        self.task_id = read_submission(task_file).store(self.store)
        return self

    def watch_models(self):
        """What each device would predict with, as it changes. Call it before the first round."""
        models = {}
        for index, equipment in enumerate(self.equipment):

            def note(_, plan, weights, index=index):
                models[index] = weights | {name: tensor.array() for name, tensor in plan.local_values.items()}

            self.equipment[index] = replace(equipment, workshop=replace(equipment.workshop, on_model=note))
            self.restart(index)
        return models

    def watch_groups(self):
        """The round number and the devices of each sum of updates, in the order that they are unmasked."""
        groups, places = [], {device.id: index for index, device in enumerate(self.devices)}
        self.network.coordinator.sync(self.network.now)
        (job,) = self.network.coordinator._scheduler.jobs
        take = job._take

        def watched(parts, sums, now):
            groups.append((sums.terms.round, [places[device] for device in sums.contributors]))
            take(parts, sums, now)

        job._take = watched
        return groups

    def restart_coordinator(self, **options):
        self.network.coordinator = Coordinator(self.home, self.store, self.entropy, **options)
        self.network.coordinator.connected(self.network.now)

    def run(self, until=None, *, seconds=3600):
        end, until = self.network.now + seconds, until or (lambda: self.task.state != "running")
        with self._reading_the_task_only_after_writes():
            self.network.run(until=lambda: until() or self.network.now > end)
        self.network.coordinator.sync(self.network.now)
        return self

    @contextmanager
    def _reading_the_task_only_after_writes(self):
        """Tests ask for it after each step."""
        listening = (self.store.engine, "commit", lambda _: read.clear())
        self._task_read = read = {}
        event.listen(*listening)
        try:
            yield
        finally:
            self._task_read = None
            event.remove(*listening)

    def idle(self, seconds):
        return self.run(lambda: False, seconds=seconds)

    @property
    def task(self):
        read = {} if self._task_read is None else self._task_read
        if self.task_id not in read:
            read[self.task_id] = self.store.tasks.get(self.task_id)
        return read[self.task_id]

    @property
    def rounds(self):
        return self.store.tasks.rounds(self.task_id)

    @property
    def weights(self):
        return self.store.tasks.weights(self.task_id)[1]

    def history(self, index):
        return self.equipment[index].ledger.history()

    def cohorts(self):
        """Who, by their own account, contributed last to each round."""
        return [
            [
                index
                for index in range(len(self.devices))
                if any(
                    (entry.round, entry.kind, entry.outcome) == (row.round, "training", "contributed")
                    for entry in self.history(index)
                )
            ]
            for row in self.rounds
        ]
