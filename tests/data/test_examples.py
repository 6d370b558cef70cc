import tracemalloc
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_agent.core.data_spec import DataSpec
from edge_agent.core.errors import SitOut
from edge_agent.data import Datasets


def log(count):
    """Row i holds (i, -i) and has the label i."""
    times = np.arange(count, dtype=np.float32)
    return np.column_stack([times, -times]), times


def load(arrays, input_shape=None, part="train", **options):
    spec = DataSpec("log", ("up", "down"), "time", **options)
    datasets = Datasets(Path("unused"), {"log": lambda: arrays})
    return datasets.load(spec, input_shape=input_shape or spec.example_shape, part=part)


def test_a_window_takes_the_label_of_its_last_row_and_the_models_layout():
    examples = load(log(8), window=3, stride=2)
    assert examples.y.tolist() == [2, 4, 6]
    assert examples.x.shape == (3, 3, 2)
    assert examples.x[1].tolist() == [[2, -2], [3, -3], [4, -4]]
    channels_first = load(log(8), (2, 3), window=3, stride=2).x
    assert channels_first[np.array([2, 0])].tolist() == [[[4, 5, 6], [-4, -5, -6]], [[0, 1, 2], [0, -1, -2]]]


def test_no_window_spans_a_gap_and_only_its_last_row_needs_a_label():
    x, y = log(10)
    x[3, 1] = y[7] = np.nan
    assert load((x, y), window=3, missing="skip").y.tolist() == [2, 6, 8, 9]


def test_overlapping_windows_are_not_copied_out():
    arrays = log(100_000)
    tracemalloc.start()
    batch = load(arrays, window=500).x[1000:1010]
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert batch[9, 499].tolist() == [1508, -1508]
    assert peak < 8 << 20  # Copied out, they would take 400 MB.


@given(st.integers(100, 500), st.integers(1, 500), st.floats(0.05, 0.9))
def test_the_holdout_takes_its_share_and_stays_put_as_rows_are_added(count, added, share):
    train, held = (set(load(log(count), part=part, holdout=share).y) for part in ("train", "holdout"))
    later = set(load(log(count + added), part="holdout", holdout=share).y)
    assert sorted([*train, *held]) == list(range(count))
    assert abs(len(held) - share * count) < 4
    assert {row for row in later if row < count} == held


def test_the_holdout_follows_no_cycle_in_the_labels():
    held = load(log(1000), part="holdout", holdout=0.1).y
    assert np.bincount(held.astype(int) % 10, minlength=10).min() >= 7


@given(st.integers(2, 12), st.integers(1, 12))
def test_held_out_windows_share_no_row_with_training_even_after_growth(window, stride):
    options = {"window": window, "stride": stride, "holdout": 0.25}
    held = load(log(2000), part="holdout", **options).x
    trained = load(log(3000), **options).x
    assert not set(held[:][..., 0].flat) & set(trained[:][..., 0].flat)
    assert 0.15 < len(held) / (2000 / stride) < 0.3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"window": 5}, "3 rows, which leave no complete window of 5 rows"),
        ({"part": "holdout"}, "Set `holdout`"),
        ({"part": "holdout", "holdout": 0.01}, "no complete row to hold out"),
    ],
)
def test_too_few_rows_are_explained(options, message):
    with pytest.raises(SitOut, match=message):
        load(log(3), **options)
