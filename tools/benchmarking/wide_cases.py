"""What bench_wide.py times."""

import io
import os
import sys
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from unittest.mock import patch

from benchmarking import wide_inputs as made
from benchmarking.examples import run
from coordinator import Client, simulate
from coordinator.cli import cli
from coordinator.home import Home
from coordinator.strategies.catalogue import PRESETS
from coordinator.submission import query_tables
from edge_agent import Agent, Trainer, enroll
from edge_agent.core.data_spec import DataSpec
from edge_agent.core.learning.personal import PERSONALIZATIONS
from edge_agent.data import Datasets

Action = Callable[[], object]

FLAT, LINEAR, QUADRATIC = 1, 10, 100
UNMASKED = {"privacy": {"masking": False}}


@dataclass(frozen=True)
class Family:
    """Cases that do a like job on inputs of one size. Each takes the size, and returns what to time."""

    name: str
    usual: int
    unit: str
    needs: int
    """How many times the work the job needs, at ten times the size."""
    cases: dict[str, Callable[[int], Action]]


def command(*words: object, home: Home | None = None) -> Action:
    """In this process, where start-up doesn't hide its growth. A function gives a new word each time."""

    def action() -> None:
        environment = {"EDGEFED_HOME": str(home.path if home else made.fresh())}
        with (
            patch.dict(os.environ, environment),
            redirect_stdout(said := io.StringIO()),
            redirect_stderr(said),
        ):
            cli.main([str(word() if callable(word) else word) for word in words], standalone_mode=False)

    return action


def program(module: str, *words: str, **environment: Path) -> Action:
    settings = [f"{name}={value}" for name, value in environment.items()]
    return partial(run, "env", *settings, sys.executable, "-P", "-m", module, *words)


def page(path: str, home: Home) -> Action:
    def fetch() -> None:
        with urllib.request.urlopen(made.dashboard(home) + path) as response:
            response.read()

    fetch()  # It waits for the process to start, and to load what this page needs.
    return fetch


def simulation(tables: dict[str, object], data: Path, **options: bool) -> Action:
    task = made.submission(tables)
    return lambda: simulate(task, data, made.fresh(), seed=0, workers=1, quiet=True, **options)


def trained(parameters: int = 10_000, *, blocks: int = 0, fleet: int = 9, **tables: dict) -> Action:
    data = made.devices(*(made.arrays(50, seed) for seed in range(fleet)))
    return simulation(made.training(made.network(parameters, blocks), **tables), data)


def one_round(cohort: int, **tables: dict) -> Action:
    return trained(
        fleet=cohort, data={"holdout": 0}, training={"rounds": 1, "devices_per_round": cohort}, **tables
    )


def asked(dataset: Path, kind: str, column: str | None = None, *, fleet: int = 3, **keys: object) -> Action:
    tables = query_tables(kind, "log", column, {"unit": "row"} | keys)
    return simulation(tables, made.devices(*[dataset] * fleet), skip_crypto=fleet > 3)


def loaded(dataset: Path, *features: str, **keys: object) -> Action:
    spec = DataSpec("log", features, **keys)
    return lambda: Datasets(dataset.parent).load(spec, input_shape=spec.example_shape or (made.FEATURES,))


def dealt(dataset: Path, by: str, devices: int = 50, *words: str) -> Action:
    return command("partition", dataset, "--by", by, "--devices", devices, "--out", made.fresh, *words)


def start_up() -> Iterator[Family]:
    cases = {
        "edgefed --help": lambda _: program("coordinator", "--help"),
        "edge-agent --help": lambda _: program("edge_agent", "--help"),
        "edgefed status": lambda _: program("coordinator", "status", EDGEFED_HOME=made.home().path),
        "edge-agent status": lambda _: program("edge_agent", "status", EDGE_AGENT_HOME=made.agent_home()),
        "edgefed compile": lambda _: program("coordinator", "compile", str(made.network())),
    }
    for name, case in cases.items():
        yield Family("start-up", 0, "", FLAT, {name: case})


def models() -> Iterator[Family]:
    def fitted(method: str, rows: int) -> Action:
        command("compile", made.network(60_000), "--out", plan := made.fresh())()
        options = {"epochs": 1, "learning_rate": 0.05} if method == "fit" else {}
        return partial(getattr(Trainer(plan), method), *made.examples(rows), **options)

    def compiled(words: str, parameters: int) -> Action:
        return command("compile", made.network(parameters), *words.split())

    options = ("--optimizer sgd", "--optimizer adam", "--lora-rank 4")
    yield Family(
        "compile", 600_000, "parameters", LINEAR, {each: partial(compiled, each) for each in options}
    )
    deep = {"residual": lambda n: command("compile", made.network(blocks=n))}
    yield Family("compile", 10, "blocks", LINEAR, deep)
    yield Family(
        "Trainer", 5000, "rows", LINEAR, {each: partial(fitted, each) for each in ("fit", "evaluate")}
    )


def rounds() -> Iterator[Family]:
    codecs = {name: {"compression": {"name": name}} for name in ("none", "quantize", "low_rank")} | {
        "auto": {},
        "auto, in a budget": {"compression": {"bytes_per_round": 30_000}},
        "subsample": {"compression": {"name": "subsample", "fraction": 0.05}},
        "top_k": {"compression": {"name": "top_k", "fraction": 0.05}} | UNMASKED,
        "qsgd": {"compression": {"name": "qsgd"}} | UNMASKED,
    }
    strategies = {name: {"strategy": {"name": name}} for name in PRESETS}
    for name in ("median", "trimmed_mean", "krum", "norm_bound"):
        strategies[name] |= UNMASKED
    personal = {name: {"personalization": {"name": name}} for name in PERSONALIZATIONS}
    noises = {name: {"privacy": {"epsilon": 8, "noise": name}} for name in ("distributed", "central")}
    families = {"codec": codecs, "strategy": strategies, "personalization": personal, "noise": noises}
    for family, tasks in families.items():
        cases = {name: partial(trained, **tables) for name, tables in tasks.items()}
        yield Family(family, 60_000, "parameters", LINEAR, cases)
    sampling = {"auto, for long enough to sample": partial(trained, training={"rounds": 10})}
    yield Family("codec", 60_000, "parameters", LINEAR, sampling)
    # Up to 128 devices, each masks with every other. Krum compares every pair of updates.
    paired = {"fedavg": {}, "noise": noises["distributed"], "krum": strategies["krum"]}
    apart = {name: strategies[name] for name in ("median", "median_of_means", "fedbuff")}
    for needs, tasks in ((QUADRATIC, paired), (LINEAR, apart)):
        cases = {name: partial(one_round, **tables) for name, tables in tasks.items()}
        yield Family("a round", 9, "in the cohort", needs, cases)
    yield Family("simulate", 4, "rounds", LINEAR, {"fedavg": lambda n: trained(training={"rounds": n})})
    yield Family("simulate", 50, "devices", LINEAR, {"fedavg": lambda n: trained(fleet=n)})
    yield Family("simulate", 10, "blocks", LINEAR, {"fedavg": lambda n: trained(blocks=n)})


def queries() -> Iterator[Family]:
    kinds = {
        "histogram": {"column": "heat", "bins": range(-10, 41)},
        "count": {"where": ["heat > 20", "sky = wet"]},
        **{kind: {"column": "heat", "range": (-10, 40)} for kind in ("sum", "mean", "quantiles")},
        **{kind: {"column": "bird"} for kind in ("heavy_hitters", "distinct")},
    }

    def of_rows(kind: str, rows: int) -> Action:
        return asked(made.table(rows), kind, epsilon=float("inf"), **kinds[kind])

    def of_devices(kind: str, fleet: int) -> Action:
        return asked(made.table(20), kind, fleet=fleet, epsilon=8, **kinds[kind])

    def of_groups(kind: str, epsilon: float, groups: int) -> Action:
        grouping = {"group_by": "station", "groups": made.STATIONS[:groups]}
        return asked(made.table(15_000), kind, epsilon=epsilon, **grouping, **kinds[kind])

    def of_dates(times: str, rows: int) -> Action:
        return asked(made.table(rows, times), "count", time_column="time", since="2024-05-15", epsilon=8)

    yield Family("exact query", 15_000, "rows", LINEAR, {kind: partial(of_rows, kind) for kind in kinds})
    yield Family("noised query", 20, "devices", LINEAR, {kind: partial(of_devices, kind) for kind in kinds})
    grouped = {
        "histogram": partial(of_groups, "histogram", 1),
        "mean": partial(of_groups, "mean", 1),
        "exact mean": partial(of_groups, "mean", float("inf")),
    }
    yield Family("grouped query", 100, "groups", LINEAR, grouped)
    forms = ("%Y-%m-%d %H:%M:%S", "%s", "%d.%m.%Y %H:%M:%S.%f", "%m/%d/%Y %I:%M:%S %p", "%d-%b-%YT%H:%M:%S")
    yield Family("dates", 15_000, "rows", LINEAR, {form: partial(of_dates, form) for form in forms})


def data() -> Iterator[Family]:
    def from_table(rows: int, *, window: int | None = None, **form: bool) -> Action:
        keys = {"label": "sky", "classes": ("dry", "wet"), "holdout": 0.2, "window": window}
        return loaded(made.table(rows, **form), "heat", "wind", **keys)

    def from_columns(columns: int) -> Action:
        return loaded(made.broad_table(columns), *(f"c{n}" for n in range(columns)), label=f"c{columns}")

    def recorded(events: int) -> Action:
        agent = Agent(made.agent_home())
        return lambda: [agent.record("taps", button="ok", seconds=n / 7) for n in range(events)]

    tables = {
        "CSV": from_table,
        "CSV, decimal commas": partial(from_table, european=True),
        "CSV with gaps": partial(from_table, gaps=True),
        "CSV in windows": partial(from_table, window=64),
    }
    yield Family("read", 15_000, "rows", LINEAR, tables)
    yield Family("read", 15_000, "rows", LINEAR, {".npz": lambda n: loaded(made.arrays(n), holdout=0.2)})
    yield Family("read", 300, "columns", LINEAR, {"CSV": from_columns})
    yield Family("Agent.record", 1000, "events", LINEAR, {"events": recorded})
    ways = {"iid": (), "quantity": (), "shards": ("--label", "sky"), "dirichlet": ("--label", "sky")}
    ways["column"] = ("--column", "station")
    cases = {by: lambda n, by=by: dealt(made.table(n), by, 50, *ways[by]) for by in ways}
    yield Family("partition CSV", 15_000, "rows", LINEAR, cases)
    cases = {by: partial(dealt, made.arrays(15_000), by) for by in ("iid", "dirichlet")}
    yield Family("partition .npz", 200, "devices", LINEAR, cases)


def store() -> Iterator[Family]:
    def restored(home: Home) -> Action:
        command("backup", backup := made.fresh(), home=home)()
        return command("restore", backup)

    def compared(home: Home) -> Action:
        command("results", "birds", "--out", results := made.fresh(), home=home)()
        return command("compare", results, results, "--target", 0.95, "--out", made.fresh)

    def released(home: Home) -> Action:
        name = lambda: made.fresh().parent.name  # noqa: E731
        return command("release", "birds", "--name", name, home=home)

    def from_client(home: Home) -> Action:
        return partial(made.RUNNING.enter_context(Client(home.path)).results, "daily")

    uses = {
        "backup": lambda home: command("backup", made.fresh, home=home),
        "restore": restored,
        "compare": compared,
        "release": released,
        "Client.results": from_client,
    }

    def case(use: str, what: str, size: int) -> Action:
        home = made.home(**{what: size})
        if use.startswith("/"):
            return page(use[1:], home)
        out = ("--out", made.fresh) if use.startswith("results") else ()
        return uses[use](home) if use in uses else command(*use.split(), *out, home=home)

    def families(what: str, usual: int, needs: int, *each: str) -> Iterator[Family]:
        for use in each:
            name = "dashboard" if use.startswith("/") else "store"
            yield Family(name, usual, what, needs, {use: partial(case, use, what)})

    fleet_pages = ("/", "/devices?search=site-17", "/releases/song", "/api/v1/devices", "/metrics")
    fleet_commands = ("status", "devices", "devices --json", "releases", "backup", "restore", "release")
    yield from families("devices", 2000, LINEAR, *fleet_commands, *fleet_pages)
    yield from families("rounds", 500, FLAT, "status", "/", "/tasks", "/api/v1/status", "/metrics")
    results = ("results birds", "results daily", "Client.results", "compare", "backup", "restore")
    task_pages = ("/tasks/birds", "/tasks/daily", "/api/v1/tasks/birds", "/api/v1/tasks/daily/result.csv")
    yield from families("rounds", 500, LINEAR, *results, *task_pages)
    model = ("results birds", "release", "backup", "restore", "/api/v1/tasks/birds/model.onnx")
    yield from families("parameters", 600_000, LINEAR, *model)


def enrolment() -> Iterator[Family]:
    def enrolled(devices: int, before: int) -> Action:
        token = made.token(before)
        return lambda: [enroll(token, home=made.fresh()) for _ in range(devices)]

    yield Family("enroll", 3, "devices", LINEAR, {"one by one": partial(enrolled, before=1000)})
    yield Family("enroll", 1000, "enrolled", FLAT, {"three more": partial(enrolled, 3)})


def families() -> Iterator[Family]:
    for area in (start_up, models, rounds, queries, data, store, enrolment):
        yield from area()
