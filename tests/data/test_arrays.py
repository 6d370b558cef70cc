import numpy as np
import pytest

from edge_agent.core.data_spec import DataSpec
from edge_agent.core.errors import Reason, SitOut
from edge_agent.data import Datasets, limits

X = np.arange(24, dtype=np.uint8).reshape(4, 2, 3)
Y = np.array([0, 1, 2, 1])
SPEC = DataSpec("images")


@pytest.mark.parametrize("layout", ["npz", "images.{}.npy", "images/{}.npy"])
@pytest.mark.parametrize("input_shape", [(2, 3), (1, 2, 3), (6,)])
@pytest.mark.parametrize("order", "CF")
def test_each_format_gives_its_arrays_in_the_models_shape(tmp_path, datasets, layout, input_shape, order):
    (tmp_path / "images").mkdir()
    arrays = {"x": np.asarray(X, order=order), "y": Y}
    if layout == "npz":
        np.savez_compressed(tmp_path / "images.npz", **arrays)
    else:
        for name, array in arrays.items():
            np.save(tmp_path / layout.format(name), array)
    examples = datasets.load(SPEC, input_shape=input_shape)
    assert examples.x.dtype == np.uint8
    assert examples.x[:].tolist() == X.reshape(4, *input_shape).tolist()
    assert examples.y.tolist() == Y.tolist()
    assert datasets.describe("images") == f"{layout[-3:]}, 4 rows, x uint8 (4, 2, 3), y int64 (4,)"


@pytest.mark.parametrize(
    ("arrays", "reason", "message"),
    [
        ({"images": X, "y": Y}, Reason.UNREADABLE_DATA, "not x and y"),
        ({"x": X.astype(object), "y": Y}, Reason.UNREADABLE_DATA, "Save plain arrays"),
        ({"x": X.astype(complex), "y": Y}, Reason.UNREADABLE_DATA, "real numbers"),
        ({"x": X, "y": Y[:3]}, Reason.WRONG_SHAPE, "a row per example"),
        ({"x": X.swapaxes(1, 2), "y": Y}, Reason.WRONG_SHAPE, r"\(3, 2\), but the model takes \(2, 3\)"),
        ({"x": X[:0], "y": Y[:0]}, Reason.NO_ROWS, "no rows"),
        ({"x": np.where(X == 13, np.nan, X), "y": Y}, Reason.DATA_NOT_FINITE, "array x, index 2: nan"),
        ({"x": X, "y": [0, np.inf, 0, 0]}, Reason.DATA_NOT_FINITE, "array y, index 1: inf"),
        ({"x": X, "y": list("abab")}, Reason.BAD_LABELS, "List `classes`"),
    ],
)
def test_unfit_arrays_are_refused_with_their_reason(tmp_path, datasets, arrays, reason, message):
    np.savez(tmp_path / "images.npz", **arrays)
    with pytest.raises(SitOut, match=f"images.npz.*{message}") as caught:
        datasets.load(SPEC, input_shape=(2, 3))
    assert caught.value.reason is reason


@pytest.mark.parametrize("name", ["images.npz", "images.x.npy"])
def test_a_file_cut_short_anywhere_is_refused(tmp_path, datasets, name):
    if name.endswith("npz"):
        np.savez(tmp_path / name, x=X, y=Y)
    else:
        np.save(tmp_path / name, X)
        np.save(tmp_path / "images.y.npy", Y)
    whole = (tmp_path / name).read_bytes()
    for length in range(0, len(whole), 7):
        (tmp_path / name).write_bytes(whole[:length])
        with pytest.raises(SitOut, match=f"{name} can't be read"):
            datasets.load(SPEC, input_shape=(2, 3))


def test_a_small_archive_that_unpacks_past_the_limit_is_refused(tmp_path, datasets, monkeypatch):
    monkeypatch.setattr(limits, "MAX_LOADED_BYTES", 33 << 20)
    np.savez_compressed(tmp_path / "images.npz", x=np.zeros((34, 1 << 20), np.uint8), y=np.zeros(34))
    with pytest.raises(SitOut, match="more than the 33 MiB") as caught:
        datasets.load(SPEC, input_shape=(1 << 20,))
    assert caught.value.reason is Reason.NO_RESOURCES


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["Dog", "cat"], ("cat", "dog")),
        (np.array(["dog", "cat"], object), ("cat", "dog")),
        ([b"dog", b"cat"], ("cat", "dog")),
        ([1, 0], ("cat", "dog")),
        ([2.0, 1.0], (1, 2)),
    ],
)
def test_labels_become_places_in_classes(tmp_path, labels, classes):
    datasets = Datasets(tmp_path, {"pets": lambda: ([[1], [2]], labels)})
    y = datasets.load(DataSpec("pets", classes=classes), input_shape=(1,)).y
    assert (y.tolist(), y.dtype) == ([1, 0], np.int64)


def test_a_provider_wins_over_a_file_and_is_called_afresh(tmp_path):
    np.savez(tmp_path / "images.npz", x=X, y=Y)
    counts = iter([1, 2])
    datasets = Datasets(tmp_path, {"images": lambda: (X[: (count := next(counts))], Y[:count])})
    assert [len(datasets.load(SPEC, input_shape=(6,)).x) for _ in range(2)] == [1, 2]
    with pytest.raises(SitOut, match="dataset 'images' failed with StopIteration"):
        datasets.load(SPEC, input_shape=(6,))


def test_filling_leaves_the_applications_array_alone(tmp_path):
    x = np.array([[1, np.nan]])
    datasets = Datasets(tmp_path, {"log": lambda: (x, [0])})
    assert datasets.load(DataSpec("log", missing=5.0), input_shape=(2,)).x[0].tolist() == [1, 5]
    assert np.isnan(x[0, 1])
