import math
from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pytest

from coordinator.service import Coordinator
from coordinator.simulation.simulate import simulate
from coordinator.submission import read_submission
from edge_agent.core.errors import Reason, SitOut
from edge_agent.core.masking.exchange import Shares, Upload
from edge_agent.core.privacy.accounting import epsilon_for, rho_for
from edge_agent.core.protocol.messages import Decline
from edge_agent.training.trainer import Trainer
from tests.tasks import Regression

DELTA = 1e-6
FAINT = {"epsilon": 1000, "delta": 0.01}


def noised(problem, name="line", *, rounds, tables=None, training=None, **privacy):
    return problem.task(name, rounds=rounds, tables={"privacy": privacy} | (tables or {}), **(training or {}))


def set_policy(fleet, indexes, **changes):
    for index in indexes:
        workshop = fleet.equipment[index].workshop
        workshop = replace(workshop, policy=replace(workshop.policy, **changes))
        fleet.equipment[index] = replace(fleet.equipment[index], workshop=workshop)
        fleet.restart(index)


def spent(fleet, index):
    return epsilon_for(sum(entry.rho for entry in fleet.history(index)), DELTA)


@pytest.mark.parametrize(
    ("noise", "dropouts", "excess"),
    [("distributed", 2, 8 / 7), ("distributed", 0, 10 / 7), ("central", 2, 1)],
)
def test_the_noise_in_a_sum_has_the_promised_variance(tmp_path, fleet_for, noise, dropouts, excess):
    """Of ten devices, two may drop out and one may collude: the other seven's noise must be enough."""
    problem = Regression(tmp_path, [2] * 10, features=400, outputs=100)
    problem.rate = 1e-12
    fleet = fleet_for(problem, noised(problem, rounds=1, epsilon=2, clip=0.5, noise=noise))
    for index in range(dropouts):
        fleet.before_reply(index, Upload, lambda _, index=index: fleet.kill(index))
    (row,) = fleet.run().rounds
    assert (row.devices, row.attempts) == (10 - dropouts, 1)
    # Rounding widens the clip by 3%, and the update gets 95% of the charge.
    promised = (0.5 * 1.032) ** 2 / (2 * 0.95 * rho_for(2, DELTA))
    total = (fleet.weights["weight"] - problem.start) * row.devices
    assert total.var() == pytest.approx(excess * promised, rel=0.02)
    assert abs(total.mean()) < 4 * total.std() / math.sqrt(total.size)


@pytest.mark.parametrize("noise", ["distributed", "central"])
def test_each_device_is_clipped_and_weighs_the_same(tmp_path, fleet_for, noise):
    problem = Regression(tmp_path, [1, 3, 300] * 4, features=4000)
    fleet = fleet_for(problem, noised(problem, rounds=1, clip=0.2, noise=noise, **FAINT)).run()
    updates = []
    for device in range(12):
        weights, _ = problem.fedavg([[device]])
        updates.append(np.append(weights["weight"] - problem.start, weights["bias"]))
    lengths = np.linalg.norm(updates, axis=1, keepdims=True)
    assert lengths.min() < 0.2 < lengths.max()
    expected = np.mean(updates * np.minimum(0.2 / lengths, 1), axis=0)
    found = np.append(fleet.weights["weight"] - problem.start, fleet.weights["bias"])
    assert found @ expected / (expected @ expected) == pytest.approx(1, abs=0.04)


def test_a_shared_sample_is_clipped_after_it_is_drawn_and_still_learns(tmp_path, fleet_for):
    problem = Regression(tmp_path, [200] * 8, features=400, outputs=10)
    tables = {"compression": {"name": "subsample", "fraction": 0.25}}
    fleet = fleet_for(problem, noised(problem, rounds=1, clip=0.05, tables=tables, **FAINT)).run()
    change, toward = fleet.weights["weight"] - problem.start, problem.truth / np.linalg.norm(problem.truth)
    assert np.count_nonzero(change) == pytest.approx(1024, abs=20)
    assert 0.015 < np.vdot(change, toward) < 0.05


def test_the_clip_moves_to_the_median_update_and_survives_a_restart(tmp_path, fleet_for):
    problem = Regression(tmp_path, [30] * 6)
    problem.rate = 1e-3
    weights, _ = problem.fedavg([range(6)])
    typical = np.linalg.norm(np.append(weights["weight"] - problem.start, weights["bias"]))
    task = noised(problem, rounds=24, clip=4 * typical, adaptive_clipping=True, **FAINT)
    fleet = fleet_for(problem, task)
    fleet.run(lambda: fleet.task.round == 8).restart_coordinator()
    clips = [row.clip / typical for row in fleet.run().rounds]
    assert clips[:10] == sorted(clips[:10], reverse=True)
    assert 0.8 < clips[-1] < 1.5


def test_metrics_are_noised_and_charged_and_devices_without_any_dont_skew_them(tmp_path, fleet_for):
    problem = Regression(tmp_path, [200] * 8 + [1] * 4)
    problem.rate = 1e-9
    task = noised(problem, rounds=1, tables={"data": {"holdout": 0.3}}, clip=1e-6, **FAINT)
    fleet = fleet_for(problem, task).run()
    (scored,) = fleet.store.tasks.evaluations(fleet.task_id)
    assert scored.loss == pytest.approx(problem.fedavg([range(8)])[1][0], abs=0.35)
    assert (scored.examples, fleet.rounds[0].examples, scored.devices) == (None, None, 12)
    charges = [(entry.kind, entry.rho) for entry in fleet.history(0)]
    assert charges == [(kind, pytest.approx(rho_for(1000, 0.01) / 2)) for kind in ("training", "evaluation")]


def test_the_least_used_go_first_and_the_worst_device_is_reported(tmp_path, fleet_for):
    problem = Regression(tmp_path, [5] * 12)
    training = {"devices_per_round": 4, "over_selection": 1}
    fleet = fleet_for(problem, noised(problem, rounds=6, training=training, epsilon=3)).run()
    half = epsilon_for(rho_for(3, DELTA) / 2, DELTA)
    assert [row.epsilon for row in fleet.rounds] == pytest.approx([half] * 3 + [3] * 3)
    assert [spent(fleet, index) for index in range(12)] == pytest.approx([3] * 12)


@pytest.mark.parametrize(("devices", "cohort", "rounds"), [(13, 4, 9), (20, 10, 8), (15, 10, 5), (30, 7, 12)])
def test_the_derived_cap_lets_every_round_run_in_full(tmp_path, fleet_for, devices, cohort, rounds):
    problem = Regression(tmp_path, [5] * devices)
    training = {"devices_per_round": cohort}
    task = noised(problem, rounds=rounds, training=training, epsilon=3, noise="central", masking=False)
    assert [row.devices for row in fleet_for(problem, task).run().rounds] == [cohort] * rounds


def test_a_task_stops_cleanly_when_its_devices_have_given_all(tmp_path, fleet_for):
    problem = Regression(tmp_path, [5] * 4)
    fleet = fleet_for(problem, noised(problem, rounds=5, epsilon=3, participations=2))
    fleet.run(lambda: fleet.task.round == 1).restart_coordinator()
    task = fleet.run().task
    assert (task.state, task.round) == ("finished", 2)
    assert "4 devices have no privacy budget left" in task.detail


def test_an_owners_limit_holds_across_tasks(tmp_path, fleet_for):
    problem = Regression(tmp_path, [5] * 4)
    fleet = fleet_for(problem, noised(problem, rounds=4, epsilon=8))
    set_policy(fleet, range(4), epsilon=10)
    assert fleet.run().task.round == 4
    fleet.task_id = read_submission(noised(problem, "again", rounds=4, epsilon=8)).store(fleet.store)
    task = fleet.run().task
    assert (task.state, task.round, task.sat_out) == ("finished", 1, {"no_budget": 4})
    assert 9 < spent(fleet, 0) <= 10


def test_a_device_that_is_only_unplugged_doesnt_count_towards_the_end(tmp_path, fleet_for):
    problem = Regression(tmp_path, [5] * 4)
    fleet = fleet_for(problem, noised(problem, rounds=1, epsilon=8))
    set_policy(fleet, [0], epsilon=1)
    fleet.before_reply(1, Shares, lambda _: Decline(Reason.NOT_ELIGIBLE))
    assert [row.devices for row in fleet.run().rounds] == [3]


def test_a_charge_is_written_before_the_upload_and_never_refunded(tmp_path, fleet_for):
    problem = Regression(tmp_path, [5] * 4)
    fleet, charged = fleet_for(problem, noised(problem, rounds=2, epsilon=3, dropout=0)), []
    fleet.before_reply(0, Upload, lambda _: charged.append(fleet.history(0)[-1].rho) or fleet.kill(0))
    task = fleet.run().task
    assert charged == [pytest.approx(rho_for(3, DELTA) / 2)]
    assert (task.state, task.round) == ("finished", 1)
    assert [fleet.rounds[0].epsilon, spent(fleet, 1)] == pytest.approx([3, 3])


@pytest.mark.parametrize(
    "x", [np.full((5, 8), np.nan), np.full((5, 8), 1e30), np.zeros((0, 8))], ids=["nan", "huge", "empty"]
)
def test_a_device_with_unusable_data_sends_noise_like_any_other(tmp_path, fleet_for, x):
    problem = Regression(tmp_path, [5] * 4)
    np.savez(problem.devices[0] / "points.npz", x=np.float32(x), y=np.ones((len(x), 2), np.float32))
    fleet = fleet_for(problem, noised(problem, rounds=1, epsilon=3)).run()
    assert (fleet.rounds[0].devices, fleet.task.sat_out) == (4, {})
    assert fleet.history(0)[0].bytes_up == fleet.history(1)[0].bytes_up
    assert np.isfinite(fleet.weights["weight"]).all()


@pytest.mark.parametrize(
    "fault",
    [SitOut(Reason.WRONG_SHAPE, "a token too high"), SitOut(Reason.POLICY, "many rows"), ZeroDivisionError()],
    ids=repr,
)
def test_no_fault_that_rows_can_cause_is_told(tmp_path, fleet_for, monkeypatch, fault):
    problem = Regression(tmp_path, [5] * 3)
    monkeypatch.setattr(Trainer, "fit", Mock(side_effect=fault))
    fleet = fleet_for(problem, noised(problem, rounds=1, epsilon=3)).idle(60)
    assert ([row.devices for row in fleet.rounds], fleet.task.sat_out) == ([3], {})


@pytest.mark.parametrize(("features", "outputs"), [(9, 2), (8, 3)])
def test_a_wrong_shape_is_told_whatever_the_values_and_costs_nothing(tmp_path, fleet_for, features, outputs):
    problem = Regression(tmp_path, [5] * 5)
    for device, value in zip(problem.devices, [1, np.inf], strict=False):
        x = np.ones((5, features), np.float32)
        x[0] = value
        np.savez(device / "points.npz", x=x, y=np.ones((5, outputs), np.float32))
    fleet = fleet_for(problem, noised(problem, rounds=1, epsilon=3)).run()
    assert fleet.task.sat_out == {"wrong_shape": 2}
    assert spent(fleet, 0) == spent(fleet, 1) == 0


@pytest.mark.parametrize(
    ("devices", "tables"),
    [
        (6, {}),
        (6, {"privacy": {"epsilon": 4}, "data": {"holdout": 0.2}}),
        (6, {"privacy": {"epsilon": 4, "noise": "central"}}),
    ],
)
def test_skipping_the_cryptography_changes_no_bit(tmp_path, devices, tables):
    problem = Regression(tmp_path, [20] * devices, features=200, outputs=50)
    submission = read_submission(problem.task(rounds=5, devices_per_round=4, tables=tables))
    real, quick = (
        simulate(submission, problem.data, tmp_path / str(skip), seed=7, workers=1, skip_crypto=skip)
        for skip in (False, True)
    )
    assert (tmp_path / "False/model.onnx").read_bytes() == (tmp_path / "True/model.onnx").read_bytes()
    assert (real["loss"], real["epsilon"]) == (quick["loss"], quick["epsilon"])
    assert real["bytes_up"] > quick["bytes_up"]


def test_a_cohort_on_the_sparse_graph_sums_exactly_despite_dropouts(tmp_path, fleet_for):
    problem = Regression(tmp_path, [3] * 130)
    tables = {"privacy": {"dropout": 0.03, "colluders": 0.01}, "compression": {"name": "none"}}
    fleet = fleet_for(problem, problem.task(rounds=1, tables=tables))
    neighbours = []
    fleet.before_reply(9, Shares, lambda shares: neighbours.append(len(shares.by_recipient)))
    for index in range(3):
        fleet.before_reply(index, Upload, lambda _, index=index: fleet.kill(index), skip=1)
    problem.assert_matches(fleet.run().weights, [range(3, 130)])
    assert neighbours[0] < 30


def test_a_real_coordinator_wont_talk_to_a_device_that_skips_the_cryptography(tmp_path, fleet_for):
    problem = Regression(tmp_path, [5] * 4)
    fleet = fleet_for(problem, problem.task())
    fleet.equipment[0] = replace(fleet.equipment[0], skips_crypto=True)
    fleet.restart(0)
    assert [bool(device.connection.session) for device in fleet.idle(60).devices] == [False, True, True, True]


def test_a_real_device_wont_talk_to_a_coordinator_that_skips_the_cryptography(tmp_path, fleet_for):
    problem = Regression(tmp_path, [5] * 4)
    fleet = fleet_for(problem, problem.task())
    fleet.network.coordinator = Coordinator(fleet.home, fleet.store, fleet.entropy, skip_crypto=True)
    assert not any(device.connection.session for device in fleet.idle(60).devices)
    fleet.restart_coordinator()
    assert fleet.run().task.state == "finished"
