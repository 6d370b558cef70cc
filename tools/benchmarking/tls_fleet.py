"""A coordinator behind the fleet's own TLS on loopback, worked with the `edgefed` command."""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import click

from benchmarking.examples import run
from benchmarking.fleet import PATIENCE_SECONDS
from coordinator.simulation.processes import ProcessFleet, free_port

BROKERS = ("embedded", "mosquitto")


@contextmanager
def tls_fleet(folder: Path, broker: str) -> Iterator[ProcessFleet]:
    """`edgefed serve` is connected, and no device is enrolled."""
    with ExitStack() as brokers, ProcessFleet(folder, broker=None) as fleet:
        option = "--listen" if broker == "embedded" else "--broker"
        edgefed(fleet, "move", option, f"mqtts://127.0.0.1:{free_port()}", "--now")
        if broker == "mosquitto":
            brokers.enter_context(running_mosquitto(edgefed(fleet, "broker-config")))
        fleet.serve()
        wait_until(fleet, "the broker", lambda: "Connected to the broker" in fleet.server.log.read_text())
        yield fleet


def edgefed(fleet: ProcessFleet, *arguments: object) -> str:
    command = (sys.executable, "-P", "-m", "coordinator", *arguments)
    return run("env", f"EDGEFED_HOME={fleet.home.path}", *command).strip()


def wait_until(
    fleet: ProcessFleet, what: str, holds: Callable[[], bool], patience: float = PATIENCE_SECONDS
) -> None:
    deadline = time.monotonic() + patience
    while not holds():
        fleet.require_serving()
        if time.monotonic() > deadline:
            raise click.ClickException(f"Gave up waiting for {what}:\n{edgefed(fleet, 'status')}")
        time.sleep(0.1)


@contextmanager
def running_mosquitto(config: str | Path) -> Iterator[None]:
    program = shutil.which("mosquitto", path=os.pathsep.join([os.environ.get("PATH", ""), "/usr/sbin"]))
    if not program:
        raise click.ClickException("Mosquitto is not installed. Install it, or give --broker embedded.")
    with subprocess.Popen([program, "-c", config], stderr=subprocess.DEVNULL) as broker:
        try:
            yield
        finally:
            broker.kill()
