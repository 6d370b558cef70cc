"""On 100 agents, a good model reaches all in stages, and one with shuffled weights is rolled back by itself.

The agents are `edge_agent.Agent`s, 25 to a process, each with its own home, digits and TLS connection to
`edgefed serve`. They skip eligibility. What a device has is read from its own models/digits.onnx.
"""

import multiprocessing
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from multiprocessing.connection import Connection
from pathlib import Path

import click
import numpy as np
from benchmarking.tables import show_table
from benchmarking.tls_fleet import BROKERS, edgefed, tls_fleet, wait_until
from check_common import check, expect
from onnx import load, numpy_helper, parser

from coordinator.simulation.processes import ProcessFleet
from coordinator.store.store import Store
from coordinator.store.tables import ReleaseRow, State
from edge_agent import Agent
from edge_agent.core.protocol.token import Token
from edge_agent.state.home import AgentHome

DEVICES, ROWS_EACH, AGENTS_PER_PROCESS = 100, 12, 25
NAME, STAGES, SOAK = "digits", [5, 25, 100], "2s"
GRAPH = """
<ir_version: 8, opset_import: ["" : 18]>
digits (float[batch, 64] pixels) => (float[batch, 10] logits) { logits = Gemm(pixels, weight, bias) }
"""


def prepare(folder: Path) -> tuple[list[Path], list[Path]]:
    """The devices' data folders; and a weak, a good and a shuffled model, fitted to other rows."""
    from sklearn.datasets import load_digits
    from sklearn.linear_model import LogisticRegression

    random, (x, y) = np.random.default_rng(0), load_digits(return_X_y=True)
    x = (x / 16).astype(np.float32)
    dealt, own = np.split(random.permutation(len(y)), [DEVICES * ROWS_EACH])
    folders = [folder / "data" / f"device-{number}" for number in range(DEVICES)]
    for data, rows in zip(folders, np.split(dealt, DEVICES), strict=True):
        data.mkdir(parents=True)
        np.savez(data / f"{NAME}.npz", x=x[rows], y=y[rows])
    weak, good = (LogisticRegression(max_iter=1000).fit(x[rows], y[rows]) for rows in (own[:50], own))
    shuffled = random.permutation(good.coef_.ravel()).reshape(good.coef_.shape)
    return folders, [
        save_model(folder / "weak.onnx", weight=weak.coef_.T, bias=weak.intercept_),
        save_model(folder / "good.onnx", weight=good.coef_.T, bias=good.intercept_),
        save_model(folder / "shuffled.onnx", weight=shuffled.T, bias=good.intercept_),
    ]


def save_model(path: Path, **weights: np.ndarray) -> Path:
    model = parser.parse_model(GRAPH)
    model.graph.initializer.extend(
        numpy_helper.from_array(values.astype(np.float32), name) for name, values in weights.items()
    )
    path.write_bytes(model.SerializeToString())
    return path


def run_agents(homes: list[Path], parent: Connection) -> None:
    for home in homes:
        Agent(home, always=True).start()
    parent.poll(None)  # Returns if the parent dies, so that no agent outlives it.


@contextmanager
def agents_in(homes: list[AgentHome]) -> Iterator[None]:
    context = multiprocessing.get_context("spawn")
    theirs, ours = context.Pipe(duplex=False)
    with ours, ExitStack() as stack:
        for first in range(0, len(homes), AGENTS_PER_PROCESS):
            share = [home.path for home in homes[first : first + AGENTS_PER_PROCESS]]
            (process := context.Process(target=run_agents, args=(share, theirs))).start()
            stack.callback(process.join)
            stack.callback(process.kill)
        yield


class Observer:
    def __init__(self, fleet: ProcessFleet, store: Store, homes: list[AgentHome]) -> None:
        self._fleet, self._store = fleet, store
        self._files = [home.models / f"{NAME}.onnx" for home in homes]
        self.report: list[tuple[object, ...]] = []

    def holders(self, model: Path) -> set[Path]:
        weight = onnx_weight(model)
        return {file for file in self._files if file.exists() and weight in file.read_bytes()}

    def release(self, model: Path, *flags: str, ends_with: Path) -> tuple[ReleaseRow, list[int]]:
        """Also returns, for each stage that it reached, how many devices have had the model by its end."""
        seen: dict[int, set[Path]] = {}

        def over() -> bool:
            holders = self.holders(model)  # First, so that an install is never put in too early a stage.
            row = self._store.releases.all(NAME)[-1]
            seen.setdefault(row.stage, set()).update(holders)
            return row.state != State.RUNNING

        began = time.monotonic()
        edgefed(self._fleet, "release", model, "--name", NAME, *flags)
        wait_until(self._fleet, f"the release of {model.name}", over)
        wait_until(self._fleet, f"{ends_with.name} on all", lambda: len(self.holders(ends_with)) == DEVICES)
        seconds, row = time.monotonic() - began, self._store.releases.all(NAME)[-1]
        counts = [len(holders) for holders in seen.values()]
        outcome = f"{row.state.replace('_', ' ')}{row.detail and ': '}{row.detail}"
        self.report.append((model.stem, ", ".join(map(str, counts)), f"{seconds:.1f} s", outcome))
        return row, counts


def onnx_weight(model: Path) -> bytes:
    """A release may rewrite the file, but not these bytes."""
    return load(model).graph.initializer[0].raw_data


@click.command(help=__doc__)
@click.option("--broker", type=click.Choice(BROKERS), default="embedded", show_default=True)
def main(broker: str) -> None:
    gated = (
        "--stages",
        ",".join(map(str, STAGES)),
        "--soak",
        SOAK,
        "--data",
        NAME,
        "--loss",
        "cross_entropy",
    )
    with (
        check(f"Releases to {DEVICES} agents, broker: {broker}") as folder,
        tls_fleet(folder, broker) as fleet,
        Store(fleet.home.path) as store,
    ):
        data, (weak, good, shuffled) = prepare(folder)
        homes = fleet.enrol(Token.parse(edgefed(fleet, "invite", "--uses", DEVICES)), data)
        observer = Observer(fleet, store, homes)
        with agents_in(homes):
            wait_until(fleet, "the agents", lambda: len(store.devices.blockers_of_online()) == DEVICES)
            observer.release(weak, "--stages", "100", "--soak", "0", ends_with=weak)

            row, counts = observer.release(good, *gated, ends_with=good)
            expect(row.state == State.FINISHED, f"The good model is {row.state}: {row.detail}.")
            expect(counts == STAGES, f"Its stages had {counts} devices.")

            row, counts = observer.release(shuffled, *gated, ends_with=good)
            expect((row.state, row.stage) == (State.ROLLED_BACK, 0), "The shuffled model passed a stage.")
            reached = {each.device for each in store.releases.installs(NAME) if each.version == row.version}
            expect(max(*counts, len(reached)) == STAGES[0], f"It reached {len(reached)} devices.")
        header = ("Model", "Devices by stage", "Until all settled", "Outcome")
        show_table(f"Stages of {STAGES}%, each with a soak of {SOAK}", header, observer.report)


if __name__ == "__main__":
    main()
