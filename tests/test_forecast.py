import os
import re
from dataclasses import replace

import numpy as np
import pytest

from coordinator.compression.channels import Exact, channels_for
from coordinator.privacy_settings import PrivacySettings
from coordinator.settling import settle
from coordinator.submission import read_submission
from edge_agent.core.errors import EdgefedError
from tests.rounds.memory_fleet import MemoryFleet
from tests.tasks import Regression

NOISED = {"epsilon": 4}


@pytest.fixture
def problem(tmp_path):
    return Regression(tmp_path, [20] * 4, features=400, outputs=100)


def forecast(problem, *, fleet=1000, privacy=None, compression=None, **training):
    task = problem.task(tables={"privacy": privacy or {}, "compression": compression or {}}, **training)
    return read_submission(task).forecast(fleet)


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"compression": {"name": "top_k", "fraction": 0.1}}, "can't be summed under masks"),
        ({"compression": {"name": "qsgd"}}, "can't be summed under masks"),
        ({"devices_per_round": 2}, "could read another's update"),
        ({"privacy": NOISED | {"amplification": True}}, "neither random nor hidden"),
        ({"privacy": NOISED | {"sampling_rate": 0.01}}, "neither random nor hidden"),
        ({"privacy": NOISED | {"weighted": True}}, "uncapped weight"),
        ({"privacy": NOISED | {"clip": 0}}, "without a clip"),
        ({"privacy": NOISED | {"clip": 1e300}}, "without a clip"),
        ({"privacy": NOISED | {"raw_metrics": True}}, "metrics are noised"),
        ({"privacy": NOISED | {"seed": 1}}, "drawn again"),
        (
            {
                "privacy": NOISED | {"masking": False, "noise": "central"},
                "compression": {"name": "top_k", "fraction": 0.1},
            },
            "only a shared sample",
        ),
        ({"privacy": NOISED, "compression": {"name": "low_rank"}}, "only a shared sample"),
        ({"privacy": NOISED | {"masking": False}}, "too little without masks"),
        ({"privacy": {"dropout": 0.45, "colluders": 0.3}, "devices_per_round": 20}, "no threshold is safe"),
        ({"compression": {"name": "quantize"}, "devices_per_round": 1000}, "`bits` to at least 9"),
        ({"compression": {"name": "subsample", "fraction": 0.1, "bits": 4}}, "too narrow"),
        ({"privacy": NOISED | {"adaptive_clipping": True}}, "Set a fixed `clip`"),
        ({"privacy": {"epsilon": 0.01}, "rounds": 1000, "fleet": 4}, "drown this model"),
        ({"privacy": {"clip": 1}}, "does nothing without `epsilon`"),
        ({"privacy": {"epsilon": 0}}, "`epsilon` must be from"),
        ({"compression": {"bytes_per_round": 1000}}, "keys and the thinnest update take"),
        ({"compression": {"name": "subsample"}}, "needs a `fraction`"),
        ({"compression": {"rank": 4}}, 'goes with `name` = "low_rank"'),
    ],
)
def test_what_cant_work_together_is_refused_with_its_reason(problem, settings, reason):
    with pytest.raises(EdgefedError, match=reason):
        forecast(problem, **settings)


@pytest.mark.parametrize(
    "tables", [{}, {"privacy": NOISED}, {"compression": {"name": "subsample", "fraction": 0.1}}], ids=str
)
def test_the_forecast_of_bytes_is_what_the_first_round_sends(tmp_path, problem, tables):
    said = forecast(problem, fleet=4, rounds=1, **tables)
    promised, model, keys, plan = map(float, re.findall(r"([\d.]+) kB(?!\))", said))
    with MemoryFleet(tmp_path / "home", problem.devices, problem.task(rounds=1, tables=tables)) as fleet:
        assert fleet.run().rounds[0].bytes_up / 4 == pytest.approx(1000 * promised, rel=0.15)
        down = model + plan + keys * (1 if "privacy" in tables else 2)
        assert fleet.rounds[0].bytes_down / 4 == pytest.approx(1000 * down, rel=0.1)


def test_batch_statistics_travel_exactly_and_are_refused_under_noise(problem):
    submission = read_submission(problem.task(rounds=20))
    plan, task = replace(submission.compiled.plan, statistics=("weight",)), submission.task
    assert {type(each) for each in channels_for(plan, task.compression, os.urandom, samples=True)} == {Exact}
    with pytest.raises(EdgefedError, match="Use GroupNorm"):
        settle(replace(task, privacy=PrivacySettings(**NOISED)), plan, fleet_size=4)


def test_the_cohort_that_is_said_to_be_needed_makes_noise_equal_to_signal(problem):
    settings = {"privacy": NOISED | {"participations": 2}, "rounds": 10}
    needed = int(
        re.search(r"about (\d+) devices a round", forecast(problem, devices_per_round=50, **settings))[1]
    )
    said = forecast(problem, devices_per_round=needed, **settings)
    assert float(re.search(r"noise is ([\d.]+) times", said)[1]) == pytest.approx(1, abs=0.01)
    assert f"{5 * needed:,} devices that turn up" in said


@pytest.mark.parametrize("compression", [{}, {"name": "subsample", "fraction": 0.1}], ids=str)
def test_the_forecast_of_noise_is_what_a_round_adds_to_the_model(tmp_path, problem, compression):
    tables = {"privacy": NOISED | {"clip": 1}, "compression": compression}
    said = forecast(problem, fleet=4, rounds=1, **tables)
    with MemoryFleet(tmp_path / "home", problem.devices, problem.task(rounds=1, tables=tables)) as fleet:
        moved = np.linalg.norm(fleet.run().weights["weight"] - problem.start)
    assert float(re.search(r"noise is ([\d.]+) times", said)[1]) == pytest.approx(moved, rel=0.1)


def test_the_forecast_warns_of_a_loose_delta_and_of_devices_own_limit(problem):
    assert "`delta`" not in (plain := forecast(problem, privacy=NOISED))
    assert "policy" not in plain
    assert "`delta` this large" in forecast(problem, privacy=NOISED | {"delta": 0.001})
    assert "unless their policy allows more" in forecast(problem, privacy={"epsilon": 11})
