import tracemalloc

import pytest

from edge_agent.core.data_spec import DataSpec
from edge_agent.core.errors import Reason, SitOut
from edge_agent.data import Datasets, cache
from edge_agent.data import datasets as datasets_module

SPEC = DataSpec("log", ("a",), "y")


def labels(datasets, spec=SPEC):
    return datasets.load(spec, input_shape=(1,)).y.tolist()


def append(path, data):
    with path.open("ab") as file:
        file.write(data)


@pytest.fixture
def parses(monkeypatch):
    """Grows by one each time that a table is really parsed."""
    calls, read_table = [], datasets_module.read_table
    monkeypatch.setattr(datasets_module, "read_table", lambda *a, **k: calls.append(a) or read_table(*a, **k))
    return calls


def test_names_lists_datasets_and_nothing_else(tmp_path):
    for name in ("a.CSV", "b.v2.tsv", "c.npz", "d.x.npy", "d.y.npy", "._a.csv", "~$a.csv", "notes.txt"):
        (tmp_path / name).touch()
    (tmp_path / "folder.csv").mkdir()
    assert Datasets(tmp_path, {"live": list}).names() == ["a", "b.v2", "c", "d", "live"]
    assert Datasets(tmp_path / "absent").names() == []


def test_no_name_reaches_outside_the_folder(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "private.csv").write_text("a,y\n1,2\n")
    for name in ("../private", str(tmp_path / "private"), "..", "*", "a\0"):
        with pytest.raises(SitOut) as caught:
            Datasets(tmp_path / "data").describe(name)
        assert caught.value.reason is Reason.NO_DATASET


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["log.csv", "log.npz"], "log.csv and log.npz .* Keep one"),
        (["log.x.npy"], "Add log.y.npy"),
        (["Log.csv"], "Did you mean 'Log'"),
    ],
)
def test_a_dataset_that_is_doubled_halved_or_misnamed_is_explained(tmp_path, datasets, files, message):
    for name in files:
        (tmp_path / name).touch()
    with pytest.raises(SitOut, match=message):
        labels(datasets)


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("Ward 3\nage;note;y\n1,5;;0\n\n2;ok;1\n", "csv, 2 rows, 3 columns: 'age', 'note', 'y'"),
        ("1,?,0\n2,3,1", "csv, 2 rows, 3 columns: no header"),
    ],
)
def test_a_table_is_described_without_a_task(tmp_path, datasets, text, line):
    (tmp_path / "log.csv").write_text(text)
    assert datasets.describe("log") == line


def test_a_growing_log_gives_its_finished_lines_at_every_byte(tmp_path, datasets):
    path = tmp_path / "log.csv"
    path.write_bytes("né,a,y\nx,1,10\n".encode())
    assert labels(datasets) == [10]
    for byte in '"é\n",2,25'.encode():
        append(path, bytes([byte]))
        assert labels(datasets) == [10]
    append(path, b"\r")
    assert labels(datasets) == [10, 25]


def test_a_last_line_with_no_end_counts_once_the_file_is_left_alone(tmp_path, datasets, backdate):
    path = tmp_path / "log.csv"
    path.write_text("a,y\n1,10\n")
    labels(datasets)
    append(path, b"2,25")
    backdate(path)
    assert labels(datasets) == [10, 25]


@pytest.mark.parametrize("tail", ["2", "2,", "2,si", '2,"si'])
def test_a_line_visibly_cut_short_is_left_out_at_first_sight(tmp_path, datasets, tail):
    (tmp_path / "log.csv").write_text("a,y\n1,walk\n" + tail)
    assert labels(datasets, DataSpec("log", ("a",), "y", ("sit", "walk"))) == [1]


def test_a_file_is_parsed_again_only_when_it_or_the_task_changes(tmp_path, datasets, backdate, parses):
    path = tmp_path / "log.csv"
    for label in (1, 2):
        path.write_text(f"a,y\n7,{label}\n")
        backdate(path)
        assert labels(datasets) == labels(datasets) == [label]
    assert labels(datasets, DataSpec("log", ("y",), "a")) == [7]
    assert len(parses) == 3


def test_a_large_unchanged_table_is_kept_out_of_memory(tmp_path, datasets, backdate, parses, monkeypatch):
    monkeypatch.setattr(cache, "MAX_RESIDENT_BYTES", 1000)
    (tmp_path / "log.csv").write_text("a,y\n" + "".join(f"{-row},{row}\n" for row in range(40_000)))
    backdate(tmp_path / "log.csv")
    labels(datasets)
    tracemalloc.start()
    labels(datasets)
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    examples = datasets.load(SPEC, input_shape=(1,))
    assert examples.y.tolist() == (-examples.x[:, 0]).tolist() == list(range(40_000))
    assert held < 100_000  # The rows take 320,000 bytes.
    assert len(parses) == 2
    assert [path.name for path in tmp_path.iterdir()] == ["log.csv"]
