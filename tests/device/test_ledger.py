import sqlite3
import time
from contextlib import closing
from dataclasses import replace

import pytest

from edge_agent.core.data_spec import DataSpec
from edge_agent.core.errors import EdgefedError, Reason, SitOut
from edge_agent.core.privacy.noise import Noise
from edge_agent.state import ledger as module
from edge_agent.state.ledger import MAX_TRAINING_ANSWERS, Ledger, Spending
from tests.device.terms import terms


@pytest.fixture
def ledger():
    with closing(Ledger(None)) as ledger:
        yield ledger


def refusal(ledger, **changes):
    try:
        ledger.claim(terms(**changes))
    except SitOut as error:
        return error.reason
    return None


def test_a_round_is_claimed_once_even_across_a_restart(tmp_path):
    with closing(Ledger(tmp_path / "ledger.db")) as ledger:
        ledger.claim(terms(epoch=5, ticket=9, round=4))
    with closing(Ledger(tmp_path / "ledger.db")) as ledger:
        assert refusal(ledger, epoch=5, ticket=9, round=4) == Reason.STALE_ROUND
        assert refusal(ledger, epoch=4, ticket=99, round=5) == Reason.STALE_ROUND
        assert refusal(ledger, epoch=5, ticket=10, round=3) == Reason.STALE_ROUND
        assert refusal(ledger, task="another") is None
        assert refusal(ledger, epoch=6, ticket=1, round=2) is None  # A coordinator restored from a backup.


def test_a_training_round_is_answered_only_a_few_times(ledger):
    for ticket in range(1, MAX_TRAINING_ANSWERS + 1):
        ledger.claim(terms(ticket=ticket))
        ledger.count_answer(terms(), 0, "")
    assert refusal(ledger, ticket=50) == refusal(ledger, epoch=2) == Reason.ALREADY_ANSWERED
    assert refusal(ledger, ticket=51, round=2) is None


def test_attempts_that_released_nothing_dont_count(ledger):
    assert {refusal(ledger, ticket=ticket) for ticket in range(1, 30)} == {None}


def test_history_is_capped(ledger, monkeypatch):
    monkeypatch.setattr(module, "KEPT_ENTRIES", 3)
    for number in range(10):
        ledger.begin(task="a", round=number, kind="training", dataset="d")
    assert [entry.round for entry in ledger.history()] == [7, 8, 9]


def test_the_days_traffic_survives_a_jump_of_the_clock_for_no_more_than_a_day(ledger):
    for hours, count in ((-30, 1), (-2, 10), (3, 100), (24 * 365, 1000)):
        entry = ledger.begin(task="a", round=1, kind="training", dataset="d")
        ledger.amend(entry, time=time.time() + 3600 * hours, bytes_up=count, bytes_down=count)
    assert ledger.bytes_today() == 220


def test_a_damaged_or_newer_ledger_is_named_and_kept(tmp_path):
    (tmp_path / "damaged.db").write_bytes(b"rubbish" * 1000)
    with pytest.raises(EdgefedError, match=r"damaged\.db can't be opened"):
        Ledger(tmp_path / "damaged.db")
    assert (tmp_path / "damaged.db").read_bytes() == b"rubbish" * 1000
    with closing(sqlite3.connect(tmp_path / "newer.db")) as database:
        database.execute("PRAGMA user_version = 99")
    with pytest.raises(EdgefedError, match="newer edgefed"):
        Ledger(tmp_path / "newer.db")


def test_charges_add_up_by_dataset_across_tasks_and_restarts(tmp_path):
    first, second = (terms(task=task, noise=Noise(0.25, 1)) for task in "ab")
    other_case = replace(second, work=replace(second.work, data=DataSpec("Sensors")))
    for charged in (first, first, other_case):
        with closing(Ledger(tmp_path / "ledger.db")) as ledger:
            ledger.charge(charged, 0, 0.25)
    with closing(Ledger(tmp_path / "ledger.db")) as ledger:
        assert ledger.spent(first, days=None) == (0.75, 0.5)
        assert ledger.spending(days=None) == {"sensors": Spending(0.75, unbounded=False)}


def test_a_budget_is_renewed_only_if_asked_and_a_tasks_never(ledger, monkeypatch):
    noised, later = terms(noise=Noise(0.25, 1)), time.time() + 31 * module.DAY
    ledger.charge(noised, 0, 0.25)
    monkeypatch.setattr(time, "time", lambda: later)
    assert [ledger.spent(noised, days=days) for days in (None, 32, 30)] == [
        (0.25, 0.25),
        (0.25, 0.25),
        (0, 0.25),
    ]


@pytest.mark.parametrize(
    ("noise", "unbounded"), [(None, True), (Noise(0.25, 9, central=True), True), (Noise(0.25, 9), False)]
)
def test_only_the_devices_own_noise_bounds_what_it_gave_or_lets_it_answer_freely(ledger, noise, unbounded):
    for ticket in range(1, MAX_TRAINING_ANSWERS + 1):
        ledger.claim(answered := terms(noise=noise, ticket=ticket))
        ledger.count_answer(answered, 0, "update")
    ledger.charge(terms(noise=Noise(0.25, 1)), 0, 0.25)
    assert ledger.spending(days=None) == {"sensors": Spending(0.25, unbounded)}
    assert refusal(ledger, noise=noise, ticket=99) == (Reason.ALREADY_ANSWERED if unbounded else None)


def test_a_round_that_was_lost_too_often_may_be_trained_once_more_each_hour(ledger):
    def answer(ticket):
        ledger.claim(terms(ticket=ticket))
        entry = ledger.begin(task="a", round=terms().round, kind="training", dataset="d")
        ledger.count_answer(terms(), entry, "update")
        return entry

    for entry in [answer(ticket) for ticket in range(1, MAX_TRAINING_ANSWERS + 1)]:
        assert refusal(ledger, ticket=10 + entry) == Reason.ALREADY_ANSWERED
        ledger.amend(entry, time=time.time() - module.RETRAINING_SECONDS)
    answer(50)
    assert refusal(ledger, ticket=51) == Reason.ALREADY_ANSWERED
