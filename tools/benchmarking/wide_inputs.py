"""Made-up inputs of any size for bench_wide.py. Each is made once, in the current folder."""

import io
import os
import tempfile
from contextlib import ExitStack, redirect_stderr
from datetime import datetime, timedelta
from functools import cache
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper, parser

from benchmarking import crowded_store
from benchmarking.tls_fleet import edgefed, tls_fleet
from coordinator.dashboard.access import Access
from coordinator.dashboard.process import running_dashboard
from coordinator.home import Home
from coordinator.home.addresses import choose_broker
from coordinator.store.store import Store
from coordinator.submission import Submission, submission_from
from edge_agent import enroll

FEATURES, CLASSES = 150, 50
STATIONS = [f"s{number}" for number in range(1000)]

RUNNING = ExitStack()
"""Ends the servers that cases share."""


def fresh() -> Path:
    """A path at which nothing is yet."""
    return Path(tempfile.mkdtemp(dir=Path.cwd()), "new")


@cache
def network(parameters: int = 10_000, blocks: int = 0) -> Path:
    """A classifier with BatchNorm, of about that many parameters before its residual `blocks`."""
    width, random = parameters // (FEATURES + CLASSES), np.random.default_rng(0)
    residual = "".join(
        f"g{n} = Gemm(h{n}, w{n}, b{n}) t{n} = Tanh(g{n}) h{n + 1} = Add(h{n}, t{n}) " for n in range(blocks)
    )
    model = parser.parse_model(f"""
        <ir_version: 8, opset_import: ["" : 18]>
        wide (float[batch, {FEATURES}] x) => (float[batch, {CLASSES}] y) {{
            sums = MatMul(x, first)
            normal = BatchNormalization(sums, gain, shift, mean, variance)
            h0 = Relu(normal) {residual}
            y = MatMul(h{blocks}, last)
        }}""")
    shapes = {"first": (FEATURES, width), "last": (width, CLASSES), "shift": (width,), "mean": (width,)}
    for n in range(blocks):
        shapes |= {f"w{n}": (width, width), f"b{n}": (width,)}
    tensors = {name: random.normal(0, 0.02, shape) for name, shape in shapes.items()}
    for name, values in (tensors | dict.fromkeys(("gain", "variance"), np.ones(width))).items():
        model.graph.initializer.append(numpy_helper.from_array(values.astype(np.float32), name))
    onnx.save(model, path := fresh().with_suffix(".onnx"))
    return path


def examples(rows: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    x = np.random.default_rng(seed).standard_normal((rows, FEATURES), np.float32)
    return x, x[:, :CLASSES].argmax(axis=1)


@cache
def arrays(rows: int, seed: int = 0) -> Path:
    x, y = examples(rows, seed)
    np.savez(path := fresh().with_name("log.npz"), x=x, y=y)
    return path


@cache
def table(rows: int, times: str = "%Y-%m-%dT%H:%M:%S", *, european: bool = False, gaps: bool = False) -> Path:
    """A weather log, with a row every 37 seconds and its times in that format."""
    random, start = np.random.default_rng(1), datetime(2024, 5, 13)
    heats = [f"{heat:.3f}" for heat in random.normal(15, 8, rows)]
    if gaps:
        heats[::20] = ["n/a"] * len(heats[::20])
    lines = (
        f"{start + timedelta(seconds=37.001 * row):{times}},{heat},{row % 97},"
        f"{STATIONS[row % 1000]},bird{bird},{'dry' if row % 3 else 'wet'}\n"
        for row, (heat, bird) in enumerate(zip(heats, random.zipf(1.2, rows).tolist(), strict=True))
    )
    text = "time,heat,wind,station,bird,sky\n" + "".join(lines)
    path = fresh().with_name("log.csv")
    path.write_text(text.replace(",", ";").replace(".", ",") if european else text)
    return path


@cache
def broad_table(columns: int) -> Path:
    values, names = np.random.default_rng(2).random((500, columns + 1)), map(str, range(columns + 1))
    header = ",".join(f"c{name}" for name in names)
    np.savetxt(path := fresh().with_name("log.csv"), values, "%.4f", ",", header=header, comments="")
    return path


@cache
def devices(*datasets: Path) -> Path:
    """A folder with a device for each."""
    folder = fresh()
    for number, dataset in enumerate(datasets):
        (folder / f"{number:05}").mkdir(parents=True)
        (folder / f"{number:05}" / dataset.name).symlink_to(dataset)
    return folder


def training(model: Path, **tables: dict) -> dict[str, object]:
    """A task's tables."""
    usual = {
        "model": {"file": str(model), "loss": "cross_entropy"},
        "data": {"name": "log", "holdout": 0.2},
        "training": {"rounds": 2, "devices_per_round": 9, "learning_rate": 0.05},
    }
    return {"name": "birds"} | {name: usual.get(name, {}) | tables.get(name, {}) for name in usual | tables}


def submission(tables: dict[str, object]) -> Submission:
    with redirect_stderr(io.StringIO()):  # The compiler has a note on BatchNorm.
        return submission_from(tables, Path(), source="The benchmark's task")


@cache
def home(devices: int = 100, rounds: int = 100, parameters: int = 10_000) -> Home:
    """With the task "birds", the series "daily" and the release "song"."""
    made = Home(fresh())
    made.create(choose_broker(), os.urandom)
    with Store(made.path) as store:
        task = submission(training(network(parameters), training={"rounds": 10**6}))
        crowded_store.add_devices(store, devices, "song")
        crowded_store.add_training(store, task, rounds)
        crowded_store.add_series(store, "daily", rounds)
        crowded_store.add_releases(store, "song", task.compiled.model)
    return made


@cache
def dashboard(of: Home) -> str:
    return RUNNING.enter_context(running_dashboard(of, Access()))


@cache
def token(enrolled: int) -> str:
    """For a running coordinator that has so many devices already."""
    fleet = RUNNING.enter_context(tls_fleet(fresh().parent, "embedded"))
    with Store(fleet.home.path) as store:
        crowded_store.add_devices(store, enrolled, "song")
    return edgefed(fleet, "invite", "--uses", 10**6)


def agent_home() -> Path:
    enroll(token(1000), home=(path := fresh()))
    return path
