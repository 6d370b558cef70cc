from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_agent.core.data_spec import DataSpec
from edge_agent.core.errors import Reason, SitOut
from edge_agent.data import Datasets, table

SPEC = DataSpec("clinic", ("age", "temp °C"), "outcome", ("well", "fièvre"))
HEADER = "id,age,temp °C,outcome\n"
BODY = "p1,63,36.6,well\np2,41,38.125,fièvre\n"
CLEAN = HEADER + BODY
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
CLEAN_RESULT = ([[63, np.float32(36.6)], [41, 38.125]], [0, 1])


def load(folder, content, spec=SPEC):
    (folder / "clinic.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    examples = Datasets(folder).load(spec, input_shape=spec.example_shape)
    return np.asarray(examples.x).tolist(), examples.y.tolist()


SAVED_DIFFERENTLY = {
    "clean": CLEAN,
    "decimal commas": EUROPEAN,
    "quoted decimal commas": CLEAN.replace("36.6", '"36,6"').replace("38.125", '"38,125"'),
    "tabs": CLEAN.replace(",", "\t"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "windows": EUROPEAN.replace("\n", "\r\n").encode("cp1252"),
    "excel unicode text": CLEAN.replace(",", "\t").encode("utf-16"),
    "big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "carriage returns": CLEAN.replace("\n", "\r"),
    "no final line end": CLEAN.rstrip(),
    "title": "Ward 3, by age\nExported today,,,\n\n" + CLEAN,
    "separator hint": "sep=;\n" + EUROPEAN,
    "header as a comment": "# age,temp °C,outcome\n63,36.6,well\n41,38.125,fièvre\n",
    "units": HEADER + "-,(years),[°C],\n" + BODY,
    "empty rows": CLEAN.replace("\n", "\n\n,,,\n"),
    "order and case": "Outcome,TEMP_°C, Age \nWELL ,36.6,63\nFie\u0300vre, 38.125 ,41\n",
    "trailing separators": HEADER + BODY.replace("\n", ",\n"),
    "trailing separator in the header": HEADER.replace("\n", ",\n") + BODY,
    "repeated header": CLEAN.replace("p2", HEADER + "p2"),
    "total and notes": CLEAN + "Total,104,74.725,\n# checked, twice\nSource: the ward,,,\n",
    "line break in a cell": CLEAN.replace("p1", '"p,\n""1"""'),
    "a zero byte in a cell": CLEAN.replace("p1", "p\0"),
    "other spellings": CLEAN.replace("63", "+6.3E1").replace("36.6", "\uff13\uff16\uff0e\uff16"),
}


@pytest.mark.parametrize("content", SAVED_DIFFERENTLY.values(), ids=SAVED_DIFFERENTLY)
def test_a_table_gives_the_clean_result_however_it_was_saved(tmp_path, content):
    assert load(tmp_path, content) == CLEAN_RESULT


@pytest.mark.parametrize("above", ["", "Ward 3\n\n", HEADER])
def test_columns_name_a_file_with_no_header_and_lose_no_row(tmp_path, above):
    spec = replace(SPEC, columns=("id", "age", "temp °C", "outcome"))
    assert load(tmp_path, above + BODY, spec) == CLEAN_RESULT
    assert load(tmp_path, (above + BODY).replace(",", ";").replace(".", ","), spec) == CLEAN_RESULT


@pytest.mark.parametrize("name", ["clean", "windows", "title", "empty rows", "line break in a cell"])
def test_a_block_may_end_anywhere(tmp_path, monkeypatch, name):
    monkeypatch.setattr(table, "BLOCK_CHARACTERS_A_COLUMN", 0)
    for size in range(1, 30):
        monkeypatch.setattr(table, "BLOCK_CHARACTERS", size)
        assert load(tmp_path, SAVED_DIFFERENTLY[name]) == CLEAN_RESULT


NUMBERS = DataSpec("clinic", ("a",), "y")


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("a,y\n1.250,0\n987,0\n", [1.25, 987]),
        ("a,y,host\n1.250,0,192.168.10.101\n", [1.25]),
        ('a,y\n"1,250",0.5\n987,0\n', [1250, 987]),
        ("a;y\n1.250;0,5\n987;0\n", [1250, 987]),
        ("a;y\n1,250;0,5\n", [1.25]),
        ("a;y\n1.250;0,5\n0.5;0\n", [1.25, 0.5]),
        ("a;y\n1.250,5;0\n2.000;0\n", [1250.5, 2000]),
        ("a;y\n1\u202f250,5;0\n\u22122;0\n1'000;0\nTRUE;0\n", [1250.5, -2, 1000, 1]),
    ],
)
def test_the_rest_of_the_file_settles_what_a_separator_means(tmp_path, text, values):
    assert load(tmp_path, text, NUMBERS)[0] == [[value] for value in values]


@pytest.mark.parametrize(
    "text",
    [
        "a;y\n1.250;0\n",
        "a\ty\n1,250\t0\n",
        'a,y\n"1,250",0\n',
        'a,y\n1.250,"0,5"\n',
        'a,y\n1.250,0\n"1,5",0\n',
        "a;y\n1.250;0.5\n1,5;0\n",
    ],
)
def test_an_ambiguous_number_is_never_guessed(tmp_path, text):
    with pytest.raises(SitOut, match=r"line 2, column 'a': '1.250' could be 1\.2500 or 1250"):
        load(tmp_path, text, NUMBERS)


def test_a_late_decimal_comma_does_not_turn_later_points_into_thousands(tmp_path):
    with pytest.raises(SitOut, match=r"column 'a': '1.250' could be"):
        load(tmp_path, "a;y\n" + "1.250;0.5\n" * 20_000 + "1,5;0\n1.250;0\n", NUMBERS)


UNREADABLE = Reason.UNREADABLE_DATA


@pytest.mark.parametrize(
    ("content", "reason", "message"),
    [
        ("Title\n\n" + CLEAN.replace("41", "41 y"), UNREADABLE, "line 5, column 'age': '41 y' is not a"),
        (CLEAN.replace("p1", '"p\n1"').replace("41", "4_1"), UNREADABLE, "line 4, column 'age'"),
        (CLEAN.replace("41", "4²"), UNREADABLE, "line 3, column 'age'"),
        (CLEAN.replace("41", "old").rstrip(), UNREADABLE, "line 3, column 'age'"),
        (CLEAN.replace("36.6", "36,6"), UNREADABLE, "line 2: it has 5 cells for 4 columns"),
        (CLEAN.replace("well\np2", "well,p2\n7").replace("7,", ""), UNREADABLE, "line 2: it has 5 cells"),
        (CLEAN.replace("63,", ""), UNREADABLE, "line 2: it has 3 cells for 4 columns"),
        (CLEAN.replace("p1", '"p1').rstrip(), UNREADABLE, "line 2: a quote is out of place"),
        (CLEAN.replace("id", "AGE"), UNREADABLE, "line 1: two columns are named 'age'"),
        (CLEAN + "1," * 600_000, UNREADABLE, "line 4: it is over a million characters"),
        (b"PK\x03\x04\x14\0\x06\0\n", UNREADABLE, "is not text"),
        (CLEAN.replace("63", "1e39"), Reason.DATA_NOT_FINITE, "line 2, column 'age'"),
        (CLEAN.replace("well", "ill"), Reason.BAD_LABELS, "line 2, column 'outcome': 'ill' is not among"),
        (CLEAN.replace("age", "agee"), Reason.MISSING_COLUMN, "no column 'age'. Did you mean 'agee'"),
        (BODY, Reason.MISSING_COLUMN, "no header .* give `columns`"),
        (HEADER, Reason.NO_ROWS, "has no rows"),
        ("", Reason.NO_ROWS, "is empty"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_table_is_refused_with_its_place(tmp_path, content, reason, message):
    with pytest.raises(SitOut, match=f"clinic.csv.*{message}") as caught:
        load(tmp_path, content)
    assert caught.value.reason is reason


def test_a_table_past_the_limit_is_refused_unread(tmp_path, datasets):
    with (tmp_path / "clinic.csv").open("wb") as file:
        file.truncate(table.MAX_TABLE_BYTES + 1)
    with pytest.raises(SitOut, match="over 2 GiB"):
        datasets.describe("clinic")


def test_text_labels_need_classes(tmp_path):
    with pytest.raises(SitOut, match="list `classes`"):
        load(tmp_path, CLEAN, replace(SPEC, classes=()))


def test_a_class_wins_over_the_words_for_missing_and_total(tmp_path):
    spec = replace(NUMBERS, classes=("none", "total", 3))
    assert load(tmp_path, "y,a\nTotal,1\nNone,2\n3.0,3\n", spec)[1] == [1, 0, 2]


GAPS = "id,a,b,y\np,1,2,0\np,?,3,1\np,4,NA,0\np,5,6,\np,#DIV/0!,,1\n"


@pytest.mark.parametrize(
    ("missing", "x"),
    [
        ("skip", [[1, 2]]),
        (9.0, [[1, 2], [9, 3], [4, 9], [9, 9]]),
        ((7.0, 8.0), [[1, 2], [7, 3], [4, 8], [7, 8]]),
        ({"b": 8.0}, [[1, 2], [4, 8]]),
    ],
)
def test_missing_features_are_skipped_or_filled_and_labels_never_filled(tmp_path, missing, x):
    assert load(tmp_path, GAPS, DataSpec("clinic", ("a", "b"), "y", missing=missing))[0] == x


def test_without_missing_a_tenth_of_the_rows_may_be_lost_and_no_more(tmp_path):
    assert len(load(tmp_path, "time,a,y\n" + "1:00,1,0\n" * 9 + "1:01,,\n", NUMBERS)[1]) == 9
    with pytest.raises(SitOut, match=r"line 10, column 'a'.* 1 of 9 rows") as caught:
        load(tmp_path, "time,a,y\n" + "1:00,1,0\n" * 8 + "1:01,,\n", NUMBERS)
    assert caught.value.reason is Reason.MISSING_VALUES


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "cp1252"])
def test_a_table_longer_than_its_sample_and_blocks_is_read_whole(tmp_path, encoding):
    text = HEADER + "".join(f"ééééé,{row},0.5,fièvre\n" for row in range(20_000))
    assert load(tmp_path, text.encode(encoding)) == ([[row, 0.5] for row in range(20_000)], [1] * 20_000)


@given(
    st.integers(0, len(EUROPEAN)), st.integers(0, 9), st.binary(max_size=6) | st.sampled_from([b'"', b"\r"])
)
def test_damage_anywhere_gives_finite_rows_or_a_reason(tmp_path_factory, start, length, noise):
    clean = EUROPEAN.encode()
    try:
        x, y = load(tmp_path_factory.mktemp("damaged"), clean[:start] + noise + clean[start + length :])
    except SitOut:
        return
    assert np.isfinite(x).all()
    assert set(y) <= {0, 1}
