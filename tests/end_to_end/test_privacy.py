import json

import pytest

from tests.end_to_end.site import rounds_in
from tests.tasks import Regression


def test_a_noised_task_is_forecast_published_once_charged_and_stopped_by_the_devices(served, tmp_path):
    problem = Regression(tmp_path, [20] * 3, features=400, outputs=300)
    homes = served.enrol(problem.devices)
    served.start_agents(homes)
    task = problem.task(rounds=3, tables={"privacy": {"epsilon": 12}})
    said = served.edgefed("submit", task, "--dry-run").stdout
    assert "in at most 3 rounds" in said
    assert "devices stop at epsilon 10" in said
    assert served.json("status")["tasks"] == []

    assert "no privacy budget left" in served.edgefed("submit", task, "--wait").stdout
    rounds = rounds_in(served.results("line"))
    assert len(rounds) == 2
    assert 9 < rounds[-1]["epsilon"] < 10
    assert (
        f"points: epsilon {rounds[-1]['epsilon']:.3g} of 10 spent"
        in served.edge_agent(homes[0], "history").stdout
    )
    history = json.loads(served.edge_agent(homes[0], "history", "--json").stdout)
    assert [entry["shared"] for entry in history[:3]] == ["masked and noised update and loss"] * 2 + [
        "nothing"
    ]
    assert history[0]["epsilon"] == pytest.approx(rounds[0]["epsilon"])
    assert rounds[0]["bytes_down"] == pytest.approx(3 * history[0]["bytes_down"], rel=0.02)
