import json
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest

from edge_agent.core.errors import SitOut
from edge_agent.core.queries import Query, devices_needed
from tools.benchmarking.queries import RHO, Fleet, ask, coverage, repeat

VALUES = np.random.default_rng(0).normal(50, 15, 10_000).clip(0, 100)
SITES = Fleet([{"x": part} for part in np.array_split(VALUES, 4)])
STRINGS = Query(kind="heavy_hitters", column="x")


def test_an_exact_histogram_equals_numpys():
    edges = (20.0, 40.0, 60.0, 100.0)
    fleet = Fleet([*SITES.devices, {"x": [20, 40, 100, 101, np.nan, np.inf, -np.inf]}])
    result = ask(Query(kind="histogram", column="x", bins=edges), fleet)
    assert result["counts"] == np.histogram([*VALUES, 20, 40, 100], edges)[0].tolist()
    assert (result["other"], result["missing"], result["devices"]) == (np.sum(VALUES < 20) + 1, 3, 5)


def test_exact_sums_and_quantiles_equal_numpys():
    clamped, keys = VALUES.clip(30, 90), {"column": "x", "range": (30, 90)}
    assert ask(Query(kind="sum", **keys), SITES)["sum"] == pytest.approx(clamped.sum(), rel=1e-14)
    result = ask(Query(kind="mean", **keys), SITES)
    assert (result["mean"], result["variance"]) == pytest.approx((clamped.mean(), clamped.var()), rel=1e-12)
    figures = ask(Query(kind="quantiles", **keys), SITES)["figures"]
    for figure, truth in zip(
        figures, np.quantile(clamped, [0.25, 0.5, 0.75], method="inverted_cdf"), strict=False
    ):
        assert figure["low"] <= truth <= figure["high"] <= figure["low"] + 0.031


@pytest.mark.parametrize(("mean", "scale"), [(0, 1e-15), (1.7e9, 0.01), (-1e30, 1e29), (0.1, 0)])
def test_moments_need_no_range(mean, scale):
    values = mean + scale * VALUES
    fleet = Fleet([{"x": [*part, np.nan]} for part in np.array_split(values, 4)])
    result = ask(Query(kind="moments", columns=("x",)), fleet)
    assert result["means"] == pytest.approx([values.mean()], rel=1e-12, abs=0)
    assert result["deviations"] == pytest.approx([(values - mean).std()], rel=1e-9, abs=0)
    assert (result["counts"], result["missing"]) == ([10_000], [4])


def test_a_number_too_large_to_add_is_refused():
    with pytest.raises(SitOut, match="beyond"):
        ask(Query(kind="moments", columns=("x",)), Fleet([{"x": [1e200]}]))


@pytest.mark.parametrize(
    ("keys", "truth"),
    [
        ({"kind": "histogram", "bins": (0, 50)}, {"0 to 50": np.sum(VALUES <= 50)}),
        ({"kind": "count"}, {"count": 10_000}),
        ({"kind": "sum", "range": (0, 100)}, {"sum": VALUES.sum()}),
        ({"kind": "mean", "range": (0, 400)}, {"mean": VALUES.mean()}),
        ({"kind": "mean", "range": (0, 150)}, {"variance": VALUES.var()}),
        ({"kind": "quantiles", "range": (0, 100), "quantiles": (0.5,)}, {"50%": np.sort(VALUES)[4999]}),
    ],
    ids=["histogram", "count", "sum", "mean", "variance", "median"],
)
def test_intervals_cover_the_truth_and_are_not_padded(keys, truth):
    results = repeat(Query(column="x", unit="row", **keys), SITES, RHO[1], 1000)
    assert 0.93 <= coverage(results, lambda _: truth) <= 0.975


def test_errors_with_ten_thousand_devices():
    values, edges = VALUES.round(1), tuple(np.arange(101.0).tolist())
    fleet = Fleet.of_values(values.tolist())
    results = repeat(Query(kind="histogram", column="x", bins=edges), fleet, RHO[1], 30)
    errors = np.array([result["counts"] for result in results]) - np.histogram(values, edges)[0]
    assert 5 < np.sqrt(np.mean(errors**2)) <= 6
    assert all(result["figures"][-1]["noise"] and not result["figures"][50]["noise"] for result in results)
    results = repeat(Query(kind="quantiles", column="x", range=(0, 100)), fleet, RHO[1], 100)
    assert np.sqrt(np.mean([(np.mean(values < result["values"][1]) - 0.5) ** 2 for result in results])) < 0.01


def test_a_mean_weighs_devices_alike_whatever_they_miss():
    fleet = Fleet([{"x": [0.0] * 50}, {"x": [8.0, 12.0, np.nan, np.nan]}, {"x": [np.nan]}], [1000] * 3)
    result = ask(Query(kind="mean", column="x", range=(0, 20)), fleet, rho=100)
    assert (result["mean"], result["count"], result["missing"]) == pytest.approx((5, 2000, 1000), rel=0.001)


@pytest.mark.parametrize("rho", [None, RHO[4]])
def test_heavy_hitters_spell_any_script_and_omit_what_one_device_holds(rho):
    common = {
        "the": 400,
        "😂": 350,
        "привет": 300,
        "你好": 250,
        "👨‍👩‍👧‍👦": 220,
        "café": 120,
        "cafe\u0301 ": 80,
    }
    devices = [{"x": [text]} for text in common] + [{"x": ["secret"] * 5000}, {"x": ["z" * 33]}]
    fleet = Fleet(devices + [{"x": [f"rare{n}"]} for n in range(50)], [*common.values(), 1, 500] + [1] * 50)
    result = ask(STRINGS, fleet, rho=rho)
    assert result["strings"] == [*common][:6]
    assert result["counts"] == pytest.approx([400, 350, 300, 250, 220, 200], abs=10 if rho else 0)
    assert "secret" not in ask(replace(STRINGS, unit="row"), fleet, rho=rho)["strings"]


def test_heavy_hitters_recall_the_top_twenty():
    drawn = [f"w{rank}" for rank in np.random.default_rng(1).zipf(1.2, 10_000) % 500]
    found = ask(STRINGS, Fleet.of_values(drawn), rho=RHO[4])["strings"]
    assert len({text for text, _ in Counter(drawn).most_common(20)} & set(found)) >= 18


def test_heavy_hitters_are_found_for_each_group():
    fleet = Fleet([{"x": ["a", "b", "b"], "g": [0, 1, 1]}, {"x": ["a", "b", "a"], "g": [0, 1, 1]}])
    groups = ask(replace(STRINGS, group_by="g", groups=("p", "q")), fleet)["groups"]
    assert groups == {"p": {"strings": ["a"], "counts": [2]}, "q": {"strings": ["b"], "counts": [3]}}


def test_distinct_counts_all_values_exactly_and_the_common_ones_under_noise():
    query = Query(kind="distinct", column="x")
    fleet = Fleet([{"x": [str(value) for value in range(start, start + 400)]} for start in (0, 100)])
    results = [ask(query, fleet, seed=seed) for seed in range(200)]
    assert 0.92 <= coverage(results, lambda _: {"distinct": 500}) <= 0.985
    fleet = Fleet([{"x": [str(value)]} for value in range(140)], [100] * 40 + [1] * 100)
    assert ask(query, fleet, rho=RHO[1])["distinct"] == pytest.approx(40, abs=1)


@pytest.mark.parametrize(
    "keys",
    [
        {"kind": "histogram", "bins": (0, 2, 4)},
        {"kind": "mean", "range": (0, 4)},
        {"kind": "quantiles", "range": (0, 4), "quantiles": (0.5,)},
        {"kind": "heavy_hitters"},
        {"kind": "distinct"},
    ],
    ids=lambda keys: keys["kind"],
)
def test_devices_needed_is_where_an_answer_rises_above_the_noise(keys):
    query = Query(column="x", **keys)
    needed = devices_needed(query, RHO[1])

    def successes(devices):
        results = [ask(query, Fleet([{"x": ["1"]}], [devices]), rho=RHO[1], seed=seed) for seed in range(20)]
        json.dumps(results, allow_nan=False)
        return sum(bool(result["figures"]) and not result["figures"][0]["noise"] for result in results)

    assert successes(needed // 3) <= 4
    assert successes(needed * 2) >= 18
