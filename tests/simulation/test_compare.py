import json

import pytest

from edge_agent.core.errors import EdgefedError
from tests.simulation.runs import Classes, run


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    problem = Classes(tmp_path_factory.mktemp("compare"), 20)
    tables = {"evaluation": {"every": 2}, "simulation": {"speed": 0.1}}
    return [
        run(problem, problem.task(rounds=6, learning_rate=rate, tables=tables), name=name, skip_crypto=True)
        for name, rate in (("quick", 1.0), ("<b>slow", 1e-5))
    ]


def test_each_run_is_measured_up_to_its_first_evaluation_at_the_target(runs, edgefed):
    scores = [row["evaluation"] for row in runs[0].rounds if row["evaluation"]]
    best = max(scores, key=lambda score: score["accuracy"])
    quick, slow = json.loads(
        edgefed("compare", *(each.folder for each in runs), "--target", best["accuracy"], "--json")
    )
    so_far = runs[0].rounds[: best["round"]]
    assert quick["to_target"]["rounds"] == best["round"]
    assert quick["to_target"]["seconds"] == pytest.approx(10 * best["round"], abs=1)
    paid_for = so_far + [row["evaluation"] for row in so_far if row["evaluation"]]
    assert quick["to_target"]["bytes_up"] == sum(row["bytes_up"] for row in paid_for)
    assert quick["accuracy_worst_tenth"] == scores[-1]["accuracy_worst_tenth"]
    assert (slow["to_target"], slow["total"]["rounds"]) == (None, 6)


def test_the_table_and_the_page_show_every_run(runs, edgefed, tmp_path):
    heading, quick, slow = edgefed(
        "compare", *(each.folder for each in runs), "--target", 0.7, "--out", tmp_path
    ).splitlines()
    assert "WORST TENTH" in heading
    assert "EPSILON" not in heading
    assert f"{runs[0].summary['evaluation']['accuracy']:.2%}" in quick
    assert "never" in slow
    assert "&lt;b&gt;slow" in (tmp_path / "report.html").read_text()


def test_what_cannot_be_compared_is_named(runs, edgefed, tmp_path):
    with pytest.raises(EdgefedError, match=r"result\.json can't be read"):
        edgefed("compare", tmp_path)
    with pytest.raises(EdgefedError, match="from 0 to 1"):
        edgefed("compare", runs[0].folder, "--target", 97)
    with pytest.raises(EdgefedError, match="holds a run"):
        edgefed("compare", runs[0].folder, "--out", runs[0].folder)
    for name in ("result.json", "rounds.jsonl"):
        (tmp_path / name).write_text("[]")
    with pytest.raises(EdgefedError, match="damaged"):
        edgefed("compare", tmp_path)
