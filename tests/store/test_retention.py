import time

import numpy as np
import pytest
from click.testing import CliRunner

from coordinator.cli import cli
from coordinator.compiler import inspect_model
from coordinator.release import ReleaseSettings
from coordinator.store.tables import State
from coordinator.submission import read_submission
from edge_agent.core.errors import EdgefedError
from tests.tasks import Regression, linear_model

DAY = 86_400


@pytest.fixture
def edgefed(tmp_path):
    environment = {"EDGEFED_HOME": str(tmp_path / "home")}
    return lambda *words: CliRunner().invoke(cli, words, env=environment, catch_exceptions=False).output


def release(store, *, labels=(), state=State.FINISHED):
    model, interface = inspect_model(linear_model(np.ones((2, 8))).SerializeToString())
    row = store.releases.add("line", model, interface, ReleaseSettings((100,), 0, labels))
    store.releases.change(row, state=state)


def test_only_the_models_of_tasks_that_ended_long_ago_go_and_only_on_request(tmp_path, store, fleet_for):
    problem = Regression(tmp_path, [3, 4, 5])
    fleet = fleet_for(problem, problem.task()).run()
    paused = read_submission(problem.task("paused")).store(store)
    store.tasks.change(paused, while_in=[State.RUNNING], state=State.PAUSED)
    assert store.retention.apply(time.time() + 9999 * DAY) == []
    store.retention.keep_for(30 * DAY)
    assert store.retention.apply(time.time() + 29 * DAY) == []
    assert store.retention.apply(time.time() + 31 * DAY) == ["the model of the task line"]
    assert (len(fleet.rounds), store.tasks.weights(paused)[0]) == (3, 0)
    for use in (lambda: fleet.weights, lambda: store.tasks.extend(fleet.task, 1)):
        with pytest.raises(EdgefedError, match="edgefed retention"):
            use()
    assert fleet.task.state == State.FINISHED


def test_every_device_keeps_its_release_and_one_to_roll_back_to(store):
    for labels in [(), ("north",), (), ("north",), ("north",), ("south",)]:
        release(store, labels=labels)
    release(store, state=State.ROLLED_BACK)
    release(store, state=State.RUNNING)
    store.retention.keep_for(DAY)
    assert store.retention.apply(time.time() + 2 * DAY) == ["line version 2", "line version 7"]


def test_the_command_previews_and_deletes_and_no_rollback_leads_to_a_deleted_model(
    tmp_path, fleet_for, edgefed
):
    problem = Regression(tmp_path, [5] * 3, features=1000, outputs=500)
    fleet = fleet_for(problem, problem.task())
    for _ in range(3):
        release(fleet.store)
    edgefed("cancel", "line")
    assert "Would delete line version 1." in edgefed("retention", "0s", "--dry-run")
    assert "for ever" in edgefed("retention")
    assert "Deleted line version 1." in edgefed("retention", "0s")
    assert (fleet.home.path / "edgefed.db").stat().st_size < 1_000_000  # The task's model took 2 MB.
    assert "return to version 2" in edgefed("rollback", "line")
    with pytest.raises(EdgefedError, match="has deleted version 1"):
        edgefed("rollback", "line", "--version", "2")
