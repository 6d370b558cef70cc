"""Queries through the real coordinator and devices: what is counted, what it costs, and bad input."""

import csv
import io

import numpy as np
import pytest

from coordinator.query_output import render_bars
from coordinator.results import write_results
from coordinator.submission import read_submission
from edge_agent.core.errors import EdgefedError
from edge_agent.core.privacy.accounting import epsilon_for
from tests.queries.fleets import AGES, EXACT, ages, write_query

VALUES = np.random.default_rng(0).integers(10, 70, (4, 25))


@pytest.mark.parametrize(
    ("keys", "key", "truth"),
    [
        (AGES, "counts", np.histogram(VALUES, AGES["bins"])[0].tolist()),
        ({"kind": "count", "where": ["age >= 40"]}, "count", np.sum(VALUES >= 40)),
        ({"kind": "sum", "column": "age", "range": [0, 50]}, "sum", VALUES.clip(0, 50).sum()),
        ({"kind": "mean", "column": "age", "range": [0, 99]}, "variance", pytest.approx(VALUES.var())),
        (
            {"kind": "quantiles", "column": "age", "range": [0, 99], "quantiles": [0.5]},
            "values",
            pytest.approx([np.quantile(VALUES, 0.5, method="inverted_cdf")], abs=0.05),
        ),
        ({"kind": "distinct", "column": "age"}, "distinct", pytest.approx(len(np.unique(VALUES)), abs=3)),
    ],
    ids=lambda value: value.get("kind") if isinstance(value, dict) else "",
)
def test_an_exact_query_equals_numpy_on_the_pooled_rows(fleet_of, keys, key, truth):
    files = ["age\n" + "".join(f"{value}\n" for value in row) for row in VALUES]
    result = fleet_of(files, **keys, **EXACT).run().result
    assert (result[key], result["devices"], result["epsilon"]) == (truth, 4, None)


def test_by_default_each_device_adds_noise_counts_for_one_row_and_pays_epsilon_1(fleet_of):
    fleet = fleet_of([*ages(*[30] * 19), "age\n" + "50\n" * 1000], **AGES).run()
    result = fleet.result
    assert (result["epsilon"], result["delta"], result["devices"]) == (1, 1e-6, 20)
    assert result["counts"] == pytest.approx([19, 1], abs=20)
    assert result["counts"] != [19, 1]
    assert [epsilon_for(rho, 1e-6) for rho in fleet.charges()] == pytest.approx([1] * 20, abs=1e-3)
    assert {entry.shared for entry in fleet.history(0)} == {"masked and noised counts"}


def test_a_few_large_sites_can_protect_rows(fleet_of):
    result = fleet_of(["age\n" + "30\n" * 500] * 3, **AGES, unit="row").run().result
    assert result["counts"] == pytest.approx([1500, 0], abs=25)
    assert "not a whole device" in result["bounded"]


def test_heavy_hitters_share_one_budget_between_their_stages(fleet_of):
    files = ["word\n😂\n"] * 15 + ["word\n" + "secret\n" * 99]
    fleet = fleet_of(files, kind="heavy_hitters", column="word", epsilon=20).run()
    assert fleet.result["strings"] == ["😂"]
    assert fleet.answers() == [4] * 16
    assert epsilon_for(max(fleet.charges()), 1e-6) == pytest.approx(20, abs=0.01)


def test_exact_counts_come_only_from_devices_that_allow_them(fleet_of):
    fleet = fleet_of(ages(30, 30, 30, 50), **AGES, **EXACT)
    fleet.set_policy(3, allow_exact=False)
    result = fleet.run().result
    assert (result["counts"], result["sat_out"]) == ([3, 0], {"policy": 1})
    assert "--allow-exact" in render_bars(result)


def test_a_fleet_too_small_for_the_noise_is_refused_at_submission(fleet_of):
    with pytest.raises(EdgefedError, match=r'the fleet has 4\..*unit = "row".*epsilon = inf'):
        fleet_of(ages(30, 30, 30, 30), **AGES)


def test_too_few_devices_at_hand_means_a_reason_and_nothing_spent(fleet_of):
    fleet = fleet_of(ages(*[30] * 16), **AGES).only(range(5)).run()
    with pytest.raises(EdgefedError, match=r'no result.*5 could answer.*unit = "row".*inf.*Not reached: 11'):
        _ = fleet.result
    assert (fleet.task.state, any(fleet.charges())) == ("failed", False)


def test_too_few_devices_with_the_column_means_a_reason_and_nothing_spent(fleet_of):
    fleet = fleet_of(ages(*[30] * 10) + ["weight\n70\n"] * 6, **AGES).run()
    assert "6 sat out (missing_column)" in fleet.task.detail
    assert (fleet.task.state, any(fleet.charges())) == ("failed", False)


def test_a_device_without_the_column_sits_out_and_the_analyst_learns_how_many_did(fleet_of):
    result = fleet_of(ages(30, 30, 50) + ["weight\n70\n"] * 2, **AGES, **EXACT).run().result
    assert (result["counts"], result["devices"], result["sat_out"]) == ([2, 1], 3, {"missing_column": 2})
    assert "Not counted: 2 sat out (missing_column)." in render_bars(result)


@pytest.mark.parametrize(
    ("keys", "complaint"),
    [
        (AGES | {"bins": [40, 20, 60]}, "must rise, but 20 follows 40"),
        (AGES | {"bins": [20, 40, 40, 60]}, "each edge once"),
        (AGES | {"bins": [0, float("inf")]}, "finite"),
        (AGES | {"bins": list(range(10_002))}, "over the limit of 10,000"),
        ({"kind": "mean", "column": "age", "range": [5, 5]}, "is empty"),
        (AGES | {"where": ["__import__('os')"]}, "Write conditions such as"),
        (AGES | {"time_column": "day", "since": "01/02/2025"}, "Put the year first"),
        (AGES | {"devices": 5}, "and `devices` is 5"),
        (AGES | {"repeats": 2}, "needs `every`"),
        (AGES | {"deadline": float("nan")}, "`deadline` must be from"),
        (AGES | {"delta": 1e-5}, r"under \[privacy\]"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_query_is_refused_at_submission(tmp_path, keys, complaint):
    with pytest.raises(EdgefedError, match=rf"query\.toml: .*{complaint}"):
        read_submission(write_query(tmp_path / "query.toml", **keys))


def test_a_task_may_be_named_in_any_script(tmp_path):
    task = write_query(tmp_path / "query.toml", **AGES)
    task.write_text(task.read_text().replace("asked", "आयु Zu\u0308rich"))
    assert read_submission(task).task.name.startswith("आयु")


def test_a_whole_number_is_one_string_however_it_was_saved(fleet_of):
    files = [*ages("4", "4.0"), "age;sex\n4,0;f\n"]
    result = fleet_of(files, kind="heavy_hitters", column="age", **EXACT).run().result
    assert (result["strings"], result["counts"]) == (["4"], [3])


def test_text_nan_and_infinity_count_as_missing(fleet_of):
    result = fleet_of(ages("old", "NaN", "-inf", 30, 99), **AGES, **EXACT).run().result
    assert (result["counts"], result["other"], result["missing"]) == ([1, 0], 1, 3)


def test_sites_may_each_save_their_file_differently(fleet_of):
    files = [
        "day,age\n2025-03-14,30.5\n2024-01-01,30.5\n",
        "Patients\r\n\r\nAge;Day\r\n50,5;14.03.2025\r\n".encode("utf-16"),
        '\ufeff"AGE"\t"day"\n 3.05e1\tMarch 14th, 2025',
    ]
    window = {"time_column": "day", "since": "2025-03-01"}
    assert fleet_of(files, **AGES, **window, **EXACT).run().result["counts"] == [2, 1]


@pytest.mark.parametrize("privacy", [EXACT, {"unit": "row"}], ids=str)
def test_a_site_whose_dates_are_ambiguous_sits_out(fleet_of, privacy):
    files = ["day\n2025-03-14\n"] * 3 + ["day\n03/04/2025\n"]
    fleet = fleet_of(files, kind="count", time_column="day", since="2025-03-10", **privacy).run()
    assert (fleet.result["devices"], fleet.result["sat_out"]) == (3, {"unreadable_data": 1})
    assert "could start with its day or its month" in fleet.history(3)[0].detail


def test_devices_that_hide_unreadable_data_in_the_noise_are_still_reported(fleet_of):
    files = ["day\n2025-03-14\n"] * 4 + ["day\n03/04/2025\n"] * 8
    result = fleet_of(files, kind="count", time_column="day", since="2025-03-10", epsilon=50).run().result
    assert (round(result["count"]), result["unreadable"], result["sat_out"]) == (4, 8, {})
    assert "About 8 of the devices couldn't read their data" in render_bars(result)


def test_no_total_overflows(fleet_of):
    keys = {"kind": "sum", "column": "age", "range": [-9e37, 9e37]}
    result = fleet_of(["age\n" + "8e37\n" * 1000] * 4, **keys, **EXACT).run().result
    assert result["sum"] == pytest.approx(4000 * 8e37)


def test_strings_from_devices_stay_text_in_every_output(fleet_of, tmp_path):
    strings = ["=1+1", "\x1b[2J", "<script>&", "[red]x"]
    fleet = fleet_of(["word\n" + "\n".join(strings) + "\n"] * 3, kind="heavy_hitters", column="word", **EXACT)
    result = write_results(fleet.run().store, fleet.task_id, tmp_path / "run")
    assert sorted(result["strings"]) == sorted(strings)
    assert "\x1b" not in render_bars(result)
    table = csv.DictReader(io.StringIO((tmp_path / "run/result.csv").read_text("utf-8-sig")))
    assert {row["label"] for row in table} == {"'=1+1", r"\x1b[2J", "<script>&", "[red]x"}
    assert ">&lt;script&gt;&amp;<" in (tmp_path / "run/report.html").read_text()
