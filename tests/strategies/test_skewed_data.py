"""Each strategy, masked, against its paper's update rule."""

import numpy as np
import pytest

from edge_agent.core.masking.exchange import Upload
from tests.rounds.test_training import rubbish
from tests.strategies.network import RATE, ROUNDS, Network, assert_close, flat


@pytest.fixture
def net(tmp_path):
    return Network(tmp_path)


def test_fedprox(net, fleet_for):
    w = net.start
    for _ in range(ROUNDS):
        w = net.mean(device.sgd(w, extra=lambda v, w=w: 2 * (v - w)) for device in net.members)
    assert_close(fleet_for(net, net.task_with({"strategy": {"name": "fedprox", "mu": 2}})).run().weights, w)


@pytest.mark.parametrize("momentum", [0, 0.7])
def test_fednova(net, fleet_for, momentum):
    w = net.start
    norms = [
        sum((1 - momentum**k) / (1 - momentum) for k in range(1, each.steps + 1)) for each in net.members
    ]
    for _ in range(ROUNDS):
        directions = [
            (each.sgd(w, momentum=momentum) - w) / a for each, a in zip(net.members, norms, strict=True)
        ]
        w = w + net.mean(norms) * net.mean(directions)
    task = net.task_with({"strategy": {"name": "fednova"}}, momentum=momentum)
    assert_close(fleet_for(net, task).run().weights, w)


def scaffold(net, cohorts, w):
    c, own = 0 * w, [0 * w for _ in net.members]
    for cohort in cohorts:
        ends, shifts = [], []
        for i in cohort:
            ends.append(net.members[i].sgd(w, extra=lambda _, c=c, i=i: c - own[i]))
            shifts.append(-c + (w - ends[-1]) / (net.members[i].steps * RATE))
            own[i] = own[i] + shifts[-1]
        w, c = net.mean(ends, list(cohort)), c + np.sum(shifts, axis=0) / len(net.members)
    return w


def test_scaffold_with_part_of_the_fleet_in_each_round(net, fleet_for):
    task = net.task_with({"strategy": {"name": "scaffold"}}, rounds=6, devices_per_round=3)
    fleet = fleet_for(net, task).run()
    assert_close(fleet.weights, scaffold(net, fleet.cohorts(), net.start))


def test_scaffold_starts_its_controls_again_after_a_round_that_devices_think_counted(net, fleet_for):
    fleet = fleet_for(net, net.task_with({"strategy": {"name": "scaffold"}}))
    before = flat(fleet.run(lambda: fleet.task.round == 1).weights)
    fleet.before_reply(0, Upload, rubbish, skip=1)
    assert [row.attempts for row in fleet.run().rounds] == [1, 2, 1, 1]
    assert_close(fleet.weights, scaffold(net, [range(5)] * 3, before))


def test_qfedavg(net, fleet_for):
    w, q = net.start, 2
    for _ in range(ROUNDS):
        steps = [((w - device.sgd(w)) / RATE, device.loss(w)) for device in net.members]
        deltas = [loss**q * step for step, loss in steps]
        w = w - net.mean(deltas) / net.mean(
            q * f ** (q - 1) * (step @ step) + f**q / RATE for step, f in steps
        )
    assert_close(fleet_for(net, net.task_with({"strategy": {"name": "qfedavg", "q": q}})).run().weights, w)


def test_fedavgm(net, fleet_for):
    w, velocity = net.start, 0
    for _ in range(ROUNDS):
        velocity = 0.5 * velocity + (w - net.mean(device.sgd(w) for device in net.members))
        w = w - velocity
    task = net.task_with({"strategy": {"name": "fedavgm", "momentum": 0.5}})
    assert_close(fleet_for(net, task).run().weights, w)


SQUARES = {
    "fedadagrad": lambda v, d: v + d**2,
    "fedyogi": lambda v, d: v - 0.01 * d**2 * np.sign(v - d**2),
    "fedadam": lambda v, d: 0.99 * v + 0.01 * d**2,
}


def adaptive(net, name, mu=0):
    w, m, v, beta1 = net.start, 0, 1e-6, 0 if name == "fedadagrad" else 0.9
    for _ in range(ROUNDS):
        delta = net.mean(device.sgd(w, extra=lambda u, w=w: mu * (u - w)) for device in net.members) - w
        m, v = beta1 * m + (1 - beta1) * delta, SQUARES[name](v, delta)
        w = w + 0.01 * m / (np.sqrt(v) + 1e-3)
    return w


@pytest.mark.parametrize("name", SQUARES)
def test_adaptive_servers_even_across_a_restart(net, fleet_for, name):
    fleet = fleet_for(net, net.task_with({"strategy": {"name": name}}))
    fleet.run(lambda: fleet.task.round == 2).restart_coordinator()
    assert_close(fleet.run().weights, adaptive(net, name))


def test_parts_compose(net, fleet_for):
    task = net.task_with({"strategy": {"name": ["fedprox", "fedyogi"], "mu": 3}})
    assert_close(fleet_for(net, task).run().weights, adaptive(net, "fedyogi", mu=3))


def test_a_strategy_of_ones_own_comes_by_an_entry_point(net, fleet_for, tmp_path, monkeypatch):
    (tmp_path / "signs-1.dist-info").mkdir()
    (tmp_path / "signs-1.dist-info/METADATA").write_text("Name: signs\nVersion: 1\n")
    (tmp_path / "signs-1.dist-info/entry_points.txt").write_text(
        "[edgefed.strategies]\nsigns = own_strategy:Signs\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.syspath_prepend("examples")
    w = net.start
    for _ in range(ROUNDS):
        w = w + 0.02 * np.sign(net.mean(device.sgd(w) for device in net.members) - w)
    assert_close(
        fleet_for(net, net.task_with({"strategy": {"name": "signs", "step": 0.02}})).run().weights, w
    )
