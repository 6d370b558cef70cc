"""The overview for Prometheus. No label's value comes from a device, and each label has few values."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from coordinator import overview
from coordinator.home import Home
from coordinator.store.store import Store
from coordinator.store.tables import State
from coordinator.words import OBSTACLES
from edge_agent.core.errors import Reason

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
MOST_NAMES = 20

_DEVICES = {
    "enrolled": "Devices that are enrolled and not revoked.",
    "online": "Devices in touch with the coordinator.",
    "eligible": "Online devices that meet their conditions for work.",
    "working": "Devices in a round of a task.",
    "cloned": "Identities that two devices have used.",
}
# Each has its key in a task's facts. A name that ends in _total is a counter's.
_TASKS = {
    "running": ("running", "1 while the task is running."),
    "rounds_total": ("round", "Rounds applied, or runs of a query."),
    "rounds_planned": ("rounds", "Rounds that the task is to have."),
    "last_round_timestamp_seconds": ("last_round_at", "When the latest round was applied."),
    "round_seconds_total": ("seconds", "Time spent in applied rounds."),
    "contributions_total": ("contributions", "Updates or answers that were summed."),
    "upload_bytes_total": ("bytes_up", "Bytes that devices sent in applied rounds and evaluations."),
    "download_bytes_total": ("bytes_down", "Bytes that devices received in applied rounds and evaluations."),
    "loss": ("loss", "Mean training loss in the latest round."),
    "held_out_loss": ("held_out_loss", "Loss in the latest evaluation."),
    "accuracy_ratio": ("accuracy", "Accuracy in the latest evaluation."),
    "epsilon": ("epsilon", "Epsilon spent by the device that has given the most."),
}
_RELEASES = {
    "version": ("version", "The latest version."),
    "stage_ratio": ("ratio", "The share of devices that its stage is for."),
    "installed_devices": ("installed", "Devices that have the latest version."),
}


def exposition(home: Home, store: Store) -> bytes:
    registry = CollectorRegistry()
    registry.register(_Fleet(home, store))
    return generate_latest(registry)


class _Fleet(Collector):
    def __init__(self, home: Home, store: Store) -> None:
        self._home, self._store = home, store

    def collect(self) -> Iterator[Metric]:
        status = overview.fleet_status(self._home, self._store, most_tasks=MOST_NAMES)
        yield from _fleet(status)
        # A query that runs once would leave a new series behind each time.
        lasting = {
            task["name"]: task for task in status["tasks"] if task["kind"] != "query" or task["rounds"] > 1
        }
        yield from _tasks([self._facts(task) for task in lasting.values()])
        yield from _releases(sorted(status["releases"], key=lambda release: release["created"])[-MOST_NAMES:])

    def _facts(self, task: dict[str, Any]) -> dict[str, Any]:
        totals = dict.fromkeys(("seconds", "contributions", "bytes_up", "bytes_down"), 0)
        if task["last_round_at"]:
            summary = overview.summarise(self._store, task["id"], runs_after=task["round"])
            totals = {key: summary[key] for key in totals}
        scores = task["evaluation"] or {}
        derived = {"held_out_loss": scores.get("loss"), "accuracy": scores.get("accuracy")}
        return task | totals | derived | {"running": task["state"] == State.RUNNING}


def _fleet(status: dict[str, Any]) -> Iterator[Metric]:
    connected = status["serving"] and not status["broker_problem"]
    yield GaugeMetricFamily("edgefed_broker_connected", "1 while the coordinator has its broker.", connected)
    for name, meaning in _DEVICES.items():
        yield GaugeMetricFamily(f"edgefed_devices_{name}", meaning, status["devices"][name])
    blocked = Counter(dict.fromkeys([*OBSTACLES, "other"], 0))
    for name, count in status["devices"]["blockers"].items():
        blocked[name if name in OBSTACLES else "other"] += count
    yield _family(
        "devices_blocked",
        "Online devices that a condition keeps from working.",
        ("reason",),
        {(reason,): count for reason, count in blocked.items()},
    )
    states = {
        (state.value,): status["task_counts"].get(state, 0) for state in State if state != State.ROLLED_BACK
    }
    yield _family("tasks", "Tasks and queries in each state.", ("state",), states)


def _tasks(tasks: list[dict[str, Any]]) -> Iterator[Metric]:
    for name, (key, meaning) in _TASKS.items():
        yield _family(f"task_{name}", meaning, ("task",), {(task["name"],): task[key] for task in tasks})
    refusals = {
        (task["name"], reason.value): task["sat_out"].get(reason) for task in tasks for reason in Reason
    }
    yield _family(
        "task_sat_out_devices", "Devices that refused when last asked.", ("task", "reason"), refusals
    )


def _releases(releases: list[dict[str, Any]]) -> Iterator[Metric]:
    releases = [release | {"ratio": release["percent"] / 100} for release in releases]
    for name, (key, meaning) in _RELEASES.items():
        yield _family(
            f"release_{name}", meaning, ("release",), {(each["name"],): each[key] for each in releases}
        )
    states = {
        (release["name"], state.value): release["state"] == state
        for release in releases
        for state in (State.RUNNING, State.PAUSED, State.FINISHED, State.ROLLED_BACK)
    }
    yield _family("release_state", "1 for the state of the latest version.", ("release", "state"), states)


def _family(name: str, meaning: str, labels: tuple[str, ...], values: Mapping[Any, float | None]) -> Metric:
    kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
    family = kind(f"edgefed_{name}", meaning, labels=labels)
    for key, value in values.items():
        if value is not None:
            family.add_metric(key, value)
    return family
