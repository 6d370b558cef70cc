from dataclasses import replace

import numpy as np
import pytest

from edge_agent.device.workshop import Stopwatch
from tests.strategies.network import ROUNDS, Network, assert_close


class SecondsAStep(Stopwatch):
    def __init__(self, seconds):
        self._seconds = seconds

    def start(self):
        self._steps = 0

    def after_step(self):
        self._steps += 1
        return self._steps * self._seconds


@pytest.mark.parametrize("strategy", [{"name": "fedavg"}, {"name": "fedbuff", "buffer": 6}], ids=str)
def test_a_slow_device_sends_what_it_has_at_the_deadline_and_its_data_still_counts_in_full(
    tmp_path, fleet_for, strategy
):
    net = Network(tmp_path, (2, 3, 6, 9, 4, 1))
    fleet = fleet_for(net, net.task_with({"strategy": strategy}, train_timeout=100))
    workshop = replace(fleet.equipment[3].workshop, stopwatch=SecondsAStep(21))
    fleet.equipment[3] = replace(fleet.equipment[3], workshop=workshop)
    fleet.restart(3)
    w, steps = (
        net.start,
        np.array([4 if index == 3 else each.steps for index, each in enumerate(net.members)]),
    )
    weights = net.rows * [each.steps for each in net.members] / steps
    for _ in range(ROUNDS):
        ends = [device.sgd(w, steps=count) for device, count in zip(net.members, steps, strict=True)]
        w = np.average(ends, axis=0, weights=weights)
    assert net.members[3].steps == 10
    assert_close(fleet.run().weights, w)


def test_fedbuff_steps_as_masked_groups_come_and_discounts_the_late(tmp_path, fleet_for):
    net = Network(tmp_path, [2, 3, 6, 9, 4, 1] * 3)
    task = net.task_with({"strategy": {"name": "fedbuff", "buffer": 6}}, rounds=8, devices_per_round=12)
    fleet = fleet_for(net, task)
    groups = fleet.watch_groups()
    fleet.run()
    versions, buffer, stalest = [net.start], [], 0
    for number, cohort in groups[:16]:
        start, missed = versions[number - 1], len(versions) - number
        buffer += [(net.rows[i], (net.members[i].sgd(start) - start) / np.sqrt(1 + missed)) for i in cohort]
        stalest = max(stalest, missed)
        if len(buffer) == 6:
            rows, updates = zip(*buffer, strict=True)
            versions, buffer = [*versions, versions[-1] + np.average(updates, axis=0, weights=rows)], []
    assert stalest > 0
    assert_close(fleet.weights, versions[8])
    assert {entry.shared for entry in fleet.history(0)} <= {"masked update and loss", "nothing"}
