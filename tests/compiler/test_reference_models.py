"""The models and the dealing script in models/."""

import gzip
import runpy
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from coordinator.compiler import compile_model
from tests.compiler.oracle import assert_trains_as_torch, export

MODELS = Path(__file__).parents[2] / "models"


@pytest.mark.parametrize(("name", "published_size"), [("mnist_2nn", 199_210), ("mnist_cnn", 1_663_370)])
def test_reference_model_has_its_published_size_and_trains_as_in_torch(tmp_path, name, published_size):
    definition = runpy.run_path(str(MODELS / name / "model.py"))
    module = definition["build"]()
    path = export(module, definition["INPUT_SHAPE"], tmp_path / "model.onnx")
    compiled = compile_model(path, loss="cross_entropy", batch_size=10)
    assert compiled.plan.parameters == published_size
    assert_trains_as_torch(compiled, module, steps=3)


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
