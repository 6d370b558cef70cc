"""What the charts are given to draw."""

import json

import pytest

from coordinator.dashboard import charts
from coordinator.dashboard.assets import ASSETS
from coordinator.dashboard.report import write_comparison
from edge_agent.core.errors import EdgefedError


def round_of(number, devices, *phases):
    keys = ("what", "asked", "answered", "seconds")
    common = {"seconds": 10, "loss": 1, "bytes_up": 100 * devices, "bytes_down": 1, "undone": False}
    phases = [dict(zip(keys, phase, strict=True)) for phase in phases]
    return common | {"round": number, "devices": devices, "phases": phases}


ROUNDS = [
    round_of(1, 9, ("trained models", 13, 10, 5), ("uploads", 10, 9, 2), ("confirmations", 9, 8, 1)),
    round_of(2, 6, ("trained models", 11, 8, 4), ("uploads", 8, 7, 1), ("uploads", 7, 6, 2)),
]


def lines_of(key, evaluations=(), rounds=ROUNDS):
    drawn = charts.training_charts({"parameters": 250}, {"rounds": rounds, "evaluations": evaluations})
    return {line.label: line for chart in drawn if chart.key == key for line in chart.lines}


def test_the_funnel_is_the_mean_round_and_a_repeated_phase_counts_once():
    assert charts.funnel(ROUNDS) == {"Selected": 12, "Trained": 9, "Uploaded": 7.5, "Summed": 7.5}


def test_a_round_of_several_groups_never_sums_more_than_it_selected():
    rounds = [round_of(1, 9, ("trained models", 4, 4, 5), ("uploads", 3, 3, 2))]
    assert charts.funnel(rounds) == {"Selected": 4, "Trained": 4, "Uploaded": 3, "Summed": 3}
    assert {name: line.y for name, line in lines_of("devices", rounds=rounds).items()} == {"Summed": [9]}
    assert lines_of("devices")["Selected"].y == [13, 11]


def test_an_undone_round_and_its_scores_are_hollow():
    scores = {"round": 2, "loss": 9, "loss_spread": 0, "accuracy": None}
    lines = lines_of("loss", [scores], [ROUNDS[0], ROUNDS[1] | {"undone": True}])
    assert (lines["Training"].hollow, lines["Held out"].hollow) == ([False, True], [True])


def test_the_phases_add_up_to_the_round():
    assert {name: line.y for name, line in lines_of("phases").items()} == {
        "Download and train": [5, 4],
        "Uploads": [2, 3],
        "Confirmations": [1, 0],
        "The rest": [2, 3],
    }


def test_bytes_stand_beside_four_for_each_parameter():
    lines = lines_of("bytes")
    assert (lines["Up"].y, lines["float32, each way"].y) == ([100, 100], [1000, 1000])


def test_accuracy_has_its_spread_as_a_band_and_no_chart_without_scores():
    scores = {"round": 2, "loss": 1, "loss_spread": 0, "accuracy": 0.9, "accuracy_spread": 0.2}
    (line,) = lines_of("accuracy", [scores]).values()
    assert (line.x, line.low, line.y, line.high) == ([2], [0.7], [0.9], [1])
    assert lines_of("accuracy") == lines_of("epsilon") == {}


@pytest.mark.parametrize("text", [None, "{", "[]", json.dumps({"round": 1})])
def test_comparing_a_folder_that_is_no_run_names_the_file(tmp_path, text):
    if text:
        (tmp_path / "rounds.jsonl").write_text(text)
    with pytest.raises(EdgefedError, match=r"rounds\.jsonl .* Name a folder"):
        write_comparison(tmp_path, [tmp_path], [], [])


def test_a_comparison_never_replaces_a_runs_own_report(tmp_path):
    (tmp_path / "result.json").touch()
    with pytest.raises(EdgefedError, match="Name another folder"):
        write_comparison(tmp_path, [tmp_path], [], [])


def test_the_chart_library_is_uplots_own_release():
    """These are the hashes of dist/uPlot.iife.min.js and dist/uPlot.min.css in npm's uplot 1.6.31."""
    assert ASSETS["uplot.js"].digest == "sha256-LSforT0igWRSXOIT+dxxbzm0467gzHc/s0kcls9JIaI="
    assert ASSETS["uplot.css"].digest == "sha256-32MMao1vjur/JktQ9zzlsRT2Rv/ZoLt08EmwoAE1+gQ="
