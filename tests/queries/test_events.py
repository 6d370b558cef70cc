import csv
from concurrent.futures import ThreadPoolExecutor

import pytest

from edge_agent.core.errors import EdgefedError
from edge_agent.data.events import EventLog
from tests.queries.asking import ask_folders

DAY = 86_400


def read(folder):
    with (folder / "log.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_events_keep_their_text_take_new_columns_and_can_be_queried(tmp_path):
    log, text = EventLog(tmp_path, clock=lambda: 100 * DAY), ' =1,"a"\r\n😂 '
    log.record("log", word=text, x=1.234)
    log.record("log", Word="1,5", dataset=True)
    assert [list(row.values()) for row in read(tmp_path)] == [
        ["1970-04-11T00:00:00.000Z", text, "1.2340", ""],
        ["1970-04-11T00:00:00.000Z", "1,5", "", "true"],
    ]
    window = {"time_column": "time", "last_days": 1, "asked_at": 100.5 * DAY}
    assert ask_folders([tmp_path], kind="sum", column="x", range=(0, 9999), **window)["sum"] == 1.234


def test_threads_lose_no_event(tmp_path):
    log = EventLog(tmp_path)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: log.record("log", n=n, **{f"c{n % 5}": 1}), range(400)))
    assert sorted(int(row["n"]) for row in read(tmp_path)) == list(range(400))


def test_the_row_limit_holds_with_few_rewrites(tmp_path):
    log, sizes = EventLog(tmp_path, keep_rows=100), []
    for n in range(300):
        log.record("log", n=n)
        sizes.append(len(read(tmp_path)))
    assert (max(sizes), min(sizes[100:]), sizes[100:].count(91)) == (100, 91, 20)
    assert read(tmp_path)[-1]["n"] == "299"


def test_old_events_go_also_when_no_new_ones_come(tmp_path):
    for day in range(8):
        EventLog(tmp_path, keep_days=5, clock=lambda day=day: day * DAY).record("log", day=day)
    assert [row["day"] for row in read(tmp_path)] == list("234567")
    (tmp_path / "own.csv").write_text("time,x\n1970-01-01T00:00:00.000Z,1\n")
    EventLog(tmp_path, keep_days=5, clock=lambda: 11 * DAY).expire()
    assert [row["day"] for row in read(tmp_path)] == ["7"]
    assert "1970" in (tmp_path / "own.csv").read_text()


@pytest.mark.parametrize("tail", [b"2025-01-01T00", b'2025-01-01T00:00:00.000Z,"a\n', b"\0" * 50])
def test_an_event_cut_short_by_a_crash_is_dropped(tmp_path, tail):
    EventLog(tmp_path).record("log", word="first")
    with (tmp_path / "log.csv").open("ab") as file:
        file.write(tail)
    EventLog(tmp_path).record("log", word="second")
    assert [row["word"] for row in read(tmp_path)] == ["first", "second"]


@pytest.mark.parametrize(
    ("dataset", "columns", "cure"),
    [
        ("own", {"x": 1}, "another name"),
        ("../log", {"x": 1}, "never a path"),
        ("log", {"Time": 1}, "always include `time`"),
        ("log", {"x": [1]}, "Record text"),
        ("log", {}, "needs a column"),
    ],
)
def test_a_bad_event_is_refused(tmp_path, dataset, columns, cure):
    (tmp_path / "own.csv").write_text("time,x\n")
    with pytest.raises(EdgefedError, match=cure):
        EventLog(tmp_path).record(dataset, **columns)


def test_writers_that_share_no_memory_lose_no_event(tmp_path):
    def write(column):
        log = EventLog(tmp_path)
        for number in range(30):
            log.record("log", **{f"{column}{number}": 1})  # A new column rewrites the file.

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(write, "ab"))
    assert len(read(tmp_path)) == 60
