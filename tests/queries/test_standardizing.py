"""`[training] standardize` against numpy on the pooled rows."""

import numpy as np
import onnx
import onnxruntime
import pytest

from coordinator.results import write_results
from coordinator.store.tasks import settings_of
from edge_agent.core.masking.exchange import Release, Shares
from tests.queries.fleets import write_devices
from tests.rounds.memory_fleet import MemoryFleet
from tests.tasks import linear_model

TASK = """
name = "line"
[model]
file = "model.onnx"
loss = "mse"
[data]
name = "log"
features = ["pressure", "dose", "constant"]
label = "y"
[training]
rounds = 12
devices_per_round = 3
batch_size = 10
learning_rate = 0.1
standardize = true
"""
X = np.random.default_rng(0).normal([101_000, 0.002, 7], [900, 0.0005, 0], (4, 30, 3))
Y = (X[..., 0] - 101_000) / 900 - (X[..., 1] - 0.002) / 0.0005


@pytest.fixture
def fleet(tmp_path):
    sites = np.dstack([X, Y]).tolist()
    files = ["pressure,dose,constant,y\n" + "".join(f"{str(row)[1:-1]}\n" for row in rows) for rows in sites]
    onnx.save(linear_model(np.zeros((1, 3))), tmp_path / "model.onnx")
    (tmp_path / "task.toml").write_text(TASK)
    with MemoryFleet(
        tmp_path / "home", write_devices(tmp_path / "data", files), tmp_path / "task.toml"
    ) as fleet:
        yield fleet


def test_the_saved_model_takes_raw_features(fleet, tmp_path):
    write_results(fleet.run().store, fleet.task_id, tmp_path / "run")
    data, pooled = settings_of(fleet.task).data, X.reshape(-1, 3)
    assert data.mean == pytest.approx(pooled.mean(axis=0))
    assert data.scale == pytest.approx([*pooled.std(axis=0)[:2], 1])
    session = onnxruntime.InferenceSession(tmp_path / "run/model.onnx")
    (predicted,) = session.run(None, {"x": pooled.astype(np.float32)})
    np.testing.assert_allclose(predicted.ravel(), Y.ravel(), atol=0.02)


def test_a_restart_does_not_ask_for_the_means_again(fleet):
    fleet.run(lambda: fleet.task.round > 0).restart_coordinator()
    assert fleet.run().task.state == "finished"
    assert [entry.kind for entry in fleet.history(0)].count("standardizing") == 1


def test_a_round_lost_before_unmasking_is_tried_again(fleet):
    fleet.before_reply(0, Shares, lambda _: fleet.restart_coordinator())
    assert fleet.run().task.state == "finished"


def test_a_round_lost_after_unmasking_pauses_the_task_and_says_why(fleet):
    fleet.before_reply(0, Release, lambda _: fleet.restart_coordinator())
    assert fleet.run(seconds=60).task.state == "paused"
    assert "submit it again" in fleet.task.detail
