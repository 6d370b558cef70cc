"""Times devices that all enrol at once with one token, over TLS on loopback, against `edgefed serve`.

Each device is a thread that calls `edge_agent.enroll` with its own home, key and connection. The threads are
spread over several processes, since paho's select() fails beyond about 300 clients in one. The clock starts
once those have loaded, so it leaves out the interpreter's start, which real devices would do in parallel.
"""

import math
import multiprocessing
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.synchronize import Barrier
from pathlib import Path
from tempfile import TemporaryDirectory

import click
from benchmarking.fleet import PATIENCE_SECONDS
from benchmarking.meters import cpu_seconds
from benchmarking.tables import show_table
from benchmarking.tls_fleet import BROKERS, edgefed, tls_fleet

from coordinator.store.store import Store
from edge_agent import enroll

DEVICES_PER_PROCESS = 125
GOAL_DEVICES, GOAL_SECONDS = 500, 30


def enrol_together(token: str, homes: list[Path]) -> list[tuple[str, float]]:
    """Each device's id, and when it was done. `enroll` keeps its default timeout."""
    with ThreadPoolExecutor(len(homes)) as threads:
        return list(threads.map(lambda home: (enroll(token, home=home), time.monotonic()), homes))


def report_loaded(loaded: Barrier) -> None:
    loaded.wait(PATIENCE_SECONDS)


def measure(folder: Path, broker: str, devices: int) -> tuple[list[float], float]:
    """The seconds after which each device was enrolled, and the CPU time of `edgefed serve`."""
    homes = [folder / f"device-{number}" for number in range(devices)]
    processes, context = math.ceil(devices / DEVICES_PER_PROCESS), multiprocessing.get_context("spawn")
    loaded = context.Barrier(processes + 1)
    with tls_fleet(folder, broker) as fleet, context.Pool(processes, report_loaded, (loaded,)) as pool:
        token, server = edgefed(fleet, "invite", "--uses", devices), [fleet.server.handle.pid]
        report_loaded(loaded)
        cpu_before, began = cpu_seconds(server), time.monotonic()
        shares = pool.starmap(enrol_together, [(token, homes[i::processes]) for i in range(processes)], 1)
        cpu = cpu_seconds(server) - cpu_before
        done = dict(device for share in shares for device in share)
        with Store(fleet.home.path) as store:
            if len(done) != devices or {row.id for row in store.devices.all()} != done.keys():
                raise click.ClickException("The coordinator's devices are not the ones that enrolled.")
    return [moment - began for moment in done.values()], cpu


@click.command(help=__doc__)
@click.option("--devices", type=click.IntRange(1), default=GOAL_DEVICES, show_default=True)
@click.option("--broker", "brokers", type=click.Choice(BROKERS), multiple=True, default=BROKERS)
def main(devices: int, brokers: tuple[str, ...]) -> None:
    rows, slowest = [], 0.0
    for broker in brokers:
        with TemporaryDirectory(prefix="edgefed-bench-") as scratch:
            seconds, cpu = measure(Path(scratch), broker, devices)
        rows.append((broker, *(f"{each:.1f} s" for each in (max(seconds), statistics.median(seconds), cpu))))
        slowest = max(slowest, *seconds)
    header = ("Broker", "All enrolled", "Half enrolled", "CPU of `edgefed serve`")
    show_table(f"{devices} devices enrol at once over TLS", header, rows)
    if devices <= GOAL_DEVICES and slowest >= GOAL_SECONDS:
        raise click.ClickException(f"That misses the goal of {GOAL_SECONDS} s.")


if __name__ == "__main__":
    main()
