"""Starts and follows an edgefed fleet of real processes."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import click

from coordinator.progress import require_finished
from coordinator.query_task import QueryTask
from coordinator.simulation.local_fleet import token_for
from coordinator.simulation.processes import ProcessFleet
from coordinator.store.store import Store
from coordinator.store.tables import State
from coordinator.task import Task
from edge_agent.state.home import AgentHome

PATIENCE_SECONDS = 180


@contextmanager
def enrolled_fleet(
    folder: Path, task: Task | QueryTask, devices: list[Path], *, broker: str | None = None
) -> Iterator[tuple[ProcessFleet, Store, list[AgentHome]]]:
    """The coordinator is running, and the agents are left for the caller to start."""
    with ProcessFleet(folder, broker=broker) as fleet, Store(fleet.home.path) as store:
        fleet.serve()
        yield fleet, store, fleet.enrol(token_for(fleet.home, task, len(devices), os.urandom), devices)


def wait_for_agents(fleet: ProcessFleet) -> None:
    _wait(fleet, lambda: 0.2 * any("Connected" not in agent.log.read_text() for agent in fleet.agents))


def wait_for_round(fleet: ProcessFleet, store: Store, task_id: str, number: int) -> int:
    """Returns the latest round, as soon as it is `number` or more."""

    def pause() -> float:
        row = store.tasks.get(task_id)
        if row.state != State.RUNNING:
            require_finished(row)
        return 0.02 * (number - row.round)  # Looking takes CPU from the fleet, so look seldom until close.

    _wait(fleet, pause)
    return store.tasks.get(task_id).round


def _wait(fleet: ProcessFleet, pause: Callable[[], float]) -> None:
    """`pause` gives the seconds until the next look, or none once the wait is over."""
    last, deadline = None, 0.0
    while (seconds := pause()) > 0:
        if seconds != last:
            last, deadline = seconds, time.monotonic() + PATIENCE_SECONDS
        fleet.require_serving()
        for agent in fleet.agents:
            if not agent.alive or time.monotonic() > deadline:
                raise click.ClickException(f"The fleet has stalled. {agent.name} said: {agent.lines()[-3:]}")
        time.sleep(min(seconds, 1))
