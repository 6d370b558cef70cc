"""The trainer's handling of data and state, on compiled plans."""

import subprocess
import sys
import tracemalloc

import numpy as np
import pytest

from edge_agent.core.errors import EdgefedError, Reason, SitOut
from edge_agent.training.trainer import Trainer

onnx = pytest.importorskip("onnx")
compile_model = pytest.importorskip("coordinator.compiler").compile_model

X = np.random.default_rng(0).normal(size=(11, 4)).astype(np.float32)
Y = np.arange(11) % 3


def linear(shape=(4,), outputs=3, loss="cross_entropy", batch_size=4, **options):
    model = onnx.parser.parse_model(
        f"""<ir_version: 10, opset_import: ["": 21]>
        model (float[n, {", ".join(map(str, shape))}] x) => (float[n, {outputs}] y)
        {{ rows = Flatten(x) y = Gemm(rows, w) }}"""
    )
    weight = np.random.default_rng(1).normal(size=(np.prod(shape), outputs)).astype(np.float32)
    model.graph.initializer.append(onnx.numpy_helper.from_array(weight, "w"))
    return compile_model(model.SerializeToString(), loss=loss, batch_size=batch_size, **options)


def start(compiled):
    trainer = Trainer(compiled.plan)
    trainer.set_weights(compiled.weights)
    return trainer


def trained(compiled, x=X, y=Y, **options):
    trainer = start(compiled)
    trainer.fit(x, y, **{"learning_rate": 0.1, "shuffle": False, **options})
    return trainer.weights()["w"]


def changed(array, value):
    array = array.astype(np.float64)
    array[-1] = value
    return array


@pytest.mark.parametrize(
    ("x", "y", "reason", "message"),
    [
        (X[:0], Y[:0], Reason.NO_ROWS, "no rows"),
        (X[:, :3], Y, Reason.WRONG_SHAPE, r"\(3,\).*\(4,\)"),
        (X, Y[:5], Reason.WRONG_SHAPE, "11 rows and y has 5"),
        (X, np.eye(3)[Y], Reason.WRONG_SHAPE, "rows of y"),
        ([[1, 2], [3]], [0, 1], Reason.WRONG_SHAPE, "differ in length"),
        (X.astype(str), Y, Reason.WRONG_SHAPE, "real numbers"),
        (X, Y.astype(str), Reason.BAD_LABELS, "real numbers"),
        (X, Y + 1, Reason.BAD_LABELS, r"y\[2\] is 3.*0 to 2"),
        (X, Y - 1, Reason.BAD_LABELS, r"y\[0\] is -1"),
        (X, changed(Y, 0.5), Reason.BAD_LABELS, "whole numbers"),
        (X, changed(Y, np.nan), Reason.DATA_NOT_FINITE, r"y\[10\]"),
        (changed(X, np.nan), Y, Reason.DATA_NOT_FINITE, r"x\[10\]"),
        (changed(X, 1e300), Y, Reason.DATA_NOT_FINITE, r"x\[10\]"),
    ],
)
def test_data_that_does_not_fit_sits_out_and_changes_nothing(x, y, reason, message):
    compiled = linear()
    trainer = start(compiled)
    with pytest.raises(SitOut, match=message) as caught:
        trainer.fit(x, y, learning_rate=0.1)
    assert caught.value.reason is reason
    np.testing.assert_array_equal(trainer.weights()["w"], compiled.weights["w"])


def test_targets_are_never_broadcast_and_probabilities_are_in_range():
    with pytest.raises(SitOut, match="rows of y"):
        trained(linear(loss="mse"))
    with pytest.raises(SitOut, match="between 0 and 1"):
        trained(linear(outputs=1, loss="binary_cross_entropy"))


@pytest.mark.parametrize("options", [{}, {"outputs": 1, "loss": "binary_cross_entropy"}])
def test_any_numeric_type_and_a_column_of_labels_train_alike(options):
    compiled, x, y = linear(**options), np.abs(X * 3).astype(np.uint8), Y % 2
    expected = trained(compiled, x.astype(np.float32), y)
    for features, labels in [(x, y[:, None]), (x.astype(">f8"), y.astype(float)), (x.tolist(), y == 1)]:
        np.testing.assert_array_equal(trained(compiled, features, labels), expected)


@pytest.mark.parametrize(
    ("found", "wanted", "fits"),
    [
        ((4, 4), (16,), True),
        ((4, 4), (1, 4, 4), True),
        ((16,), (1, 4, 4), True),
        ((), (1,), True),
        ((2, 8), (8, 2), False),
        ((4, 4, 3), (3, 4, 4), False),
        ((48,), (3, 4, 4), False),
    ],
)
def test_rows_are_reshaped_only_when_that_cannot_be_a_transposition(found, wanted, fits):
    compiled, x = linear(wanted), np.random.default_rng(0).random((11, *found))
    if fits:
        np.testing.assert_array_equal(trained(compiled, x), trained(compiled, x.reshape(11, *wanted)))
    else:
        with pytest.raises(SitOut, match="Transpose or reshape"):
            trained(compiled, x)


def test_shuffling_follows_the_seed_and_keeps_rows_with_their_labels():
    small, whole = linear(), linear(batch_size=20)
    np.testing.assert_array_equal(trained(small, shuffle=True, seed=1), trained(small, shuffle=True, seed=1))
    assert not np.allclose(trained(small, shuffle=True, seed=1), trained(small, shuffle=True, seed=2))
    np.testing.assert_allclose(trained(whole, shuffle=True, seed=1), trained(whole), atol=1e-6)


def test_momentum_carries_on_until_the_weights_are_set():
    compiled = linear(momentum=0.9)
    trainer = start(compiled)
    for _ in range(3):
        trainer.fit(X, Y, learning_rate=0.1, shuffle=False)
    kept = trainer.weights()
    trainer.set_weights(compiled.weights)
    trainer.fit(X, Y, learning_rate=0.1, shuffle=False)
    np.testing.assert_array_equal(kept["w"], trained(compiled, epochs=3))
    np.testing.assert_array_equal(trainer.weights()["w"], trained(compiled))


def test_a_checkpoint_stops_training_between_steps():
    compiled = linear()
    trainer = start(compiled)

    def stop_once_moved():
        if (trainer.weights()["w"] != compiled.weights["w"]).any():
            raise InterruptedError

    with pytest.raises(InterruptedError):
        trainer.fit(X, Y, learning_rate=0.1, shuffle=False, checkpoint=stop_once_moved)
    np.testing.assert_array_equal(trainer.weights()["w"], trained(compiled, X[:4], Y[:4]))


def test_evaluation_matches_the_definitions():
    compiled = linear()
    scores = X @ compiled.weights["w"]
    result = start(compiled).evaluate(X, Y)
    loss = np.mean(np.log(np.exp(scores).sum(axis=1)) - scores[np.arange(11), Y])
    assert (result.examples, result.loss, result.accuracy) == pytest.approx(
        (11, loss, np.mean(scores.argmax(1) == Y))
    )
    flags = np.eye(3)[Y]
    accuracy = start(linear(loss="binary_cross_entropy")).evaluate(X, flags).accuracy
    assert accuracy == pytest.approx(np.mean((scores > 0) == flags))
    assert start(linear(loss="mse")).evaluate(X, flags).accuracy is None


@pytest.mark.parametrize("loss", ["cross_entropy", "binary_cross_entropy"])
def test_huge_logits_give_a_finite_loss(loss):
    y = Y if loss == "cross_entropy" else np.eye(3)[Y]
    assert 1e3 < start(linear(loss=loss)).fit(X * 1e4, y, learning_rate=0) < 1e6


def test_overlapping_windows_are_never_copied_whole():
    log = np.random.default_rng(0).random(6000)
    windows = np.lib.stride_tricks.sliding_window_view(log, 2000)
    compiled, y = linear((2000,), batch_size=7), np.arange(len(windows)) % 3
    tracemalloc.start()
    weights = trained(compiled, windows, y, shuffle=True, seed=0)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < windows.nbytes / 20
    np.testing.assert_array_equal(weights, trained(compiled, np.float32(windows), y, shuffle=True, seed=0))
    np.testing.assert_allclose(start(compiled).predict(windows), windows @ compiled.weights["w"], atol=1e-3)


def test_weights_must_be_set_and_must_fit():
    trainer = Trainer(linear().plan)
    with pytest.raises(EdgefedError, match="set_weights"):
        trainer.fit(X, Y, learning_rate=0.1)
    for weights in ({}, {"w": np.zeros(3)}, {"w": np.zeros((4, 3)), "extra": np.zeros(1)}):
        with pytest.raises(EdgefedError, match="another model"):
            trainer.set_weights(weights)


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
def test_the_memory_estimate_covers_what_training_takes(tmp_path):
    compiled = linear((2000,), outputs=2000, momentum=0.9)
    compiled.save(tmp_path / "big.plan")
    script = f"""
import re, pathlib, numpy as np
from edge_agent import Trainer
def peak():
    return int(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1]) * 1024
idle = peak()
trainer = Trainer({str(tmp_path / "big.plan")!r})
trainer.fit(np.ones((20, 2000)), np.zeros(20), learning_rate=0.1)
trainer.weights()
print(peak() - idle)
"""
    used = int(subprocess.check_output([sys.executable, "-c", script]))
    assert used < compiled.plan.memory_bytes < 2 * used
