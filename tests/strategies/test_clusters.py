import numpy as np

from coordinator.results import write_results
from coordinator.rounds.sums import Sums
from edge_agent.core.protocol.messages import Ready
from tests.strategies.network import Network, assert_close, flat
from tests.tasks import weights_in

IFCA = {"strategy": {"name": "ifca", "clusters": 2}}


def two_kinds(folder, first, second):
    net = Network(folder, [2, 3, 4] * ((first + second) // 3))
    for index, member in enumerate(net.members):
        member.x, member.y = 1 + member.x / 10, np.array([1.0, -1.0]) * (1 if index < first else -1)
        net.write(index)
    return net


def models_of(fleet):
    return fleet.store.tasks.checkpoint(fleet.task_id)[1].models


def test_ifca_finds_the_kinds_and_trains_each_model_on_its_own(tmp_path, fleet_for):
    net = two_kinds(tmp_path, 5, 4)
    fleet = fleet_for(net, net.task_with(IFCA, rounds=14))
    own = fleet.watch_models()
    models = [flat(each) for each in models_of(fleet.run(lambda: fleet.task.round == 11))]
    for _ in range(3):
        choices = np.array([np.argmin([member.loss(model) for model in models]) for member in net.members])
        before = models
        models = [
            net.mean((net.members[i].sgd(model) for i in np.flatnonzero(choices == j)), choices == j)
            for j, model in enumerate(models)
        ]
    assert list(choices) in ([0] * 5 + [1] * 4, [1] * 5 + [0] * 4)
    write_results(fleet.run().store, fleet.task_id, tmp_path / "run")
    for slot, model in enumerate(models):
        assert_close(weights_in(tmp_path / f"run/cluster-{slot + 1}.onnx"), model)
    assert_close(weights_in(tmp_path / "run/model.onnx"), models[choices[0]])
    assert_close(own[8], before[choices[8]])


def watch_totals(monkeypatch):
    totals, total = [], Sums.total

    def watched(sums, layout, **keys):
        totals.append((sums.terms.ticket, result := (yield from total(sums, layout, **keys))))
        return result

    monkeypatch.setattr(Sums, "total", watched)
    return totals


def test_nothing_of_a_cluster_below_the_minimum_cohort_is_ever_summed(tmp_path, fleet_for, monkeypatch):
    net, totals, small = two_kinds(tmp_path, 7, 2), watch_totals(monkeypatch), 0
    fleet = fleet_for(net, net.task_with(IFCA, rounds=10)).run()
    for _, total in totals:
        if "members" in total.integers:
            members = total.decode("members")
            small += 0 < members.min() < 3
        if "examples" in total.integers:  # Rows would tell a small cluster's by subtraction.
            assert total.decode("examples")[0] == 9
        for slot in np.flatnonzero(members < 3):
            assert not total.integers.keys() & {f"n{slot}", f"w{slot}", f"u{2 * slot}", f"u{2 * slot + 1}"}
    assert small
    assert len({fleet.history(index)[-1].bytes_up // 50 for index in range(9)}) <= 2
    assert {entry.outcome for entry in fleet.history(8)} == {"contributed"}


def test_no_sum_follows_the_count_once_a_device_has_left(tmp_path, fleet_for, monkeypatch):
    net, totals = two_kinds(tmp_path, 5, 4), watch_totals(monkeypatch)
    fleet = fleet_for(net, net.task_with(IFCA, rounds=1))
    fleet.before_reply(0, Ready, lambda _: fleet.kill(0), skip=1)
    fleet.run()
    assert [(ticket, total.devices) for ticket, total in totals] == [(1, 9), (2, 8), (2, 8), (2, 8)]
