import numpy as np
import pytest

from edge_agent.core.masking.exchange import Upload
from tests.tasks import Regression

ROWS = [1, 7, 30, 12, 200]
EVERYONE = range(len(ROWS))


@pytest.mark.parametrize("masking", [True, False])
def test_rounds_equal_fedavg_weighted_by_example_count(tmp_path, fleet_for, masking):
    problem = Regression(tmp_path, ROWS)
    fleet = fleet_for(problem, problem.task(rounds=6, tables={"privacy": {"masking": masking}})).run()
    problem.assert_matches(fleet.weights, [EVERYONE] * 6)
    assert [row.loss for row in fleet.rounds] == pytest.approx(problem.fedavg([EVERYONE] * 6)[1], rel=1e-4)
    assert {(row.devices, row.examples, row.attempts) for row in fleet.rounds} == {(5, 250, 1)}


def test_no_compression_keeps_float32_precision_on_a_large_model(tmp_path, fleet_for):
    problem = Regression(tmp_path, ROWS, features=400, outputs=50)
    fleet = fleet_for(problem, problem.task(tables={"compression": {"name": "none"}})).run()
    problem.assert_matches(fleet.weights, [EVERYONE] * 3)


@pytest.mark.parametrize("rows", [[100] * 3, [100] * 10, [1, 1, 1000], [20] * 40], ids=len)
def test_the_default_learns_as_well_from_a_third_of_the_bytes(tmp_path, fleet_for, rows):
    problem = Regression(tmp_path, rows, features=400, outputs=250)
    fleet = fleet_for(problem, problem.task(rounds=8)).run()
    expected = problem.fedavg([range(len(rows))] * 8)[1]
    assert [row.loss for row in fleet.rounds] == pytest.approx(expected, rel=0.03)
    assert max(row.bytes_up for row in fleet.rounds) < len(rows) * 4 * 100_250 / (
        3 if len(rows) <= 10 else 2.5
    )


def test_both_ends_count_the_same_bytes(tmp_path, fleet_for):
    problem = Regression(tmp_path, ROWS, features=400, outputs=100)
    fleet = fleet_for(problem, problem.task()).run()
    for key in ("bytes_up", "bytes_down"):
        by_devices = sum(getattr(entry, key) for index in EVERYONE for entry in fleet.history(index))
        assert sum(getattr(row, key) for row in fleet.rounds) == pytest.approx(by_devices, rel=0.001)


def test_more_are_invited_than_needed_and_all_get_a_turn(tmp_path, fleet_for):
    problem = Regression(tmp_path, [5] * 12)
    fleet = fleet_for(problem, problem.task(rounds=25, devices_per_round=4)).run()
    assert {len(cohort) for cohort in fleet.cohorts()} == {4}
    assert set().union(*fleet.cohorts()) == set(range(12))
    assert sum(len(fleet.history(index)) for index in range(12)) == 25 * 6
    problem.assert_matches(fleet.weights, fleet.cohorts())


@pytest.mark.parametrize("factor", [300, 1 / 3000])
def test_a_sudden_change_of_scale_costs_one_retry_and_is_never_applied(tmp_path, fleet_for, factor):
    problem = Regression(tmp_path, [50] * 4, features=200, outputs=50)
    problem.rate /= 1e5
    fleet = fleet_for(problem, problem.task(rounds=6, tables={"compression": {"name": "quantize"}}))
    fleet.run(lambda: fleet.task.round == 4)
    before = fleet.weights["weight"]
    for device, (x, y) in zip(problem.devices, problem.examples, strict=True):
        fitted = x @ before.T + fleet.weights["bias"]
        np.savez(device / "points.npz", x=x, y=fitted + factor * (y - fitted))
    fleet.run(lambda: fleet.task.round == 5)
    assert [row.attempts for row in fleet.rounds] == [1, 1, 1, 1, 2 + fleet.rounds[3].undone]
    assert fleet.rounds[3].undone == (factor > 1)  # The loss leaps, just as it would after a wreck.
    usual_step = np.linalg.norm(before - problem.start) / 4
    assert np.linalg.norm(fleet.weights["weight"] - before) < 1.1 * max(factor, 0.01) * usual_step
    assert fleet.run().task.state == "finished"


def test_an_update_confined_to_a_few_values_still_gets_through(tmp_path, fleet_for):
    problem = Regression(tmp_path, [20] * 3, features=100_000, outputs=1)
    problem.rate = 0.1
    for device, (x, y) in zip(problem.devices, problem.examples, strict=True):
        x[:, 1:] = 0
        y[:] = 3 * x[:, :1]
        np.savez(device / "points.npz", x=x, y=y)
    fleet = fleet_for(problem, problem.task(rounds=12)).run()
    assert fleet.weights["weight"][0, 0] == pytest.approx(
        problem.fedavg([range(3)] * 12)[0]["weight"][0, 0], rel=0.01
    )
    assert sum(row.attempts for row in fleet.rounds) <= 13


def test_an_update_of_zero_changes_nothing(tmp_path, fleet_for):
    problem = Regression(tmp_path, [5] * 3, features=200, outputs=50)
    for device in problem.devices:
        np.savez(device / "points.npz", x=np.zeros((5, 200)), y=np.zeros((5, 50)))
    fleet = fleet_for(problem, problem.task(rounds=6)).run()
    assert [row.attempts for row in fleet.rounds] == [1] * 6
    assert (fleet.weights["weight"] == problem.start).all()


def rubbish(upload):
    return Upload([np.random.default_rng(0).bytes(len(ring)) for ring in upload.rings])


@pytest.mark.parametrize("skip", [0, 1])
def test_an_upload_of_rubbish_costs_a_retry(tmp_path, fleet_for, skip):
    problem = Regression(tmp_path, ROWS)
    fleet = fleet_for(problem, problem.task())
    fleet.before_reply(0, Upload, rubbish, skip=skip)
    assert [row.attempts for row in fleet.run().rounds] == [2, 1, 1]
    problem.assert_matches(fleet.weights, [EVERYONE] * 3)


def test_endless_rubbish_pauses_the_task_with_the_reason(tmp_path, fleet_for):
    problem = Regression(tmp_path, ROWS)
    fleet = fleet_for(problem, problem.task())
    fleet.before_reply(0, Upload, rubbish, times=99)
    assert (fleet.run().task.state, fleet.task.round) == ("paused", 0)
    assert "discarded" in fleet.task.detail


@pytest.mark.parametrize(
    ("arrays", "reason"),
    [
        (None, "no_dataset"),
        ({"x": np.zeros((4, 9)), "y": np.zeros((4, 2))}, "wrong_shape"),
        ({"x": np.zeros((0, 8)), "y": np.zeros((0, 2))}, "no_rows"),
        ({"x": np.full((4, 8), np.inf), "y": np.zeros((4, 2))}, "data_not_finite"),
        ({"x": np.full((4, 8), 1e30), "y": np.zeros((4, 2))}, "update_not_finite"),
    ],
)
def test_a_device_whose_data_doesnt_fit_sits_out_with_a_code(tmp_path, fleet_for, arrays, reason):
    problem = Regression(tmp_path, ROWS)
    (problem.devices[0] / "points.npz").unlink()
    if arrays:
        np.savez(problem.devices[0] / "points.npz", **arrays)
    fleet = fleet_for(problem, problem.task()).run()
    assert fleet.task.sat_out == {reason: 1}
    assert fleet.history(0)[0].outcome == reason
    assert fleet.history(0)[0].shared == "nothing"
    problem.assert_matches(fleet.weights, [range(1, 5)] * 3)


def test_devices_that_sit_out_are_replaced_within_the_round(tmp_path, fleet_for):
    problem = Regression(tmp_path, [5] * 20)
    for device in problem.devices[4:]:
        (device / "points.npz").unlink()
    fleet = fleet_for(problem, problem.task(rounds=1, devices_per_round=4)).run()
    assert (fleet.cohorts(), fleet.rounds[0].attempts) == ([[0, 1, 2, 3]], 1)


def test_a_diverging_task_stores_only_finite_models_and_says_why_it_pauses(tmp_path, fleet_for):
    problem = Regression(tmp_path, ROWS)
    fleet = fleet_for(problem, problem.task(rounds=100, learning_rate=1e4)).run(seconds=30)
    assert 0 < fleet.task.round < 100
    assert all(np.isfinite(tensor).all() for tensor in fleet.weights.values())
    assert (fleet.task.state, fleet.weights["weight"].tolist()) == ("paused", problem.start.tolist())
    assert "lower `learning_rate`" in fleet.task.detail
