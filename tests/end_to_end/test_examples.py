"""Runs the manual's Python examples as they stand. Those of the operator's guide have their own file."""

import numpy as np
import onnx
import pytest
import torch

from tests.end_to_end.site import rounds_in
from tests.manual import PAGES, blocks
from tests.tasks import Regression, linear_model, weights_in


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(source, **names):
    exec(source, names)
    return names


def test_no_page_has_an_example_that_is_not_run():
    pages = {page.name for page in PAGES if blocks(page, "python")}
    assert pages == {"agent.md", "models.md", "operating.md", "queries.md", "simulation.md"}


@pytest.mark.filterwarnings("ignore:Exporting a model while", "ignore::FutureWarning")
def test_a_module_is_exported_and_trained_without_a_fleet():
    export, train = blocks("models.md", "python")
    x = np.random.default_rng(0).standard_normal((1000, 3), np.float32)
    torch.manual_seed(0)
    run(export, torch=torch, module=torch.nn.Linear(3, 3), example=torch.zeros(2, 3))
    trainer = run(train, x=x, y=x.argmax(axis=1))["trainer"]
    assert trainer.evaluate(x, x.argmax(axis=1)).accuracy > 0.9
    np.testing.assert_array_equal(weights_in("trained.onnx")["weight"], trainer.weights()["weight"])


def test_a_million_devices_are_simulated(tmp_path):
    (example,) = blocks("simulation.md", "python")
    Regression(tmp_path, [50] * 3).task("task", rounds=2)
    run(example, __name__="__main__")
    assert [row["examples"] for row in rounds_in(tmp_path / "runs/million")] == [150, 150]


def test_a_fleet_is_asked_and_an_application_records_and_predicts(site, tmp_path, monkeypatch):
    (ask, record), (embed,) = blocks("queries.md", "python"), blocks("agent.md", "python")
    problem = Regression(tmp_path, [5] * 3)
    for device in problem.devices:
        (device / "heart.csv").write_text("chol\n" + "200\n300\n" * 500)
    site.init()
    site.serve()
    homes = site.enrol(problem.devices)
    agents = site.start_agents(homes)
    monkeypatch.setenv("EDGEFED_HOME", str(site.home))
    monkeypatch.setenv("EDGE_AGENT_HOME", str(homes[0]))
    assert run(ask)["result"]["mean"] == pytest.approx(250, abs=10)

    run(record)
    assert (homes[0] / "data/taps.csv").read_text().endswith(',"ok",1.2\n')

    onnx.save(linear_model(np.ones((2, 8))), "ones.onnx")
    site.edgefed("release", tmp_path / "ones.onnx", "--name", "points-model", "--stages", 100, "--soak", 0)
    agents[0].wait_for("Installed version 1")
    agents[0].kill()
    x, y = problem.examples[0]
    agent = run(embed, token=site.invite(), x=x, y=y)["agent"]
    np.testing.assert_allclose(agent.predict("points-model", x)[:, 0], x.sum(axis=1), atol=1e-5)
