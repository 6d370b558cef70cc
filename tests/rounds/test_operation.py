from dataclasses import replace

import numpy as np
import pytest

from coordinator.overview import list_devices
from coordinator.store.tables import State
from coordinator.submission import read_submission
from edge_agent.core.data_spec import DataSpec
from edge_agent.core.masking.exchange import Release, Shares, Upload
from edge_agent.data import Datasets
from edge_agent.device import connection
from edge_agent.state.ledger import Ledger
from tests.tasks import Regression


def test_status_says_how_many_are_eligible_and_why_the_rest_arent(tmp_path, fleet_for):
    problem = Regression(tmp_path, [5] * 8)
    fleet = fleet_for(problem, problem.task(min_devices=6))
    for index, blocker in enumerate(["charging"] * 3 + ["network"]):
        fleet.conditions[index].blockers = (blocker,)
    detail = fleet.idle(60).task.detail
    assert detail == "waiting for devices: 4 of 6 eligible; 3 on battery; 1 not on an allowed network"
    assert not fleet.history(0)


@pytest.mark.parametrize(("kind", "counted"), [(Shares, False), (Upload, True)])
def test_a_device_that_stops_being_eligible_leaves_unless_it_has_uploaded(tmp_path, fleet_for, kind, counted):
    problem = Regression(tmp_path, [5] * 5)
    fleet = fleet_for(problem, problem.task(rounds=2))
    fleet.before_reply(4, kind, lambda _: setattr(fleet.conditions[4], "blockers", ("charging",)), skip=1)
    problem.assert_matches(fleet.run().weights, [range(4 + counted), range(4)])
    assert [entry.outcome for entry in fleet.history(4)] == ["contributed" if counted else "not_eligible"]


def test_tasks_that_want_the_same_devices_take_turns(tmp_path, fleet_for):
    problem = Regression(tmp_path, [5] * 6)
    fleet = fleet_for(problem, problem.task("all", rounds=10))
    small = read_submission(problem.task("few", rounds=1000, devices_per_round=3)).store(fleet.store)
    problem.assert_matches(fleet.run().weights, [range(6)] * 10)
    assert 9 <= fleet.store.tasks.get(small).round <= 11


def test_a_task_takes_only_devices_with_its_labels(tmp_path, fleet_for):
    problem = Regression(tmp_path, [3, 4, 5, 6, 7])
    fleet = fleet_for(problem, problem.task(), submit=False).idle(1)
    for device in fleet.devices[:3]:
        fleet.store.devices.relabel(device.id, add=["+/#", "north"], remove=[])
    fleet.store.devices.relabel(fleet.devices[3].id, add=["north"], remove=[])
    fleet.task_id = read_submission(problem.task(labels=["north", "+/#"])).store(fleet.store)
    problem.assert_matches(fleet.run().weights, [range(3)] * 3)


def test_pausing_resuming_and_extending_lose_no_round(tmp_path, fleet_for):
    problem = Regression(tmp_path, [3, 4, 5])
    fleet = fleet_for(problem, problem.task(rounds=4))
    tasks = fleet.store.tasks

    def pause(_):
        tasks.change(fleet.task_id, while_in=[State.RUNNING], state=State.PAUSED)

    fleet.before_reply(0, Release, pause, skip=3)
    assert fleet.idle(30).task.round == 1
    tasks.change(fleet.task_id, while_in=[State.PAUSED], state=State.RUNNING)
    assert (fleet.run().task.state, fleet.task.round) == ("finished", 4)
    assert tasks.extend(fleet.task, 2) == 6
    problem.assert_matches(fleet.run().weights, [range(3)] * 6)


def test_evaluation_gives_the_mean_and_the_spread_on_held_out_rows(tmp_path, fleet_for):
    problem = Regression(tmp_path, [20, 50, 80, 1])
    fleet = fleet_for(
        problem, problem.task(rounds=5, tables={"data": {"holdout": 0.25}, "evaluation": {"every": 2}})
    ).run()
    evaluations = fleet.store.tasks.evaluations(fleet.task_id)
    assert [(row.round, row.devices) for row in evaluations] == [(2, 3), (4, 3), (5, 3)]
    assert {row.devices for row in fleet.rounds} == {4}  # The last has no row to hold out, but still trains.
    spec, weights = DataSpec("points", holdout=0.25), fleet.weights
    held = [Datasets(folder).load(spec, input_shape=(8,), part="holdout") for folder in problem.devices[:3]]
    losses = [
        np.mean((np.asarray(rows.x) @ weights["weight"].T + weights["bias"] - rows.y) ** 2) for rows in held
    ]
    last = evaluations[-1]
    assert last.loss == pytest.approx(np.average(losses, weights=[len(rows.y) for rows in held]), rel=1e-4)
    assert (last.loss_spread, last.accuracy) == (
        pytest.approx(np.std(losses), abs=0.02 * float(max(losses))),
        None,
    )


def test_a_lost_evaluation_is_never_answered_again_and_training_still_ends(tmp_path, fleet_for):
    problem = Regression(tmp_path, [20] * 3)
    fleet = fleet_for(problem, problem.task(rounds=1, tables={"data": {"holdout": 0.25}}))
    fleet.before_reply(0, Release, lambda _: fleet.restart_coordinator(), skip=2)
    assert fleet.run().task.state == "finished"
    assert [entry.outcome for entry in fleet.history(0)] == ["contributed", "contributed", "already_answered"]


def test_a_revoked_device_is_told_and_the_round_goes_on(tmp_path, fleet_for):
    problem = Regression(tmp_path, [3, 4, 5, 6, 7])
    fleet = fleet_for(problem, problem.task())

    def revoke(_):
        fleet.store.devices.revoke(fleet.devices[4].id)
        fleet.network.coordinator.sync(fleet.network.now)

    fleet.before_reply(4, Upload, revoke)
    problem.assert_matches(fleet.run().weights, [range(4)] * 3)
    fleet.restart(4)
    assert "revoked" in fleet.idle(5).devices[4].connection.refusal


def test_a_copy_of_a_device_is_refused_and_reported_but_a_restart_is_not(tmp_path, fleet_for):
    problem = Regression(tmp_path, [5] * 3)
    fleet = fleet_for(problem, problem.task(), submit=False).idle(1)
    fleet.restart(0)
    assert not any(device["cloned"] for device in list_devices(fleet.idle(1).store))
    original = fleet.devices[0]
    fleet.equipment[0] = replace(fleet.equipment[0], ledger=Ledger(None))
    fleet.restart(0)
    assert "--new-identity" in fleet.idle(1).devices[0].connection.refusal
    assert [device["id"] for device in list_devices(fleet.store) if device["cloned"]] == [original.id]
    for _ in range(3):
        fleet.restart(0)
        assert fleet.idle(1).devices[0].connection.refusal
    fleet.alive[original.id] = original
    fleet.task_id = read_submission(problem.task()).store(fleet.store)
    assert fleet.run().task.state == "finished"


def test_an_agent_of_another_protocol_version_is_told_so(tmp_path, fleet_for, monkeypatch):
    problem = Regression(tmp_path, [5] * 3)
    monkeypatch.setattr(connection, "PROTOCOL_VERSION", 0)
    fleet = fleet_for(problem, problem.task()).idle(1)
    assert "Upgrade the agent" in fleet.devices[0].connection.refusal
