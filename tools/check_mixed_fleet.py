"""Has an agent from another Python, the guest, train beside two agents from this one.

Every round needs all three. Masks cancel only if all derive them alike to the last bit, and the model
follows the oracle only if the guest trained correctly, since it alone holds some of the digits.
"""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from check_common import PATIENCE_SECONDS, expect, run
from check_oracle import EPOCHS, LEARNING_RATE, Examples, federated_average, read_weights, relative_error
from sklearn.datasets import load_digits

from coordinator.progress import Progress, require_finished
from coordinator.results import write_results
from coordinator.simulation.digits import Digits
from coordinator.simulation.local_fleet import token_for
from coordinator.simulation.processes import ProcessFleet
from coordinator.store.store import Store
from coordinator.submission import prepare
from coordinator.task import CompressionSettings, ModelSettings, Task, TrainingSettings
from edge_agent.core.data_spec import DataSpec
from edge_agent.state.home import AgentHome
from edge_agent.state.task_models import TaskModels

DIGITS_HELD = {"guest": (0, 1, 2, 3), "first": (4, 5, 6), "second": (7, 8, 9)}
ROWS = 150


@dataclass(frozen=True)
class Stage:
    """A task that starts from the model that the stage before it left."""

    name: str
    rounds: int
    compression: str
    tolerance: float

    @property
    def task(self) -> Task:
        training = TrainingSettings(
            rounds=self.rounds,
            learning_rate=LEARNING_RATE,
            epochs=EPOCHS,
            batch_size=ROWS,
            devices_per_round=len(DIGITS_HELD),
            min_devices=len(DIGITS_HELD),
            over_selection=1,
            reply_timeout=PATIENCE_SECONDS,
        )
        model, compression = (
            ModelSettings("model.onnx", "cross_entropy"),
            CompressionSettings(self.compression),
        )
        return Task(self.name, model, DataSpec("digits"), training, compression=compression)


# The error is near 1e-6, unless rounding tips some ReLU the other way.
EXACT = Stage("exact", rounds=3, compression="none", tolerance=0.005)
# Enough rounds for both measured and predicted scales. Stochastic rounding may add noise of a quarter.
COMPRESSED = Stage("compressed", rounds=6, compression="auto", tolerance=0.4)
# A single round, so the model that the guest keeps is the one that the stage started from.
LAST = Stage("last", rounds=1, compression="auto", tolerance=0.4)
STAGES = (EXACT, COMPRESSED, LAST)


class Guest:
    def __init__(self, python: Sequence[str | Path], home: Path) -> None:
        self.home = AgentHome(home)
        self._command = ["env", f"EDGE_AGENT_HOME={home}", *python, "-P", "-m", "edge_agent"]

    def ask(self, *arguments: str) -> str:
        return run(*self._command, *arguments)

    @contextmanager
    def running(self) -> Iterator[subprocess.Popen]:
        with (self.home.path / "agent.log").open("wb") as log:
            process = subprocess.Popen([*self._command, "run", "--always"], stdout=log, stderr=log)
        try:
            yield process
            process.terminate()  # On the way out it saves its models.
            process.wait(PATIENCE_SECONDS)
        finally:
            process.kill()
            process.wait()


def check_mixed_fleet(python: Sequence[str | Path], folder: Path) -> None:
    """`python` is the command that starts the guest's interpreter."""
    guest = Guest(python, folder / "guest")
    try:
        devices = _deal([guest.home.data, folder / "first", folder / "second"])
        models = _train(guest, folder)
        for stage, before, after in zip(STAGES, models, models[1:], strict=False):
            _check_model(stage, before, after, devices)
        _check_history(json.loads(guest.ask("history", "--json")))
        _check_kept_model([guest.home.path, folder / "devices/first"], models[-2])
    except BaseException:
        for log in sorted(folder.rglob("*.log")):
            print(f"-- {log.relative_to(folder)}\n{log.read_text()[-2000:]}", file=sys.stderr)
        raise


def _deal(folders: list[Path]) -> list[Examples]:
    x, y = (array[:ROWS] for array in load_digits(return_X_y=True))
    shares = [np.isin(y, digits) for digits in DIGITS_HELD.values()]
    devices = [((x[rows] / 16).astype(np.float32), y[rows]) for rows in shares]
    for folder, (features, labels) in zip(folders, devices, strict=True):
        folder.mkdir(parents=True)
        np.savez(folder / "digits.npz", x=features, y=labels)
    return devices


def _train(guest: Guest, folder: Path) -> list[Path]:
    """Returns the first model, and the one after each stage."""
    models = [folder / "model.onnx", *(folder / stage.name / "model.onnx" for stage in STAGES)]
    models[0].write_bytes(Digits().submission().compiled.model)
    with ProcessFleet(folder, broker=None) as fleet, Store(fleet.home.path) as store:
        fleet.serve()
        token = token_for(fleet.home, EXACT.task, len(DIGITS_HELD), os.urandom)
        for home in fleet.enrol(token, [folder / "first", folder / "second"]):
            fleet.run_agent(home, "--always")
        guest.ask("enroll", "--timeout", str(PATIENCE_SECONDS), "--", str(token))
        with guest.running() as process:
            for stage, model in zip(STAGES, models, strict=False):
                task_id = prepare(stage.task, model, source=stage.name).store(store)
                _follow(store, task_id, [process, *(each.handle for each in [fleet.server, *fleet.agents])])
                write_results(store, task_id, folder / stage.name)
    return models


def _follow(store: Store, task_id: str, processes: list[subprocess.Popen]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS

    def watch(task) -> None:
        expect(all(process.poll() is None for process in processes), "A process of the fleet has ended.")
        expect(not task.sat_out, f"A device sat out: {task.sat_out}.")
        expect(time.monotonic() < deadline, f"{task.name} is stuck: {task.detail}.")

    with Progress(store, task_id) as progress:
        require_finished(progress.follow(watch))


def _check_model(stage: Stage, before: Path, after: Path, devices: list[Examples]) -> None:
    rounds = [json.loads(line) for line in after.with_name("rounds.jsonl").read_text().splitlines()]
    cohorts = [(row["devices"], row["examples"]) for row in rounds]
    expect(cohorts == [(len(devices), ROWS)] * stage.rounds, f"{stage.name} had the cohorts {cohorts}.")
    start, found = read_weights(before), read_weights(after)
    error, without_guest = (
        relative_error(start, federated_average(start, cohort, stage.rounds), found)
        for cohort in (devices, devices[1:])
    )
    print(
        f"{stage.name}: off the oracle by {error:.2g}, and by {without_guest:.2g} if it leaves the guest out"
    )
    expect(error < stage.tolerance, f"The model of {stage.name} is off the oracle by over {stage.tolerance}.")
    expect(without_guest > stage.tolerance, f"The model of {stage.name} doesn't need the guest.")


def _check_history(history: list[dict]) -> None:
    uploads = {
        (entry["task"], entry["round"]): entry["bytes_up"]
        for entry in history
        if entry["outcome"] == "contributed" and entry["shared"].startswith("masked")
    }
    rounds = {(stage.name, number + 1) for stage in STAGES for number in range(stage.rounds)}
    expect(uploads.keys() == rounds, f"The guest's history lacks a masked round: {history}")
    exact, compressed = (uploads[stage.name, stage.rounds] for stage in (EXACT, COMPRESSED))
    expect(2 * compressed < exact, f"The guest sent {compressed} bytes compressed, and {exact} exact.")
    print(f"The guest's history has all {len(rounds)} masked rounds.")


def _check_kept_model(homes: list[Path], model: Path) -> None:
    """Models go down in steps of at most an eighth of a tensor's size, and every device must round alike."""
    predictors = [TaskModels(AgentHome(home).tasks).predictor(LAST.name) for home in homes]
    expect(all(predictors), "A device kept no model.")
    guest, other = (predictor.weights() for predictor in predictors)
    for name, sent in read_weights(model).items():
        expect(guest[name].tobytes() == other[name].tobytes(), f"The guest's {name} differs from another's.")
        near = np.abs(guest[name] - sent).max() <= np.sqrt(np.mean(sent**2)) / 16
        expect(near, f"The guest's {name} is not the coordinator's.")
    print("The model that the guest kept is another device's, bit for bit.")
