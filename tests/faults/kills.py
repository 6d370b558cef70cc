"""Kills a real coordinator, Mosquitto and agents at random while they train, and checks every round."""

import sys
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import click
import numpy as np

from coordinator.simulation.processes import free_port
from coordinator.store.store import Store
from tests.end_to_end.site import Running, Site
from tests.faults.namespaces import Namespaces
from tests.mosquitto import PROGRAM
from tests.tasks import Regression

ROWS = [4, 8, 16, 32, 64]
"""Powers of two, so that a round's count of examples says which devices were in it."""
AGENTS = [f"agent{index}" for index in range(len(ROWS))]
HOSTS = ["broker", "coordinator", *AGENTS]
PATIENCE = 280


class Fleet:
    """With `namespaces`, each process is on a host of its own."""

    def __init__(self, folder, stack, namespaces=None):
        self.problem, self.killed = Regression(folder, ROWS), Counter()
        self.problem.rate /= 50  # So that the last model still shows every round.
        self._site, self._stack, self._namespaces = Site(folder, stack), stack, namespaces
        self._running, self._logs = {}, []
        address = namespaces.addresses["broker"] if namespaces else "127.0.0.1"
        self._site.edgefed("init", "--broker", f"mqtts://{address}:{free_port()}")
        self._commands = {
            "broker": [PROGRAM, "-c", self._site.edgefed("broker-config").stdout.strip()],
            "coordinator": [sys.executable, "-m", "coordinator", "serve"],
        } | {agent: [sys.executable, "-m", "edge_agent", "run", "--always"] for agent in AGENTS}
        self._start("broker").wait_for(" running")
        self._start("coordinator").wait_for("Connected to the broker")
        self._enrol()
        for agent in [self._start(agent) for agent in AGENTS]:
            agent.wait_for("In touch with the coordinator")
        self._tasks = stack.enter_context(Store(self._site.home)).tasks

    @property
    def task(self):
        return self._tasks.named("line")

    def submit(self, rounds):
        tables = {"compression": {"name": "none"}}
        self._site.edgefed("submit", self.problem.task(rounds=rounds, gather_timeout=1, tables=tables))

    def kill_and_restart(self, host):
        assert self.task.state == "running", f"The task is {self.task.state}. Give it more rounds."
        assert self._running[host].handle.poll() is None, "".join(self._running[host].said)
        self._running[host].kill()
        self.killed[host.rstrip("0123456789")] += 1
        self._start(host)

    def wait_for_round(self):
        before, end = self.task.round, time.monotonic() + PATIENCE
        while (task := self.task).round == before and task.state == "running":
            assert time.monotonic() < end, f"Round {before + 1} never came: {task.detail}"
            time.sleep(0.02)

    def check(self):
        """Returns how many rounds had each number of devices."""
        while self.task.state == "running":
            self.wait_for_round()
        task, rows = self.task, self._tasks.rounds(self.task.id)
        assert task.state == "finished", task.detail
        assert [row.round for row in rows] == list(range(1, task.rounds + 1))
        cohorts = [[index for index, count in enumerate(ROWS) if row.examples & count] for row in rows]
        assert [row.devices for row in rows] == list(map(len, cohorts))
        np.testing.assert_allclose([row.loss for row in rows], self.problem.fedavg(cohorts)[1], rtol=1e-4)
        self.problem.assert_matches(self._tasks.weights(task.id)[1], cohorts)
        assert not [said for said in map("".join, self._logs) if "Traceback" in said]
        return Counter(map(len, cohorts))

    def _enrol(self):
        token, enrolling = self._site.invite("--uses", len(AGENTS)).strip(), []
        for agent, data in zip(AGENTS, self.problem.devices, strict=True):
            (self._site.folder / agent).mkdir()
            (self._site.folder / agent / "data").symlink_to(data)
            enrolling.append(
                self._start(agent, [sys.executable, "-m", "edge_agent", "enroll", token, "--timeout=100"])
            )
        for process in enrolling:
            assert process.wait() == 0, "".join(process.said)

    def _start(self, host, command=None):
        prefix = self._namespaces.prefix(host) if self._namespaces else []
        environment = self._site.environment | {"EDGE_AGENT_HOME": str(self._site.folder / host)}
        self._running[host] = Running([*prefix, *(command or self._commands[host])], environment, self._stack)
        self._logs.append(self._running[host].said)
        return self._running[host]


def strike(fleet, random, victims, *, longest_pause, before=lambda number: None):
    """Half of the kills wait for the fleet to recover, and the others come while it is recovering."""
    for number, victim in enumerate(victims):
        before(number)
        if number == 0 or random.random() < 0.5:
            fleet.wait_for_round()
        time.sleep(longest_pause * random.random())
        print(f"{number + 1}: {victim}, after round {fleet.task.round}, {fleet.task.detail}", flush=True)
        fleet.kill_and_restart(victim)


@click.command(help=__doc__)
@click.option("--kills", default=50, show_default=True)
@click.option("--seed", default=0, show_default=True)
@click.option("--namespaces", is_flag=True, help="With 5% loss, 200 ms of delay and partitions. Needs root.")
def main(kills, seed, namespaces):
    random, began = Random(seed), time.monotonic()
    victims = [random.choice(["broker", "coordinator", random.choice(AGENTS)]) for _ in range(kills)]
    partitions = {kills // 3: AGENTS[:3], 2 * kills // 3: ["coordinator"]} if namespaces else {}
    with TemporaryDirectory(prefix="edgefed-kills-") as folder, ExitStack() as stack:
        hosts = (
            stack.enter_context(Namespaces(HOSTS, loss=0.05, delay=0.2, seed=seed)) if namespaces else None
        )

        def partition(number):
            if number in partitions:
                fleet.wait_for_round()
                hosts.partition(partitions[number], 40)

        fleet = Fleet(Path(folder), stack, hosts)
        fleet.submit(rounds=kills * 4 // 5 + 2 if hosts else 12 * kills)
        strike(fleet, random, victims, longest_pause=6 if hosts else 0.4, before=partition)
        sizes = fleet.check()
    print(f"Killed {dict(fleet.killed)} in {time.monotonic() - began:.0f} s.")
    print(f"{sizes.total()} rounds, each recorded once and equal to numpy's. By devices: {dict(sizes)}")
    if hosts:
        print(f"IP packets: {dict(hosts.packets)}")


if __name__ == "__main__":
    main()
