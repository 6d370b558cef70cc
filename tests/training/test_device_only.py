"""Training with only what a device installs: these tests import neither onnx nor torch."""

import os
import subprocess
import sys
from dataclasses import replace

import msgpack
import numpy as np
import pytest

from edge_agent.core.errors import EdgefedError, Reason, SitOut
from edge_agent.core.interface import Port
from edge_agent.core.plan import Plan, pack_plan_file
from edge_agent.core.scoring import Scoring
from edge_agent.training.trainer import Trainer
from edge_agent.training.vetting import vet_graph
from tests.training.wire import field, model, nested, varint

FORWARD = ["scores Gemm features state_0"]
BACKWARD = [
    "errors Sub scores targets",
    "shares Mul errors target_weights",
    "loss Gemm errors shares transA=1",
    "weighted Add shares shares",
    "gradient Gemm features weighted transA=1",
    "step Mul gradient learning_rate",
    "next_state_0 Sub state_0 step",
]
INPUTS = ["features", "targets", "state_0"]
STEP = model(FORWARD + BACKWARD, [*INPUTS, "target_weights", "learning_rate"], ["loss", "next_state_0"])
REGRESSION = Plan(
    shapes={"w": (3, 1)},
    inputs=(Port("x", "float32", (None, 3)),),
    output_shape=(1,),
    scoring=Scoring("mse", (1,)),
    batch_size=4,
    memory_bytes=0,
    step_graphs={"all": STEP},
    forward_graph=model([*FORWARD, "output Identity scores"], INPUTS, ["output", "scores"]),
)


@pytest.fixture
def plan_file(tmp_path):
    path = tmp_path / "regression.plan"
    path.write_bytes(pack_plan_file(REGRESSION, {"w": np.zeros((3, 1), np.float32)}))
    return path


@pytest.mark.parametrize("threads", [1, 2])
def test_a_regression_finds_its_coefficients(plan_file, threads):
    x = np.random.default_rng(0).normal(size=(50, 3))
    y = x @ [1, -2, 3]
    trainer = Trainer(plan_file, threads=threads)
    trainer.fit(x, y, epochs=20, learning_rate=0.1, seed=0)
    np.testing.assert_allclose(trainer.weights()["w"][:, 0], [1, -2, 3], atol=1e-4)
    np.testing.assert_allclose(trainer.predict(x)[:, 0], y, atol=1e-3)
    assert trainer.evaluate(x, y + 2).loss == pytest.approx(4, abs=1e-3)


def test_the_runtime_is_imported_late_with_telemetry_off_and_without_onnx_or_torch(plan_file):
    script = f"""
import os, sys
seen = []
def watch(event, arguments):
    if event == "import" and arguments[0].startswith("onnxruntime"):
        seen.append(os.environ.get("ORT_DISABLE_TELEMETRY"))
sys.addaudithook(watch)
from edge_agent import Trainer
assert not seen
Trainer({str(plan_file)!r}).fit([[1, 2, 3]], [1], learning_rate=0.1)
assert set(seen) == {{"1"}} and not {{"onnx", "torch"}} & set(sys.modules)
"""
    environment = {name: value for name, value in os.environ.items() if name != "ORT_DISABLE_TELEMETRY"}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)


def test_a_device_without_the_runtime_sits_out(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    with pytest.raises(SitOut, match="pip install") as caught:
        Trainer(REGRESSION)
    assert caught.value.reason is Reason.NO_RUNTIME


def test_a_plan_survives_its_encoding_and_a_newer_one_is_named():
    assert Plan.from_bytes(REGRESSION.to_bytes()) == REGRESSION
    with pytest.raises(EdgefedError, match="format 99"):
        Plan.from_bytes(msgpack.packb({"version": 99, "body": b"anything"}))
    with pytest.raises(EdgefedError):
        Plan.from_bytes(REGRESSION.to_bytes()[:-1])


def test_a_missing_or_damaged_plan_file_is_named(plan_file):
    with pytest.raises(EdgefedError, match="Can't read the plan"):
        Trainer(plan_file.with_suffix(".absent"))
    plan_file.write_bytes(plan_file.read_bytes()[:-1])
    with pytest.raises(EdgefedError, match=r"regression\.plan is not a plan"):
        Trainer(plan_file)


@pytest.mark.parametrize(
    "change",
    [
        {"step_graphs": {"all": b""}},
        {"step_graphs": {"all": model(["y Affine x"], ["x"], ["y"])}},
        {"shapes": {"w": (2, 1)}},
    ],
    ids=["empty", "non-standard", "inconsistent"],
)
def test_a_plan_that_does_not_run_sits_out(change):
    def train(plan):
        trainer = Trainer(plan)
        trainer.set_weights({"w": np.zeros(plan.shapes["w"])})
        trainer.fit([[1, 2, 3]], [1], learning_rate=0.1)

    with pytest.raises(SitOut) as caught:
        train(replace(REGRESSION, **change))
    assert caught.value.reason is Reason.BAD_PLAN


@pytest.mark.parametrize(
    "graph",
    [
        STEP[:-1],
        b"\xff" * 11,
        b"\x0b",
        varint(1 << 32 | 58) + b"\0",
        nested([7, *[1, 5, 6] * 30], b""),
    ],
    ids=["cut short", "endless number", "group", "oversized tag", "deep"],
)
def test_a_malformed_graph_is_refused(graph):
    with pytest.raises(SitOut, match=r"malformed|deeply"):
        vet_graph(graph)


def test_a_second_graph_field_is_vetted_too():
    """Protobuf merges a repeated message into the first."""
    with pytest.raises(SitOut, match="domain"):
        vet_graph(STEP + nested([7, 1], field(7, "com.microsoft")))
