"""`edgefed demo`: a real fleet on this machine, with a process for each device."""

import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from coordinator.dashboard.access import Access
from coordinator.dashboard.process import running_dashboard
from coordinator.progress import Progress, require_finished
from coordinator.results import has_results, prepare_folder, write_results
from coordinator.simulation.digits import HELD_OUT, Digits
from coordinator.simulation.local_fleet import device_folders, require_enough_left, token_for
from coordinator.simulation.processes import ProcessFleet
from coordinator.store.store import Store
from coordinator.store.tables import TaskRow
from coordinator.submission import Submission
from edge_agent.core.settings import require
from edge_agent.transport.broker_url import BrokerUrl

MAX_PROCESSES = 200


def demo_digits(out: Path, *, broker: str | None) -> dict[str, Any]:
    digits = Digits()
    with TemporaryDirectory(prefix="edgefed-") as data:
        digits.deal(Path(data))
        summary = demo(digits.submission(), Path(data), out, broker=broker)
    print(f"Accuracy on {HELD_OUT} held-out digits: {digits.accuracy(out / 'model.onnx'):.1%}")
    return summary


def demo(submission: Submission, data: Path, out: Path, *, broker: str | None) -> dict[str, Any]:
    folders = device_folders(data, submission.task)
    require(
        len(folders) <= MAX_PROCESSES,
        f"{data} has {len(folders)} devices, and the demo starts at most {MAX_PROCESSES}. "
        "Use `edgefed simulate`.",
    )
    submission = submission.for_fleet_of(len(folders))
    task = submission.task
    prepare_folder(out)
    with (
        TemporaryDirectory(prefix="edgefed-") as scratch,
        ProcessFleet(Path(scratch), broker=broker) as fleet,
        Store(fleet.home.path) as store,
        running_dashboard(fleet.home, Access()) as dashboard,
    ):
        print(
            f"Starting a coordinator and {len(folders)} agents on "
            f"{BrokerUrl.parse(fleet.home.fleet().broker.address)}.\nDashboard: {dashboard}",
            flush=True,
        )
        fleet.serve()
        for home in fleet.enrol(token_for(fleet.home, task, len(folders), os.urandom), folders):
            fleet.run_agent(home, "--always")
        fleet.wait_for_agents(store)
        task_id = submission.store(store)

        def check(row: TaskRow) -> None:
            fleet.require_serving()
            require_enough_left(row, task, sum(agent.alive for agent in fleet.agents))

        try:
            with Progress(store, task_id) as progress:
                require_finished(progress.follow(check))
        finally:
            _show_complaints(fleet)
            if has_results(store, task_id):  # What was learnt is kept, even after Ctrl-C.
                summary = write_results(store, task_id, out)
    return summary


def _show_complaints(fleet: ProcessFleet) -> None:
    """The agents' logs go with their homes, so what explains a device's absence is shown first."""
    for agent in fleet.agents:
        lines = agent.lines()
        complaints = (
            lines if agent.handle.poll() not in (None, 0) else [line for line in lines if line.endswith("]")]
        )
        if complaints:
            print(f"{agent.name}: {complaints[-1]}", file=sys.stderr)
