from collections import Counter

import numpy as np
import pytest

from coordinator import Population
from coordinator.simulation import rehearsal
from edge_agent.core.errors import EdgefedError
from edge_agent.device.memories import Memories
from edge_agent.state.keepsakes import Keepsakes
from tests.simulation.runs import run
from tests.tasks import Regression


def rows_of(device):
    x = np.random.default_rng(device).standard_normal((5, 8)).astype(np.float32)
    return x, x[:, :2] + 1


class Recorded(list):
    def build(self, device):
        self.append(device)
        return rows_of(device)


@pytest.fixture
def problem(tmp_path):
    return Regression(tmp_path, [5] * 4)


def test_only_the_drawn_of_a_billion_are_built_and_their_average_is_the_model(problem):
    built = Recorded()
    task = problem.task(rounds=5, over_selection=1, tables={"compression": {"name": "none"}})
    done = run(problem, task, Population(10**9, built.build))
    assert len(set(built)) == len(built) == 20
    assert min(built) < 3 * 10**8 < 7 * 10**8 < max(built)
    problem.examples = {device: rows_of(device) for device in built}
    problem.assert_matches(done.weights, np.reshape(built, (5, 4)))


@pytest.mark.parametrize(
    ("tables", "keeper", "method"),
    [
        (
            {"compression": {"name": "top_k", "fraction": 0.25}, "privacy": {"masking": False}},
            Keepsakes,
            "get",
        ),
        ({"strategy": {"name": "scaffold"}}, Memories, "recall"),
    ],
)
def test_a_device_that_is_drawn_again_has_what_it_kept(problem, monkeypatch, tables, keeper, method):
    monkeypatch.setattr(rehearsal, "SAMPLED_FROM_COHORTS", 4)
    built, recalled, fetch = Recorded(), [], getattr(keeper, method)

    def spy(*arguments):
        found = fetch(*arguments)
        if keeper is Memories or arguments[-1] == "residual":
            recalled.append(found is not None)
        return found

    monkeypatch.setattr(keeper, method, spy)
    task = problem.task(rounds=10, over_selection=1, tables=tables)
    run(problem, task, Population(20, built.build), skip_crypto=True)
    assert max(Counter(built).values()) > 2
    assert recalled == [device in built[:place] for place, device in enumerate(built)]


def test_a_sampled_run_is_the_same_in_two_processes(problem):
    simulation = {
        "speed": [0.1, 1],
        "hours_per_day": 8,
        "dropout": 0.1,
        "faulty": 0.1,
        "faults": ["free_ride"],
    }
    task, population = problem.task(rounds=6, tables={"simulation": simulation}), Population(10**6, rows_of)
    assert run(problem, task, population).fingerprint == run(problem, task, population, workers=2).fingerprint


def test_a_function_that_always_fails_ends_the_run_with_its_error(problem, capsys, monkeypatch):
    monkeypatch.setattr(rehearsal, "MAX_FRUITLESS_ATTEMPTS", 5)
    with pytest.raises(EdgefedError, match="Round 1 isn't done"):
        run(problem, problem.task(), Population(10**6, lambda device: 1 / 0))
    said = capsys.readouterr().err
    assert 0 < said.count("ZeroDivisionError") <= 20
