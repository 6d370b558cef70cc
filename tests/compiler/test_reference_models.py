"""The models and the dealing script in models/."""

import gzip
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from torch import nn

from coordinator.compiler import compile_model
from tests.compiler.oracle import IN_TRAINING, assert_trains_as_torch, export

MODELS = Path(__file__).parents[2] / "models"
PUBLISHED_SIZES = {"mnist_2nn": 199_210, "mnist_cnn": 1_663_370}


@pytest.mark.parametrize(
    "name", [*PUBLISHED_SIZES, "mobilenet", "sensor_cnn", "char_lstm", "char_transformer"]
)
def test_a_reference_model_agrees_with_torch_after_twenty_steps(tmp_path, name):
    """Without dropout, since each side would draw its own.

    Among millions of maxima and Relus, rounding decides a few. A low rate keeps those from growing.
    """
    definition, path = runpy.run_path(str(MODELS / name / "model.py")), tmp_path / "model.onnx"
    module = definition["build"]()
    for layer in module.modules():
        for key in {nn.Dropout: ["p"], nn.MultiheadAttention: ["dropout"]}.get(type(layer), []):
            setattr(layer, key, 0.0)
    dtype = torch.long if "VOCABULARY" in definition else torch.float
    export(module, definition["INPUT_SHAPE"], path, dtype=dtype, **IN_TRAINING)
    compiled = compile_model(path, loss="cross_entropy", batch_size=4)
    assert compiled.plan.parameters == PUBLISHED_SIZES.get(name, compiled.plan.parameters)
    assert_trains_as_torch(
        compiled, module, steps=20, lr=0.001 if name in ("mobilenet", "mnist_cnn") else 0.01
    )


def test_each_speaker_gets_their_own_lines_and_each_label_is_the_next_character(tmp_path):
    (tmp_path / "play.txt").write_text(
        f"A:\n{'ab' * 30}\n\nB:\nShort.\n\nA:\n{'c' * 30}\n\nC:\n{'z' * 170}\n"
    )
    main = runpy.run_path(str(MODELS / "deal_shakespeare.py"))["main"]
    assert (
        CliRunner().invoke(main, [str(tmp_path / "play.txt"), str(tmp_path), "--fewest", "81"]).exit_code == 0
    )
    first, second = (dict(np.load(path)) for path in sorted(tmp_path.glob("*/shakespeare.npz")))
    assert bytes(first["x"][0] + 31).decode() == "ab" * 30 + "\x1f" + "c" * 19
    np.testing.assert_array_equal(first["x"][0, 1:], first["y"][0, :-1])
    assert second["x"].shape == second["y"].shape == (2, 80)


@pytest.mark.parametrize(("flags", "most_labels"), [([], range(5, 11)), (["--shards"], range(1, 3))])
def test_every_image_is_dealt_once_with_its_label(tmp_path, flags, most_labels):
    images = np.arange(200, dtype=np.uint8).reshape(200, 1, 1).repeat(2, axis=2)
    for part in ("train", "t10k"):
        for name, array in (("images-idx3", images), ("labels-idx1", images[:, 0, 0] % 10)):
            header = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes()
            (tmp_path / f"{part}-{name}-ubyte.gz").write_bytes(gzip.compress(header + array.tobytes()))
    main = runpy.run_path(str(MODELS / "deal_mnist.py"))["main"]
    result = CliRunner().invoke(main, [str(tmp_path), str(tmp_path / "out"), "--devices", "10", *flags])
    assert result.exit_code == 0, result.output

    hands = [dict(np.load(path)) for path in (tmp_path / "out").glob("*/mnist.npz")]
    numbers = np.concatenate([np.rint(hand["x"][:, 0] * 255) for hand in hands])
    assert sorted(numbers) == list(range(200))
    np.testing.assert_array_equal(np.concatenate([hand["y"] for hand in hands]), numbers % 10)
    assert max(len(set(hand["y"])) for hand in hands) in most_labels
    assert np.load(tmp_path / "out" / "test.npz")["x"].shape == (200, 2)
