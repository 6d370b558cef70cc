import csv
import io

import pytest

from coordinator.query_output import query_csv, render_bars
from edge_agent.core.queries import Query
from tools.benchmarking.queries import RHO, Fleet, ask

HISTOGRAM = Query(kind="histogram", column="x", bins=(0, 1, 2))
FLEET = Fleet([{"x": [0.5]}, {"x": [1.5]}], [400, 200])


def table(results):
    return list(csv.DictReader(io.StringIO(query_csv(results).decode("utf-8-sig"))))


def test_bars_are_to_scale_and_say_what_was_counted():
    title, first, second, *_ = render_bars(ask(HISTOGRAM, FLEET)).splitlines()
    assert (title, first.count("█"), second.count("█")) == ("Histogram of x.", 36, 18)
    lines = render_bars(ask(HISTOGRAM, FLEET, rho=RHO[1])).splitlines()
    assert [line.endswith("~") for line in lines[1:5]] == [False, False, True, True]
    assert "at most 1 row" in lines[5]


def test_strings_from_devices_stay_text():
    texts = ["=1+1", "\x1b[2J\u202e", "<script>&", "007", "a;=1", "👩‍🚀"]
    fleet = Fleet([{"x": [text]} for text in texts], [7, 6, 5, 4, 3, 2])
    result = ask(Query(kind="heavy_hitters", column="x"), fleet)
    assert result["strings"] == texts
    assert r"\x1b[2J\u202e" in render_bars(result)
    rows = table([result])
    assert [row["label"] for row in rows] == ["'=1+1", r"\x1b[2J\u202e", "<script>&", "'007", "a;'=1", "👩‍🚀"]


def test_a_series_has_a_row_for_each_figure():
    results = [ask(HISTOGRAM, FLEET, rho=RHO[1], seed=day) | {"asked_at": day * 86_400} for day in range(3)]
    rows = table(results)
    assert [float(row["value"]) for row in rows[::4]] == [result["counts"][0] for result in results]
    assert len(rows) == 12


@pytest.mark.parametrize("rho", [None, RHO[1]])
@pytest.mark.parametrize("kind", ["mean", "quantiles", "heavy_hitters"])
def test_a_result_with_nothing_in_it_says_so(kind, rho):
    query = Query(kind=kind, column="x", range=() if kind == "heavy_hitters" else (0, 1))
    result = ask(query, Fleet([{"x": []}]), rho=rho)
    assert ("Nothing was found" if kind == "heavy_hitters" else "unknown") in render_bars(result)
    for results in ([result], [result, result]):
        assert all(not row["value"] for row in table(results)[:1])


def test_a_long_group_leaves_room_for_its_labels():
    result = ask(HISTOGRAM, FLEET)
    result["figures"] = [figure | {"group": "clinic " * 9} for figure in result["figures"]]
    assert "…: 1 to 2" in render_bars(result)
