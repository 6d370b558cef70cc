import threading

import numpy as np
import pytest

from coordinator.simulation import rehearsal
from coordinator.simulation.traits import DAY, HOUR, Routine, Traits
from coordinator.simulation.virtual_time import Processor
from coordinator.simulation_settings import SimulationSettings, Span
from coordinator.submission import read_submission
from edge_agent.core.errors import EdgefedError
from tests.simulation.runs import run
from tests.tasks import Regression

EXACT = {"compression": {"name": "none"}}


def test_a_round_lasts_as_long_as_its_slowest_device_needs(tmp_path):
    problem = Regression(tmp_path, [10, 20, 40])
    task = problem.task(batch_size=10, epochs=5, tables={"simulation": {"speed": 0.25}})
    elapsed = [row["elapsed"] for row in run(problem, task).rounds]
    assert elapsed == pytest.approx([80, 160, 240], abs=1)


def test_bytes_take_time_on_a_slow_link(tmp_path):
    problem = Regression(tmp_path, [4] * 3, features=2000, outputs=10)
    rounds = run(problem, problem.task(tables=EXACT | {"simulation": {"bandwidth": 0.5}})).rounds
    on_the_wire = (rounds[2]["bytes_up"] + rounds[2]["bytes_down"]) / 3 * 8 / 0.5e6
    assert rounds[2]["elapsed"] - rounds[1]["elapsed"] == pytest.approx(on_the_wire, rel=0.05)


def test_time_alone_changes_no_sum(tmp_path):
    problem = Regression(tmp_path, [5, 9, 7, 3])
    task = problem.task(tables=EXACT | {"simulation": {"speed": [0.01, 1], "bandwidth": [0.1, 10]}})
    problem.assert_matches(run(problem, task).weights, [range(4)] * 3)


def test_training_waits_through_the_hours_when_nobody_is_there(tmp_path):
    problem = Regression(tmp_path, [5] * 3)
    simulation = {"speed": 1 / 250, "hours_per_day": 0.1, "time_zones": 0}
    done = run(problem, problem.task(tables=EXACT | {"simulation": simulation}))
    assert [row["elapsed"] for row in done.rounds] == pytest.approx([250, DAY + 250, 2 * DAY + 250], abs=20)
    problem.assert_matches(done.weights, [range(3)] * 3)


def test_about_the_given_share_drops_out_and_all_come_back(tmp_path):
    problem = Regression(tmp_path, [5] * 20)
    tables = {"simulation": {"dropout": 0.2, "speed": 0.01}}
    rounds = run(problem, problem.task(rounds=10, tables=tables), skip_crypto=True).rounds
    asked, counted = (
        sum(values)
        for values in zip(*((row["phases"][0]["asked"], row["devices"]) for row in rounds), strict=True)
    )
    assert counted / asked == pytest.approx(0.8, abs=0.08)
    assert rounds[-1]["phases"][0]["asked"] >= 14


def test_a_seed_decides_everything_whatever_the_number_of_workers(tmp_path):
    problem = Regression(tmp_path, [5, 30] * 6)
    simulation = {"speed": [0.05, 0.5], "bandwidth": [0.1, 1], "hours_per_day": 20, "dropout": 0.1}
    simulation |= {"faulty": 0.25, "faults": ["flip_labels"]}
    task = problem.task(rounds=4, devices_per_round=6, batch_size=5, tables={"simulation": simulation})
    alone, shared, other = (
        run(problem, task, seed=seed, workers=workers).fingerprint
        for seed, workers in ((1, 1), (1, 2), (2, 1))
    )
    assert alone == shared != other


def test_work_on_a_second_thread_changes_nothing(tmp_path, monkeypatch):
    problem, threads, work = Regression(tmp_path, [5, 30] * 8), set(), Processor.work
    monkeypatch.setattr(Processor, "work", lambda self: (threads.add(threading.get_ident()), work(self)))
    tables = {"simulation": {"speed": [1, 9], "dropout": 0.1, "faulty": 0.25, "faults": ["flip_update"]}}
    task = problem.task(rounds=8, devices_per_round=6, batch_size=5, tables=tables)
    alone = run(problem, task).fingerprint
    assert len(threads) == 1
    assert run(problem, task, workers=2).fingerprint == alone
    assert len(threads) == 2  # The last worker is this process.


def test_a_fleet_that_is_never_there_together_ends_with_an_error(tmp_path, monkeypatch):
    monkeypatch.setattr(rehearsal, "MAX_FRUITLESS_DAYS", 1)
    problem = Regression(tmp_path, [5] * 3)
    with pytest.raises(EdgefedError, match=r"Round 1 isn't done after 0 attempts.*Ease \[simulation\]"):
        run(problem, problem.task(tables={"simulation": {"hours_per_day": 0.01}}))


def test_a_range_is_log_uniform():
    settings = SimulationSettings(speed=Span(1, 100))
    speeds = [Traits.of(settings, b"seed", index).steps_per_second for index in range(2000)]
    assert np.quantile(np.log10(speeds), [0, 0.25, 0.5, 1]) == pytest.approx([0, 0.5, 1, 2], abs=0.08)


def test_a_stretch_that_spans_midnight_covers_the_first_morning():
    routine = Routine(22 * HOUR, 8 * HOUR)
    assert [routine.at(hour * HOUR) for hour in (0, 6, 22)] == [
        (True, 6 * HOUR),
        (False, 22 * HOUR),
        (True, 30 * HOUR),
    ]


@pytest.mark.parametrize(
    ("keys", "problem"),
    [
        ({"speed": [10, 1]}, "`speed` must be a number or"),
        ({"speed": [1, 2, 3]}, r"`simulation.speed` must be a number or \[low, high\]"),
        ({"bandwidth": "fast"}, "`simulation.bandwidth` must be a number"),
        ({"faulty": 20, "faults": ["backdoor"]}, "share from 0 to 1"),
        ({"faulty": 0.2}, "needs `faults`"),
        ({"faults": ["flip_label"]}, "Did you mean 'flip_labels'"),
        ({"dropouts": 0.1}, "Did you mean 'dropout'"),
    ],
)
def test_a_bad_table_names_the_key(tmp_path, keys, problem):
    with pytest.raises(EdgefedError, match=problem):
        read_submission(Regression(tmp_path, [5] * 3).task(tables={"simulation": keys}))


def test_submit_says_that_it_ignores_the_table(tmp_path, edgefed):
    task = Regression(tmp_path, [5] * 3).task(tables={"simulation": {"speed": 5}})
    assert "[simulation] is ignored" in edgefed("submit", task, "--dry-run", "--devices", 3)
