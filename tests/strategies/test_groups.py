"""Strategies whose steps take several masked groups, when things go wrong."""

from dataclasses import replace

import numpy as np
import pytest

from coordinator import simulate
from coordinator.strategies.combining import Buffer
from coordinator.strategies.presets import median_of_means
from edge_agent.core.errors import EdgefedError
from edge_agent.core.learning.lesson import blend
from edge_agent.core.masking.exchange import Upload
from tests.rounds.test_training import rubbish
from tests.tasks import Regression

FEDBUFF, MEDIAN_OF_MEANS = {"strategy": {"name": "fedbuff"}}, {"strategy": {"name": "median_of_means"}}
SCORED = {"data": {"holdout": 0.3}, "evaluation": {"every": 2}}


def test_fedbuffs_last_model_is_scored_by_the_whole_cohort(tmp_path):
    problem = Regression(tmp_path, [20] * 9)
    task = problem.task(rounds=1, tables=FEDBUFF | SCORED | {"simulation": {"speed": [0.1, 1]}})
    summary = simulate(task, problem.data, tmp_path / "run", seed=1, workers=1, quiet=True)
    assert summary["evaluation"]["devices"] == 9


@pytest.mark.parametrize("rounds", [3, 5], ids=["at the end", "before a restart"])
def test_fedbuff_undoes_a_wreck_that_a_stale_update_has_followed(tmp_path, fleet_for, monkeypatch, rounds):
    combine = Buffer.combine

    def wreck_the_second(self, parts, version):
        average = combine(self, parts, version)
        return replace(average, updates={0: blend((1e4 if version == 1 else 1, average.updates[0]))})

    monkeypatch.setattr(Buffer, "combine", wreck_the_second)
    problem = Regression(tmp_path, [20] * 9)
    fleet = fleet_for(problem, problem.task(rounds=rounds, tables=FEDBUFF))
    fleet.run(lambda: fleet.task.round >= 3)
    if rounds > 3:
        fleet.restart_coordinator()
    assert fleet.run().task.state == "finished"
    assert fleet.rounds[1].undone
    assert np.abs(fleet.weights["weight"]).max() < 5


@pytest.mark.parametrize("strategy", [FEDBUFF, MEDIAN_OF_MEANS], ids=["fedbuff", "median_of_means"])
def test_a_task_outlives_a_dropout_a_pause_and_an_extension(tmp_path, fleet_for, strategy):
    problem = Regression(tmp_path, [20] * 10)
    fleet = fleet_for(problem, problem.task(rounds=4, tables=strategy | SCORED))
    tasks = fleet.store.tasks
    fleet.before_reply(0, Upload, lambda _: fleet.kill(0))
    fleet.run(lambda: fleet.task.round >= 1)
    tasks.change(fleet.task_id, while_in=["running"], state="paused")
    fleet.idle(2)
    tasks.change(fleet.task_id, while_in=["paused"], state="running")
    assert fleet.run().task.state == "finished"
    tasks.extend(fleet.task, 1)
    assert (fleet.run().task.state, fleet.task.round) == ("finished", 5)
    assert tasks.evaluations(fleet.task_id)[-1].round == 5


def test_median_of_means_does_without_a_group_whose_sum_is_rubbish(tmp_path, fleet_for):
    problem = Regression(tmp_path, [20] * 12)
    fleet = fleet_for(problem, problem.task(rounds=2, over_selection=1, tables=MEDIAN_OF_MEANS))
    fleet.before_reply(0, Upload, rubbish, times=99)
    assert fleet.run().task.state == "finished"
    assert [row.devices for row in fleet.rounds] == [9, 9]


def test_a_simulation_stops_once_too_few_are_left_for_three_groups(tmp_path):
    problem = Regression(tmp_path, [20] * 9)
    (problem.devices[0] / "points.npz").unlink()
    with pytest.raises(EdgefedError, match=r"needs 9 devices, and 8 can take part.*no_dataset"):
        simulate(problem.task(tables=MEDIAN_OF_MEANS), problem.data, tmp_path / "run", seed=1, workers=1)


def test_a_group_of_devices_that_always_diverge_undoes_nothing(tmp_path, fleet_for):
    problem = Regression(tmp_path, [20] * 12)
    for device, (x, y) in zip(problem.devices[:3], problem.examples, strict=False):
        np.savez(device / "points.npz", x=1e30 * x, y=y)
    fleet = fleet_for(problem, problem.task(rounds=3, tables=MEDIAN_OF_MEANS))
    for version in (1, 2):
        fleet.run(lambda version=version: fleet.task.round == version)
        for index in range(3):
            fleet.restart(index)  # So that they are asked again at once.
    assert fleet.run().task.state == "finished"
    assert not any(row.undone for row in fleet.rounds)


def test_a_rule_that_never_gives_a_finite_model_pauses_the_task(tmp_path, fleet_for, monkeypatch):
    monkeypatch.setattr(median_of_means, "coordinate_median", lambda updates: updates[0] * np.nan)
    problem = Regression(tmp_path, [20] * 9)
    fleet = fleet_for(problem, problem.task(tables=MEDIAN_OF_MEANS)).run(seconds=10)
    assert fleet.task.state == "paused"
    assert "NaN" in fleet.task.detail


def test_a_leaver_is_not_replaced_by_a_device_that_has_been_in_a_later_group(tmp_path, capsys):
    problem = Regression(tmp_path, [40, 90] * 9)
    tables = {"strategy": {"name": "fedbuff"}, "simulation": {"speed": [1, 20], "dropout": 0.3}}
    task = problem.task(rounds=20, devices_per_round=9, batch_size=10, learning_rate=0.01, tables=tables)
    simulate(task, problem.data, tmp_path / "run", seed=1, workers=1, skip_crypto=True, quiet=True)
    assert "stale_round" not in capsys.readouterr().err
