import numpy as np
import pytest

from coordinator.simulation.traits import is_faulty
from coordinator.simulation_settings import SimulationSettings
from edge_agent.core.errors import EdgefedError
from tests.simulation.runs import Classes, run
from tests.tasks import Regression


@pytest.mark.parametrize(
    ("faults", "factor"),
    [
        (["flip_update"], -1),
        (["scale_update"], 4),
        (["flip_update", "scale_update"], -4),
        (["free_ride"], 0),
        (["flip_labels"], 1),
    ],
)
def test_the_named_devices_send_what_their_fault_says(tmp_path, faults, factor):
    problem = Regression(tmp_path, [6] * 5)
    tables = {"compression": {"name": "none"}, "simulation": {"faulty": 0.4, "faults": faults, "scale": 4}}
    done = run(problem, problem.task(rounds=1, tables=tables))
    faulty = [device.name in done.summary["faulty"] for device in problem.devices]
    assert sum(faulty) == 2
    if faults == ["flip_labels"]:
        problem.examples = [
            (x, -y if bad else y) for (x, y), bad in zip(problem.examples, faulty, strict=True)
        ]
    updates = [problem.fedavg([[device]])[0]["weight"] - problem.start for device in range(5)]
    expected = np.mean(
        [each * (factor if bad else 1) for each, bad in zip(updates, faulty, strict=True)], axis=0
    )
    np.testing.assert_allclose(done.weights["weight"] - problem.start, expected, atol=1e-5)


def test_the_model_learns_a_backdoor_and_flipped_classes(tmp_path):
    problem = Classes(tmp_path, 5)

    def summary(fault, share):
        simulation = {"faulty": share, "faults": [fault], "backdoor_label": 2}
        return run(problem, problem.task(rounds=8, epochs=5, tables={"simulation": simulation})).summary

    planted = summary("backdoor", 0.6)
    assert planted["backdoor_success"] > 0.8
    assert planted["evaluation"]["accuracy"] > 0.75
    assert summary("flip_labels", 1)["evaluation"]["accuracy"] < 0.45


@pytest.mark.parametrize("devices", [1, 10, 97, 360])
def test_exactly_the_share_is_faulty(devices):
    settings = SimulationSettings(faulty=0.3, faults=("free_ride",))
    assert sum(is_faulty(settings, b"seed", index, devices) for index in range(devices)) == round(
        0.3 * devices
    )


@pytest.mark.parametrize(
    ("keys", "problem"), [({"faulty": 0.05}, "of 3 devices is none"), ({"backdoor_label": 3}, "below 3")]
)
def test_a_fault_that_could_not_act_is_refused(tmp_path, keys, problem):
    classes = Classes(tmp_path, 3)
    with pytest.raises(EdgefedError, match=problem):
        run(classes, classes.task(tables={"simulation": {"faulty": 0.5, "faults": ["backdoor"]} | keys}))
