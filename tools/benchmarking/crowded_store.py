"""Fills a store with made-up rows, as many as a large fleet would leave after long use."""

import time
from pathlib import Path
from random import Random

from sqlalchemy import insert

from coordinator.release import ReleaseSettings
from coordinator.releases.publishing import publish
from coordinator.store.store import Store
from coordinator.store.tables import DeviceRow, EvaluationRow, RoundRow, RunRow, State
from coordinator.submission import TrainingSubmission, query_tables, submission_from
from edge_agent.core.identity.certificates import InvitationTerms

CERTIFICATE_BYTES = 450
BLOCKERS = ([], [], ["charging"], ["idle"], ["charging", "idle"], ["network"], ["charging", "battery"])
PHASES = ("trained models", "key shares", "uploads", "confirmations", "unmasking shares")


def add_devices(store: Store, count: int, model: str) -> None:
    """All are online, which is the dearest to count."""
    random, now = Random(0), time.time()
    store.devices.add_invitation("made-up", InvitationTerms(count, now, ()))
    rows = [
        {
            "id": random.randbytes(8).hex(),
            "invitation": "made-up",
            "certificate": random.randbytes(CERTIFICATE_BYTES),
            "labels": [f"site-{random.randrange(200)}", random.choice(["stable", "beta"])],
            "enrolled": now - count + index,
            "last_contact": now,
            "online": True,
            "platform": random.choice(["android-aarch64", "linux-aarch64", "linux-armv7l"]),
            "version": "0.1.0",
            "blockers": random.choice(BLOCKERS),
            "boot": random.randbytes(16),
            "directions": random.randbytes(32),
            "models": {model: random.choice([1, 2])},
        }
        for index in range(count)
    ]
    _insert(store, DeviceRow, rows)


def add_training(store: Store, submission: TrainingSubmission, rounds: int) -> str:
    """It is left paused, and can go on from there."""
    task_id = submission.store(store)
    _, checkpoint = store.tasks.checkpoint(task_id)
    *earlier, last = _rounds(task_id, rounds)
    scores = {"devices": 10, "loss": 0.3, "loss_spread": 0.1, "accuracy": 0.9, "accuracy_spread": 0.03}
    common = scores | {"task": task_id, "bytes_up": 1, "bytes_down": 1}
    _insert(store, RoundRow, earlier)
    _insert(store, EvaluationRow, [common | {"round": number} for number in range(5, rounds + 1, 5)])
    store.tasks.change(task_id, while_in=[State.RUNNING], round=rounds - 1)
    store.tasks.commit_round(RoundRow(**last), checkpoint, keep_from=rounds)
    store.tasks.change(task_id, while_in=[State.RUNNING], state=State.PAUSED)
    return task_id


def add_series(store: Store, name: str, runs: int) -> None:
    keys = {"bins": list(range(0, 101, 10)), "name": name, "every": 3600, "repeats": 2}
    submission = submission_from(query_tables("histogram", "log", "age", keys), Path(), source="The series")
    task_id, random = store.tasks.add_query(submission.task), Random(0)

    def run(number: int) -> dict[str, object]:
        counts = {f"{age} to {age + 10}": random.uniform(100, 900) for age in range(0, 100, 10)}
        plain = {"group": None, "noise": False, "aside": False}
        figures = [
            plain | {"label": label, "value": count, "low": count - 9, "high": count + 9}
            for label, count in counts.items()
        ]
        result = {"kind": "histogram", "counted": "Histogram of age.", "bounded": "", "notes": []}
        result |= {"asked_at": 3600 * number, "devices": 1000, "epsilon": None, "figures": figures}
        return {"task": task_id, "number": number, "asked_at": 3600 * number, "result": result}

    _insert(store, RunRow, [run(number) | {"seed": b"", "stage": 0} for number in range(1, runs + 1)])
    _insert(store, RoundRow, _rounds(task_id, runs))
    store.tasks.change(task_id, while_in=[State.RUNNING], round=runs, rounds=runs, state=State.FINISHED)


def add_releases(store: Store, name: str, model: bytes) -> None:
    for _ in range(2):
        store.releases.advance(publish(store, name, model, ReleaseSettings((100,), 0), ungated=True))


def _rounds(task_id: str, count: int) -> list[dict[str, object]]:
    random = Random(0)
    common = {"task": task_id, "devices": 10, "seconds": 6.0, "bytes_up": 200_000, "bytes_down": 200_000}
    return [
        common
        | {
            "round": number,
            "finished": time.time(),
            "loss": 2 * number**-0.3 * random.uniform(0.9, 1.1),
            "attempts": 1,
            "phases": [
                {"what": what, "asked": 13, "answered": 10, "seconds": random.random()} for what in PHASES
            ],
        }
        for number in range(1, count + 1)
    ]


def _insert(store: Store, table: type, rows: list[dict[str, object]]) -> None:
    with store.engine.begin() as connection:
        connection.execute(insert(table), rows)
