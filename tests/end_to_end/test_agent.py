import json
import os
import queue
import threading
from pathlib import Path

import numpy as np
import onnx
import psutil
import pytest

from edge_agent import Agent, EdgefedError
from tests.eligibility.phone import Phone
from tests.end_to_end.site import PATIENCE, rounds_in
from tests.tasks import Regression, linear_model

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def serving(site):
    site.init()
    site.serve()
    return site


def test_a_phone_unplugged_in_mid_training_stops_and_the_round_finishes_without_it(serving, tmp_path):
    problem, phone = Regression(tmp_path, [1, 1, 1, 50_000]), Phone(tmp_path / "phone")
    homes = serving.enrol(problem.devices)
    serving.start_agents(homes[:3])
    (homes[3] / "settings.toml").unlink()
    (agent,) = serving.start_agents(homes[3:], always=False, environment=phone.environment())
    submit = serving.start(
        "coordinator",
        "submit",
        problem.task(rounds=1, epochs=5000, batch_size=1, learning_rate=0.001, gather_timeout=600),
        "--wait",
    )
    submit.wait_for("waiting for trained models: 3 of 4")
    threads = psutil.Process(agent.handle.pid).threads()
    assert 19 in [os.getpriority(os.PRIO_PROCESS, thread.id) for thread in threads]
    phone.unplug()
    agent.wait_for("[not_eligible]")
    assert submit.wait() == 0
    assert [(row["devices"], row["attempts"]) for row in rounds_in(serving.results("line"))] == [(3, 1)]
    assert [device["blockers"][0] for device in serving.json("devices", "--state", "ineligible")] == [
        "charging"
    ]
    (entry,) = json.loads(serving.edge_agent(homes[3], "history", "--json").stdout)
    assert (entry["outcome"], entry["shared"]) == ("not_eligible", "nothing")


def test_the_owners_policy_wins_over_a_task(serving, tmp_path):
    problem = Regression(tmp_path, [5] * 4)
    homes = serving.enrol(problem.devices, "--allow-unmasked")
    (homes[0] / "settings.toml").write_text("[policy]\nrequire_masking = true\n")
    agents = serving.start_agents(homes)
    serving.edgefed(
        "submit", problem.task(gather_timeout=0, tables={"privacy": {"masking": False}}), "--wait"
    )
    assert "require_masking" in agents[0].wait_for("[policy]")
    assert {row["devices"] for row in rounds_in(serving.results("line"))} == {3}


def test_the_examples_run(serving, tmp_path):
    problem, phone, busy = Regression(tmp_path, [5] * 2), Phone(tmp_path / "phone"), tmp_path / "busy"
    homes = serving.enrol(problem.devices)
    serving.start_agents(homes[:1])
    busy.touch()
    (homes[1] / "settings.toml").write_text("[eligibility]\npoll_seconds = 0.1\n")
    on_phone = phone.environment() | {"PYTHONPATH": str(EXAMPLES)}
    careful = serving.start("own_condition", busy, environment=on_phone | {"EDGE_AGENT_HOME": str(homes[1])})
    embedded = serving.start(
        "embed", serving.invite(), environment=on_phone | {"EDGE_AGENT_HOME": str(tmp_path / "app")}
    )
    careful.wait_for("the application is busy")
    submit = serving.start("coordinator", "submit", problem.task(rounds=1, devices_per_round=3), "--wait")
    submit.wait_for("1 held by application")
    busy.unlink()
    assert (submit.wait(), embedded.wait()) == (0, 0)
    embedded.wait_for("Prediction: [[")


def test_an_application_sees_each_model_without_a_restart(serving, tmp_path):
    problem, events = Regression(tmp_path, [5] * 3), queue.SimpleQueue()
    homes, x = serving.enrol(problem.devices), np.ones((3, 8))
    serving.start_agents(homes[1:])

    def wait_for(kind):
        while events.get(timeout=PATIENCE).kind != kind:
            pass

    threads = threading.active_count()
    with Agent(homes[0], always=True, on_event=events.put) as agent:
        with pytest.raises(EdgefedError, match="no model 'line' yet"):
            agent.predict("line", x)
        with pytest.raises(EdgefedError, match="Another agent"):
            Agent(homes[0], always=True).start()
        serving.edgefed("submit", problem.task(rounds=2), "--wait")
        after_one = problem.fedavg([range(3)])[0]
        np.testing.assert_allclose(
            agent.predict("line", x), x @ after_one["weight"].T + after_one["bias"], atol=1e-5
        )
        for value in (1, 2):
            onnx.save(linear_model(np.full((2, 8), value)), tmp_path / "new.onnx")
            serving.edgefed(
                "release",
                tmp_path / "new.onnx",
                "--name",
                "fixed",
                "--stages",
                "100",
                "--soak",
                "0",
                "--no-gate",
                "--wait",
            )
            wait_for("installed")
            assert (agent.predict("fixed", x) == 8 * value).all()
        serving.edgefed("rollback", "fixed")
        wait_for("installed")
        assert (agent.predict("fixed", x) == 8).all()
        before = agent.predict("line", x)
    assert threading.active_count() <= threads
    assert (Agent(homes[0]).predict("line", x) == before).all()


def test_agents_and_the_coordinator_killed_in_mid_release_carry_on(serving, tmp_path):
    problem = Regression(tmp_path, [20] * 3, features=2000, outputs=500)
    homes = serving.enrol(problem.devices)
    agents = serving.start_agents(homes)
    models = [linear_model(share * problem.truth).SerializeToString() for share in (0, 1)]
    (tmp_path / "old.onnx").write_bytes(models[0])
    (tmp_path / "new.onnx").write_bytes(models[1])
    serving.edgefed(
        "release", tmp_path / "old.onnx", "--name", "line", "--stages", "100", "--soak", "0", "--wait"
    )
    release = serving.start(
        "coordinator",
        "release",
        tmp_path / "new.onnx",
        "--name",
        "line",
        "--data",
        "points",
        "--loss",
        "mse",
        "--soak",
        "1",
        "--wait",
    )
    release.wait_for("stage 1")
    for process in (serving.server, *agents):
        process.kill()
    assert {(home / "models/line.onnx").read_bytes() for home in homes} <= set(models)
    serving.serve()
    serving.start_agents(homes)
    assert release.wait() == 0, release.said
    assert {(home / "models/line.onnx").read_bytes() for home in homes} == {models[1]}
