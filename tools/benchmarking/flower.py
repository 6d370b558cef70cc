"""Starts and follows Flower's server and clients, which run in an environment of their own."""

import json
import os
import subprocess
from pathlib import Path
from typing import Any, Self

import click
import numpy as np

from benchmarking.examples import MODELS, ROOT
from benchmarking.peers import python_of
from coordinator.simulation.processes import free_port
from coordinator.submission import Submission
from edge_agent.core.plan import Weights

SCRIPT = ROOT / "tools" / "bench_flower_peer.py"
ENVIRONMENT = {"FLWR_TELEMETRY_ENABLED": "0", "FLWR_DISABLE_UPDATE_CHECK": "1", "OMP_NUM_THREADS": "1"}


class FlowerFleet:
    """Trains the 2NN. Leaving the `with` block ends every process."""

    def __init__(self, folder: Path) -> None:
        self._python, self._folder = python_of("flower"), folder
        self._log = folder / "flower.log"
        self._processes: list[subprocess.Popen[str]] = []
        self._port = free_port()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for process in reversed(self._processes):
            process.kill()
            process.communicate()

    def serve(self, submission: Submission, devices: int) -> None:
        self._training = submission.task.training
        np.savez(self._folder / "initial.npz", **submission.compiled.weights)
        self.server = self._start("server", self._port, self._folder, devices, self._training.rounds)
        self.next_report()

    def run_clients(self, devices: list[Path]) -> list[int]:
        """Returns their process ids, once all have loaded torch and their data."""
        model, training = MODELS / "mnist_2nn" / "model.py", self._training
        settings = (training.epochs, training.batch_size, training.learning_rate)
        clients = [
            self._start("client", self._port, model, device / "mnist.npz", *settings) for device in devices
        ]
        for client in clients:
            self._read(client)
        return [client.pid for client in clients]

    def begin(self) -> None:
        print(file=self.server.stdin, flush=True)

    def next_report(self) -> dict[str, Any]:
        return self._read(self.server)

    def final_weights(self) -> Weights:
        self.next_report()
        with np.load(self._folder / "final.npz") as weights:
            return dict(weights)

    def _read(self, process: subprocess.Popen[str]) -> dict[str, Any]:
        if not (line := process.stdout.readline()):
            raise click.ClickException(f"Flower stopped:\n{self._log.read_text()[-2000:]}")
        return json.loads(line)

    def _start(self, *arguments: object) -> subprocess.Popen[str]:
        with self._log.open("a") as log:
            process = subprocess.Popen(
                [self._python, "-P", SCRIPT, *map(str, arguments)],
                env=os.environ | ENVIRONMENT | {"FLWR_HOME": str(self._folder)},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        self._processes.append(process)
        return process
