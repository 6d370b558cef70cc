"""Times the dashboard's pages over a crowded store, and what an open page costs a real fleet's rounds.

The store's devices and history are made up. Ten real agents then train the demo's network as fast as they
can, while Chromium, on the same machine, takes turns to show nothing, the overview and the task.
"""

import math
import os
import statistics
import sys
import time
import urllib.request
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import psutil
from benchmarking.crowded_store import add_devices, add_releases, add_series, add_training
from benchmarking.examples import ROOT
from benchmarking.fleet import wait_for_agents, wait_for_round
from benchmarking.meters import resident_mib
from benchmarking.tables import show_table

from coordinator.dashboard.access import Access
from coordinator.dashboard.process import running_dashboard
from coordinator.simulation.digits import Digits
from coordinator.simulation.local_fleet import token_for
from coordinator.simulation.processes import ProcessFleet
from coordinator.store.store import Store
from coordinator.store.tables import State

sys.path.append(str(ROOT))
from tests.dashboard.browser import chromium

REQUESTS = 7
VIEWS = {"None": None, "Overview": "", "Task": "tasks/digits"}


def time_pages(url: str, devices: int) -> None:
    paths = (
        *("", "tasks", "tasks/digits", "tasks/hourly", "releases", "releases/line", "devices"),
        *(f"devices?page={math.ceil(devices / 50)}", "devices?search=site-17", "devices?search=nowhere"),
        *("devices?state=ineligible&label=beta&platform=android", "api/v1/tasks/digits", "metrics"),
    )
    fetch(f"{url}static/icon.svg")  # It waits for the process to start.
    rows = []
    for path in paths:
        seconds = [fetch(url + path) for _ in range(REQUESTS)]
        rows.append((f"`/{path}`", f"{1000 * statistics.median(seconds):.0f}", f"{1000 * max(seconds):.0f}"))
    show_table(f"Of {REQUESTS} requests, the first included.", ("Page", "Median ms", "Slowest ms"), rows)


def fetch(url: str) -> float:
    began = time.perf_counter()
    with urllib.request.urlopen(url) as response:
        response.read()
    return time.perf_counter() - began


def time_rounds(url: str, store: Store, task_id: str, turns: int, seconds: float) -> None:
    readings = defaultdict(list)
    with chromium() as browser:
        programs = [psutil.Process(pid) for pid in (dashboard_process(), browser.driver.service.process.pid)]
        for turn in range(turns):
            for view in list(VIEWS)[:: -1 if turn % 2 else 1]:  # A drift in speed then favours none.
                browser.open("about:blank" if VIEWS[view] is None else url + VIEWS[view])
                time.sleep(1)  # Loading a page isn't having it open.
                readings[view].append(take_turn(store, task_id, programs, seconds))
    rows = []
    for view, taken in readings.items():
        changes = [each[0] / alone[0] - 1 for each, alone in zip(taken, readings["None"], strict=True)]
        change = f"{statistics.mean(changes):+.1%} ± {statistics.stdev(changes) / math.sqrt(turns):.1%}"
        pace, *shares = map(statistics.mean, zip(*taken, strict=True))
        rows.append((view, f"{1000 * pace:.0f}", change, *(f"{share:.1%}" for share in shares)))
    header = ("Open page", "Round ms", "Change ± standard error", "Dashboard's CPU", "Chromium's CPU")
    show_table(f"{turns} turns of {seconds:g} s each. CPU is a share of one core.", header, rows)


def take_turn(store: Store, task_id: str, programs: list[psutil.Process], seconds: float) -> list[float]:
    """The mean time of a round, and then each program's share of a core."""
    first, before = store.tasks.get(task_id).round, list(map(cpu_by_process, programs))
    time.sleep(seconds)
    shares = [
        sum(used - earlier.get(pid, 0) for pid, used in cpu_by_process(program).items()) / seconds
        for program, earlier in zip(programs, before, strict=True)
    ]
    ends = [row.finished for row in store.tasks.rounds(task_id, after=first)]
    return [(ends[-1] - ends[0]) / (len(ends) - 1), *shares]


def cpu_by_process(program: psutil.Process) -> dict[int, float]:
    used = {}
    for process in (program, *program.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            used[process.pid] = sum(process.cpu_times()[:2])
    return used


def dashboard_process() -> int:
    return next(
        child.pid for child in psutil.Process().children() if "coordinator.dashboard" in child.cmdline()
    )


@click.command(help=__doc__)
@click.option("--devices", type=click.IntRange(1), default=100_000, show_default=True)
@click.option("--rounds", type=click.IntRange(5), default=10_000, show_default=True)
@click.option("--turns", type=click.IntRange(2), default=6, show_default=True)
@click.option("--seconds", type=click.FloatRange(3), default=5, show_default=True, help="Of each turn.")
@click.option("--pages-only", is_flag=True)
def main(devices: int, rounds: int, turns: int, seconds: float, pages_only: bool) -> None:
    digits = Digits()
    submission = digits.submission()
    task = replace(submission.task, training=replace(submission.task.training, rounds=1_000_000))
    with (
        TemporaryDirectory() as scratch,
        ProcessFleet(Path(scratch), broker=None) as fleet,
        Store(fleet.home.path) as store,
        running_dashboard(fleet.home, Access()) as url,
    ):
        task_id = add_training(store, replace(submission, task=task), rounds)
        add_series(store, "hourly", rounds)
        add_releases(store, "line", submission.compiled.model)
        digits.deal(data := Path(scratch, "data"))
        fleet.serve()
        homes = fleet.enrol(token_for(fleet.home, task, 10, os.urandom), sorted(data.iterdir()))
        add_devices(store, devices, "line")  # Only now, since `serve` starts by marking every device offline.
        time_pages(url, devices)
        memory = resident_mib(dashboard_process(), peak=True)
        click.echo(f"The dashboard's process has held at most {memory:.0f} MiB.\n")
        if pages_only:
            return
        for home in homes:
            fleet.run_agent(home, "--always")
        wait_for_agents(fleet)
        store.tasks.change(task_id, while_in=[State.PAUSED], state=State.RUNNING)
        wait_for_round(fleet, store, task_id, rounds + 20)
        time_rounds(url, store, task_id, turns, seconds)


if __name__ == "__main__":
    main()
