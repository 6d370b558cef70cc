import math
import os
import subprocess
import sys
from datetime import UTC, datetime, timedelta, timezone

import pytest

from edge_agent.core.errors import Reason, SitOut
from edge_agent.core.queries import Query, Question
from edge_agent.data.dates import time_readings
from edge_agent.data.query_columns import TimeColumn
from edge_agent.data.scan import answer_from
from edge_agent.data.table import Table
from tests.queries.asking import ask_folders

MARCH = {"kind": "count", "time_column": "day", "since": "2025-03-01", "until": "2025-04-01"}
AGES = {"kind": "histogram", "column": "age", "bins": (0, 50, 100)}


@pytest.fixture
def ask(tmp_path):
    def ask(text, encoding="utf-8", **keys):
        (tmp_path / "log.csv").write_bytes(text.encode(encoding))
        return ask_folders([tmp_path], **keys)

    return ask


@pytest.mark.parametrize(
    ("text", "keys"),
    [
        ("id,age\n1,49.5\n2,50\n3,unknown\n4,inf\n5,NaN\n6,120", {}),
        ("Clinic\r\n\r\nID;Age \r\n1;49,5\r\n2;50\r\n3;\r\n4;-\r\n5;n/a\r\n6;120\r\nTotal;219,5\r\n", {}),
        ("age\tid\n49.5\t1\n50\t2\n?\t3\n?\t4\n?\t5\n120\t6\n", {"encoding": "utf-16"}),
        ("1,49.5\n2,50\n3,?\n4,?\n5,?\n6,120\n", {"header": ("id", "age")}),
    ],
)
def test_a_table_gives_one_result_however_it_was_saved(ask, text, keys):
    result = ask(text, **AGES, **keys)
    assert (result["counts"], result["other"], result["missing"]) == ([1, 1], 1, 3)


def test_filters_categories_and_groups(ask):
    text = "sex,age,city,cp\nF,40,Oslo,1.0\nf,39,Oslo,1\nm,70,lima,2\nm,70,Rome,2\nm,,Oslo,2\nm,41,Oslo,7\n"
    text += "f,50,Lima,\nx,50,Lima,1\n"
    keys = {
        "kind": "histogram",
        "column": "cp",
        "categories": (1, 2),
        "group_by": "sex",
        "groups": ("f", "m"),
    }
    groups = ask(text, **keys, where=("age >= 40", "city in Oslo, Lima"))["groups"]
    found = [(group["counts"], group["other"], group["missing"]) for group in groups.values()]
    assert found == [([1, 0], 0, 1), ([0, 1], 1, 0)]
    assert ask(text, kind="count", where=("cp != 1",))["count"] == 4
    assert ask(text, kind="count", column="age")["count"] == 7
    assert ask(text, kind="count")["count"] == 8


@pytest.mark.parametrize(
    "cell",
    [
        *("2025/3/14 15:30", "14.03.2025 15:30:00", "3/14/2025 3:30 PM", "14-Mar-25 15:30", "1741966200"),
        *(
            "Fri, 14 Mar 2025 16:30:00 +0100",
            "March 14th, 2025 at 3:30pm",
            "2025-03-14T15:30Z",
            "1741966200000",
            "2025-03-14 15:30:00 UTC",
            "14/03/2025, 16:30:00.000+01:00",
        ),
    ],
)
def test_dates_as_people_type_them(ask, cell):
    assert set(time_readings(cell).values()) == {datetime(2025, 3, 14, 15, 30, tzinfo=UTC).timestamp()}
    second = {"since": "2025-03-14T15:30:00", "until": "2025-03-14T15:30:01"}
    assert ask(f'day\n"{cell}"\n', kind="count", time_column="day", **second)["count"] == 1


@pytest.mark.parametrize(
    "form",
    [
        *("%d.%m.%Y %H:%M:%S,%f", "%m/%d/%Y %-I:%M:%S\u202f%p", "%d-%b-%YT%H:%M:%S%z", "%a, %d %b %Y %-H:%M"),
        *("%B %d, %Y at %I:%M %p -03:30", "%d/%m/%Y %H\uff1a%M+01:00", "%d/%m/%Y %H:%M %p", "%d/%m/%Y", "%s"),
    ],
)
def test_a_column_of_dates_reads_as_each_cell_does_alone(tmp_path, form):
    start = datetime(2024, 5, 13, tzinfo=timezone(timedelta(hours=5, minutes=45)))
    cells = [f"{start + timedelta(seconds=1234.567 * row):{form}}" for row in range(200)]
    (tmp_path / "log.csv").write_text("id;time\n1;\n" + "".join(f"1;{cell}\n" for cell in cells), "utf-8")
    table = Table(tmp_path / "log.csv", wanted=["time"])
    (block,) = table.blocks()
    missing, *times = TimeColumn(table, "time", None).read(block)
    assert math.isnan(missing)
    assert times == pytest.approx([next(iter(time_readings(cell).values())) for cell in cells], abs=1e-6)


def test_day_and_month_are_proven_or_stated_and_never_guessed(ask):
    doubtful = "day\n" + "01/03/2025\n" * 20_000
    assert ask(doubtful + "25/12/2025\n", **MARCH)["count"] == 20_000
    assert ask(doubtful + "12/25/2025\n", **MARCH)["count"] == 0
    assert ask(doubtful, **MARCH, date_order="day_first")["count"] == 20_000
    for text, line in (
        (doubtful, 2),
        ("day\n25/03/14\n", 2),
        (doubtful + "25/12/2025\n12/25/2025\n", r"\d+"),
        ("day\n25/12/2025\n12/25/2025\n01/03/2025\n", 4),
    ):
        with pytest.raises(SitOut, match=rf"line {line},.*date_order"):
            ask(text, **MARCH)


def test_a_window_takes_its_start_and_not_its_end(ask):
    text = "day,x\n2025-02-28T23:59:59,1\n2025-03-01,1\n2025-04-01T00:30+01:00,1\n2025-04-01,1\n,1\n"
    assert ask(text, **MARCH)["count"] == 2
    april = datetime(2025, 4, 1, 1, tzinfo=UTC).timestamp()
    assert ask(text, kind="count", time_column="day", last_days=0.05, asked_at=april)["count"] == 1


@pytest.mark.parametrize(
    ("text", "keys", "reason"),
    [
        ("id,years\n1,2\n", AGES, Reason.MISSING_COLUMN),
        ("1,2\n", AGES | {"header": ("id", "years")}, Reason.MISSING_COLUMN),
        ("id,age\n1,40 years\n", AGES, Reason.UNREADABLE_DATA),
        ("id;age\n1;1,234\n", AGES, Reason.UNREADABLE_DATA),
        ("day\nyesterday\n", MARCH, Reason.UNREADABLE_DATA),
        ("day\n202503141530\n", MARCH, Reason.UNREADABLE_DATA),
        ("day\n1.74197E+09\n", MARCH, Reason.UNREADABLE_DATA),
        ("day\n14.03.2025 15:60\n", MARCH, Reason.UNREADABLE_DATA),
        ("day\n14.03.2025 15:30:61\n", MARCH, Reason.UNREADABLE_DATA),
        ("day\n2099031415\n", MARCH, Reason.UNREADABLE_DATA),
        ("day\n14.03.2025 25:30 PM\n", MARCH, Reason.UNREADABLE_DATA),
    ],
)
def test_a_device_sits_out_rather_than_misread(ask, text, keys, reason):
    with pytest.raises(SitOut) as raised:
        ask(text, **keys)
    assert raised.value.reason is reason


def test_a_spreadsheets_day_numbers_are_named_as_such(ask):
    with pytest.raises(SitOut, match=r"line 2.*format the column as dates"):
        ask("day\n45730.6458\n", **MARCH)


def noised_count(folder, text, column, *where):
    (folder / "log.csv").write_text(text)
    query = Query(kind="count", column=column, where=where, unit="row")
    question = Question(query=query, noised=True, asked_at=0.0, seed=b"")
    return answer_from(folder, "log", question, os.urandom)["counts"][0] / question.kind.bound.scale


@pytest.mark.parametrize(
    "text",
    [
        "name,illness\nBo,flu\nAnn,cold\n",
        "illness\nflu\ncold\n",
        ",illness\n0,flu\n1,cold\n",
        "# name,illness\nBo,flu\nAnn,cold\n",
        "name,illness\nBo,cold;flu\nAnn,cold;gout\n",
        "Clinic, Oslo;;\n\nname;illness;dose\nBo;flu;1,5\nAnn;cold;2,5\n",
    ],
)
def test_under_noise_sitting_out_doesnt_tell_whether_a_cell_holds_a_value(tmp_path, text):
    assert noised_count(tmp_path, text, "illness") == 2
    for value in ("flu", "measles"):
        with pytest.raises(SitOut) as raised:
            noised_count(tmp_path, text, value)
        assert raised.value.reason is Reason.MISSING_COLUMN


@pytest.mark.parametrize(
    ("condition", "rows"),
    [
        ("city in 'Oslo, Norway', Lima", 3),
        ('city = "Oslo, Norway"', 1),
        ("city NOT IN (Oslo, Lima)", 3),
        ("city in O'Fallon, Lima", 3),
        ("city = 'O'Fallon'", 1),
        ("city in Lima, Rome (Italy)", 3),
        ("'time in bed' in 7, 8", 2),
        ("time in bed > 7", 6),
        ("time in bed = 9,5", 1),
    ],
)
def test_names_and_values_may_be_quoted(ask, condition, rows):
    text = "city;time in bed\nOslo, Norway;7\nOslo;8\nOslo;9\nOslo;9\nLima;9\nLima;9\nO'Fallon;9,5\n"
    text += "Rome (Italy);1\n"
    assert ask(text, kind="count", where=(condition,))["count"] == rows


def test_an_empty_table_answers_zeros_and_an_absent_one_sits_out(ask, tmp_path):
    assert ask("", **AGES)["counts"] == ask("age\n", **AGES)["counts"] == [0, 0]
    with pytest.raises(SitOut, match="no dataset"):
        ask_folders([tmp_path / "elsewhere"], **AGES)


def test_words_that_look_like_totals_or_gaps_are_words(ask):
    assert ask("word\ntotal\nsum\nnull\nnone\n", kind="distinct", column="word")["distinct"] == 4


def test_a_checkpoint_can_stop_a_scan(tmp_path):
    (tmp_path / "log.csv").write_text("age\n1\n")
    question = Question(query=Query(**AGES), noised=True, asked_at=0.0, seed=b"")
    with pytest.raises(ZeroDivisionError):
        answer_from(tmp_path, "log", question, os.urandom, lambda: 1 / 0)


def test_scanning_needs_no_runtime():
    code = "import sys, edge_agent.data.scan; sys.exit('onnxruntime' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
