"""The coordinator dies just before, and just after, each commit that it makes."""

from contextlib import contextmanager
from itertools import count

import numpy as np
import pytest
from sqlalchemy import event

from coordinator.store.outage import Outage
from coordinator.store.sessions import Sessions
from tests.rounds.memory_fleet import MemoryFleet
from tests.tasks import Regression

EXACT = {"compression": {"name": "none"}}


def run_dying(fleet, monkeypatch, *, committed):
    """Its first life ends at its first commit, its second at its second, and so on. Returns the deaths."""
    begin = Sessions.begin
    for life in range(1, 100):
        commits = count(1)

        @contextmanager
        def fatal(sessions):
            dies = next(commits) == life  # noqa: B023
            with begin(sessions) as session:
                yield session
                if dies and not committed:
                    raise Outage
            if dies:
                raise Outage

        try:
            with monkeypatch.context() as patch:
                patch.setattr(Sessions, "begin", fatal)
                fleet.run()
            return life - 1
        except Outage:
            fleet.restart_coordinator()
    return pytest.fail("The task never ended.")


@pytest.mark.parametrize("committed", [False, True])
def test_the_model_and_optimiser_end_as_if_nothing_had_happened(
    tmp_path, store, fleet_for, monkeypatch, committed
):
    problem = Regression(tmp_path, [3, 4, 5])
    task = problem.task(rounds=10, tables=EXACT | {"strategy": {"name": "fedadam"}})
    fleet = fleet_for(problem, task)
    assert run_dying(fleet, monkeypatch, committed=committed) >= 4
    assert [row.round for row in fleet.rounds] == list(range(1, 11))
    with MemoryFleet(tmp_path / "calm", problem.devices, task) as calm:
        for name, expected in calm.run().weights.items():
            np.testing.assert_allclose(fleet.weights[name], expected, atol=1e-5)


@pytest.mark.parametrize("committed", [False, True])
def test_no_upload_goes_uncounted_in_the_privacy_spend(tmp_path, store, fleet_for, monkeypatch, committed):
    problem = Regression(tmp_path, [5] * 6)
    fleet = fleet_for(problem, problem.task(rounds=8, tables={"privacy": {"epsilon": 4.0, "delta": 1e-5}}))
    assert run_dying(fleet, monkeypatch, committed=committed) >= 4
    spends = store.tasks.spends(fleet.task_id)
    for index, device in enumerate(fleet.devices):
        assert 0 < sum(entry.rho > 0 for entry in fleet.history(index)) <= spends[device.id]


def test_a_full_disk_stores_no_part_of_a_round_and_is_known_to_be_full(tmp_path, fleet_for):
    problem = Regression(tmp_path, [3, 4, 5], features=300, outputs=100)
    fleet = fleet_for(problem, problem.task(tables=EXACT))
    engine = fleet.store.engine

    def forbid_growth(connection, *_):
        connection.execute("PRAGMA max_page_count = 1")

    event.listen(engine, "checkout", forbid_growth)
    for attempt in (fleet.run, fleet.store.files.require_room):
        with pytest.raises(Outage, match="is full"):
            attempt()
    assert (fleet.task.state, fleet.task.round, fleet.rounds) == ("running", 0, [])
    event.remove(engine, "checkout", forbid_growth)
    engine.dispose()
    fleet.store.files.require_room()
    fleet.restart_coordinator()
    problem.assert_matches(fleet.run().weights, [range(3)] * 3)
