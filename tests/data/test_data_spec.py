from dataclasses import dataclass

import pytest

from edge_agent.core.data_spec import DataSpec
from edge_agent.core.errors import BadMessage, EdgefedError
from edge_agent.core.records import pack, unpack
from edge_agent.core.settings import parse_settings

TABLE = 'name = "heart"\nfeatures = ["age", "chol"]\nlabel = "outcome"\n'


@dataclass(frozen=True)
class Task:
    data: DataSpec


def parse(text):
    return parse_settings(f"[data]\n{text}".encode(), Task, source="task.toml").data


@pytest.mark.parametrize(
    ("line", "key", "value"),
    [
        ("", "missing", None),
        ('missing = "skip"', "missing", "skip"),
        ("missing = 0", "missing", 0.0),
        ("missing = [54, 240.5]", "missing", (54.0, 240.5)),
        ("missing = {chol = 240}", "missing", {"chol": 240.0}),
        ('classes = ["well", 2]', "classes", ("well", 2)),
        ("window = 8\nstride = 2", "example_shape", (8, 2)),
        ("mean = [1, 2]\nscale = [3, 4]\nholdout = 0.2", "scale", (3.0, 4.0)),
    ],
)
def test_a_spec_is_parsed_and_reaches_the_device_unchanged(line, key, value):
    spec = parse(TABLE + line)
    assert getattr(spec, key) == value
    assert {unpack(pack(spec), DataSpec)} == {spec}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        *((f"name = '{name}'", "never a path") for name in ("../keys", "/etc/a", "a\\b", "..", "", "C:a")),
        ('name = "heart.csv"', 'Write name = "heart"'),
        ('name = "a"\nfeatures = ["b"]', "go together"),
        ('name = "a"\nfeatures = ["b"]\nlabel = "B"', "twice"),
        (TABLE + 'classes = ["yes", "Yes"]', "twice"),
        (TABLE + 'classes = ["yes"]', "at least two"),
        (TABLE + "classes = [0.5, 1]", "text or whole numbers"),
        (TABLE + 'columns = ["age", "choll", "outcome"]', "Did you mean 'choll'"),
        (TABLE + 'missing = "drop"', 'must be "skip"'),
        (TABLE + 'missing = ["a", "b"]', "must be a number"),
        (TABLE + "missing = [1]", "1 numbers for 2 features"),
        (TABLE + "missing = []", "empty list"),
        (TABLE + "missing = nan", "finite"),
        (TABLE + "missing = {agee = 1}", "Did you mean 'age'"),
        (TABLE + "mean = [1, inf]", "finite"),
        (TABLE + "mean = [1, 2, 3]", "3 numbers for 2 features"),
        ('name = "a"\nmean = [1]\nscale = [1, 2]', "one each per feature"),
        (TABLE + "scale = [1, 0]", "can't hold 0"),
        (TABLE + "window = 0", "from 1 to"),
        (TABLE + "stride = 2", "needs `window`"),
        (TABLE + "holdout = 20", "such as 0.2"),
    ],
)
def test_a_wrong_spec_is_refused_with_its_cure(text, message):
    with pytest.raises(EdgefedError, match=f"task.toml: .*{message}"):
        parse(text)


def test_a_path_in_a_message_is_refused_too():
    with pytest.raises(BadMessage, match="never a path"):
        unpack(pack({"name": "../identity"}), DataSpec)


def test_a_model_fits_windows_either_way_round_and_arrays_are_left_to_the_device():
    spec = parse(TABLE + "window = 8")
    assert [spec.fits(shape) for shape in [(8, 2), (2, 8), (16,), (4, 4), (2,)]] == [1, 1, 1, 0, 0]
    assert DataSpec("images").example_shape is None
