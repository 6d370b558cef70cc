"""The read layer's SQL, against the same filters and sums in plain Python."""

import os
from collections import Counter
from random import Random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from sqlalchemy import insert

from coordinator import overview
from coordinator.home import Home
from coordinator.home.addresses import choose_broker
from coordinator.overview import DeviceFilter
from coordinator.store.store import Store
from coordinator.store.tables import DeviceRow, EvaluationRow, RoundRow
from coordinator.submission import read_submission
from edge_agent.core.identity.certificates import InvitationTerms
from edge_agent.host.files import exclusively
from tests.tasks import Regression

TEXTS = ["lab", "Lab", "lab-2", "l_b", "50%", 'x"lab', "a, b", "köln", "back\\slash", "[lab"]
PLATFORMS = ["android-aarch64", "linux-armv7l", ""]


def made_up(index):
    random = Random(index)
    return {
        "id": random.randbytes(8).hex(),
        "invitation": "all",
        "certificate": b"",
        "enrolled": index // 7,
        "labels": random.sample(TEXTS, random.randrange(5)),
        "blockers": random.sample(TEXTS, random.randrange(3)),
        "models": dict.fromkeys(random.sample(TEXTS, random.randrange(4)), 1),
        "platform": random.choice(PLATFORMS),
        "online": random.random() < 0.7,
        "revoked": random.choice([None] * 5 + [1.0]),
        "cloned": random.choice([None] * 5 + [1.0]),
    }


ROWS = sorted(map(made_up, range(150)), key=lambda row: (row["enrolled"], row["id"]))


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def home(request, tmp_path_factory):
    home = Home(tmp_path_factory.mktemp("home"))
    home.create(choose_broker(), os.urandom)
    url = request.getfixturevalue("postgres").new_database() if request.param == "postgres" else None
    with Store(home.path, url=url) as store:
        store.devices.add_invitation("all", InvitationTerms(1, 0, ()))
        fill(store, DeviceRow, ROWS)
    return home


@pytest.fixture(scope="module")
def store(home):
    with Store(home.path) as store, exclusively(home.lock, ""), store.database.lead():
        yield store


def fill(store, table, rows):
    with store.engine.begin() as connection:
        connection.execute(insert(table), rows)


def matches(row, wanted):
    online = row["online"] and not row["revoked"]
    states = {
        None: True,
        "online": online,
        "offline": not online and not row["revoked"],
        "eligible": online and not row["blockers"],
        "ineligible": online and row["blockers"],
        "revoked": row["revoked"],
        "cloned": row["cloned"],
    }
    return (
        states[wanted.state]
        and any(
            wanted.search.lower() in text.lower() for text in (row["id"], row["platform"], *row["labels"])
        )
        and {*wanted.labels} <= {*row["labels"]}
        and wanted.platform.lower() in row["platform"]
        and (not wanted.model or wanted.model in row["models"])
        and (not wanted.blocker or (online and wanted.blocker in row["blockers"]))
    )


PARTS = [
    *({"search": text} for text in [*TEXTS, "ARM", "%", "_", ROWS[3]["id"][2:9]]),
    *({"state": state} for state in overview.DeviceState.__args__),
    *({"labels": labels} for labels in [*zip(TEXTS), TEXTS[:2]]),
    *({key: text} for key in ("model", "blocker") for text in TEXTS),
    *({"platform": text} for text in ("Android", "_")),
]


def test_each_filter_finds_what_python_finds(store):
    for part in PARTS:
        found = [device["id"] for device in overview.list_devices(store, DeviceFilter(**part))]
        assert found == [row["id"] for row in ROWS if matches(row, DeviceFilter(**part))], part


@given(st.sampled_from([{}, *PARTS]), st.sampled_from([{}, *PARTS]), st.integers(1, 4), st.integers(1, 9))
def test_any_page_is_that_slice_of_the_matches(store, first, second, page, size):
    wanted = DeviceFilter(**first | second)
    expected = [row["id"] for row in ROWS if matches(row, wanted)]
    found = overview.device_page(store, wanted, page=page, per_page=size)
    assert [device["id"] for device in found["items"]] == expected[(page - 1) * size : page * size]
    assert found["total"] == len(expected)


def test_the_counts_are_pythons(home, store):
    enrolled = [row for row in ROWS if not row["revoked"]]
    online = [row for row in enrolled if row["online"]]
    assert overview.fleet_status(home, store)["devices"] == {
        "enrolled": len(enrolled),
        "cloned": sum(bool(row["cloned"]) for row in enrolled),
        "online": len(online),
        "eligible": sum(not row["blockers"] for row in online),
        "working": 0,
        "blockers": Counter(name for row in online for name in row["blockers"]),
    }


def trained(store, folder, name, *, rounds, planned, every, undone=()):
    """A task with that history. The loss of each evaluation is its round."""
    tables = {"data": {"holdout": 0.2}, "evaluation": {"every": every}}
    task = read_submission(Regression(folder, [9] * 3).task(name, rounds=planned, tables=tables)).store(store)
    common = {"task": task, "devices": 3, "loss": 1, "bytes_up": 2, "bytes_down": 1}
    timing, numbers = {"finished": 1, "seconds": 1, "attempts": 1}, range(1, rounds + 1)
    fill(store, RoundRow, [common | timing | {"round": n, "undone": n in undone} for n in numbers])
    scored = numbers[every - 1 :: every]
    fill(store, EvaluationRow, [common | {"round": n, "loss": n, "loss_spread": 0} for n in scored])
    store.tasks.change(task, while_in=["running"], round=rounds)
    return overview.task_detail(store, name)


@pytest.mark.parametrize(("planned", "stands"), [(9, 2), (6, 6)], ids=["midway", "after the last round"])
def test_the_scores_are_never_those_of_a_model_that_was_undone(store, tmp_path, planned, stands):
    detail = trained(store, tmp_path, f"of-{planned}", rounds=6, planned=planned, every=2, undone=(4, 5, 6))
    assert detail["evaluation"]["loss"] == detail["summary"]["evaluation"]["loss"] == stands
    assert detail["summary"]["undone"] == 3


def test_a_long_history_is_thinned_and_keeps_its_ends_and_its_totals(store, tmp_path):
    detail = trained(store, tmp_path, "long", rounds=5003, planned=5003, every=7)
    for part, ends in (("rounds", (1, 5003)), ("evaluations", (7, 4998))):
        numbers = [row["round"] for row in detail["history"][part]]
        assert (numbers[0], numbers[-1]) == ends
        assert 250 <= len(numbers) <= 502
    assert detail["summary"]["bytes_up"] == 2 * (5003 + 5003 // 7)  # Rounds and evaluations.
