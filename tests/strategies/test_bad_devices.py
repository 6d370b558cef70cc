import numpy as np
import pytest

from edge_agent.core.masking.exchange import Upload
from tests.rounds.test_training import rubbish
from tests.strategies.network import ROUNDS, Network, assert_close, flat
from tests.tasks import Regression

UNMASKED = {"privacy": {"masking": False}}


def krum(updates, faulty, keep):
    nearest = len(updates) - faulty - 2
    scores = [sum(sorted(np.sum((u - v) ** 2) for v in updates if v is not u)[:nearest]) for u in updates]
    return np.mean([updates[index] for index in np.argsort(scores)[:keep]], axis=0)


def bounded(updates, bound):
    return np.mean([u / max(1, np.linalg.norm(u) / bound) for u in updates], axis=0)


RULES = [
    ({"name": "median"}, lambda updates: np.median(updates, axis=0)),
    ({"name": "trimmed_mean", "trim": 0.34}, lambda updates: np.sort(updates, axis=0)[2:-2].mean(axis=0)),
    ({"name": "krum"}, lambda updates: krum(updates, 1, 1)),
    ({"name": "krum", "faulty": 2, "keep": 4}, lambda updates: krum(updates, 2, 4)),
    ({"name": "norm_bound", "bound": 0.1}, lambda updates: bounded(updates, 0.1)),
    ({"name": "norm_bound"}, lambda updates: bounded(updates, np.median(np.linalg.norm(updates, axis=1)))),
]


@pytest.mark.parametrize(("strategy", "rule"), RULES, ids=[str(each[0]) for each in RULES])
def test_rules_over_single_updates(tmp_path, fleet_for, strategy, rule):
    net = Network(tmp_path, (2, 3, 6, 9, 4, 1, 5, 7))
    w = net.start
    for _ in range(ROUNDS):
        w = w + rule([device.sgd(w) - w for device in net.members])
    assert_close(fleet_for(net, net.task_with({"strategy": strategy} | UNMASKED)).run().weights, w)


def test_a_single_upload_of_rubbish_is_left_out_and_the_round_goes_on(tmp_path, fleet_for):
    net = Network(tmp_path)
    fleet = fleet_for(net, net.task_with({"strategy": {"name": "median"}} | UNMASKED, rounds=1))
    fleet.before_reply(0, Upload, rubbish)
    assert [(row.devices, row.attempts) for row in fleet.run().rounds] == [(4, 1)]
    assert_close(fleet.weights, np.median([device.sgd(net.start) for device in net.members[1:]], axis=0))


def test_a_huge_update_doesnt_coarsen_the_others(tmp_path, fleet_for):
    problem = Regression(tmp_path, [40] * 5, features=200, outputs=30)
    np.savez(problem.devices[0] / "points.npz", x=problem.examples[0][0], y=1e12 * problem.examples[0][1])
    fleet = fleet_for(problem, problem.task(rounds=1, tables={"strategy": {"name": "krum"}} | UNMASKED)).run()
    step = fleet.weights["weight"] - problem.start
    honest = [problem.fedavg([[index]])[0]["weight"] - problem.start for index in range(1, 5)]
    assert min(np.linalg.norm(step - each) / np.linalg.norm(each) for each in honest) < 0.02
    assert fleet.rounds[0].bytes_up < 5 * 4 * 6030 / 2


def test_median_of_means_over_masked_groups(tmp_path, fleet_for):
    net = Network(tmp_path, (2, 3, 6, 9, 4, 1, 5, 7, 2, 3))
    fleet = fleet_for(net, net.task_with({"strategy": {"name": "median_of_means"}}, devices_per_round=9))
    groups = fleet.watch_groups()
    fleet.run()
    w = net.start
    for number in range(1, ROUNDS + 1):
        cohorts = [cohort for round_, cohort in groups if round_ == number]
        assert len({device for cohort in cohorts for device in cohort}) == 9
        w = np.median([net.mean((net.members[i].sgd(w) for i in each), each) for each in cohorts], axis=0)
    assert_close(fleet.weights, w)
    assert {entry.shared for entry in fleet.history(0)} <= {"masked update and loss", "nothing"}


def test_median_of_means_makes_do_with_the_groups_that_the_fleet_can_fill(tmp_path, fleet_for):
    net = Network(tmp_path, [2] * 12)
    fleet = fleet_for(net, net.task_with({"strategy": {"name": "median_of_means"}}, rounds=2))
    fleet.kill(0)
    assert [row.devices for row in fleet.run().rounds] == [9, 9]


def poison(problem, factor):
    x, y = problem.examples[0]
    np.savez(problem.devices[0] / "points.npz", x=x, y=factor * y)


def lie_about_the_loss(fleet, monkeypatch):
    """A bad device needn't own up to its own loss."""
    trainer = type(fleet.equipment[0].workshop.bench._trainer[1])
    fit = trainer.fit
    monkeypatch.setattr(
        trainer, "fit", lambda self, x, y, **keys: min(fit(self, x, y, **keys), 1 if y.max() > 99 else np.inf)
    )


@pytest.mark.parametrize(
    ("factor", "rounds", "strategy"),
    [(1e3, 4, "fedavg"), (1e3, 6, "fedavgm"), (1e17, 6, "fedavg")],
    ids=["in the last round", "with the momentum that it left", "so badly that devices diverge"],
)
def test_a_round_that_wrecks_the_model_is_undone(tmp_path, fleet_for, monkeypatch, factor, rounds, strategy):
    problem = Regression(tmp_path, [20] * 4)
    keys = {"name": strategy} | ({"momentum": 0.2} if strategy == "fedavgm" else {})
    fleet = fleet_for(problem, problem.task(rounds=rounds, tables={"strategy": keys}))
    fleet.run(lambda: fleet.task.round == 3)
    lie_about_the_loss(fleet, monkeypatch)
    poison(problem, 1e4 * factor)
    fleet.run(lambda: fleet.task.round == 4)
    poison(problem, 1)
    assert fleet.run().task.state == "finished"
    assert [row.round for row in fleet.rounds if row.undone] == [4]
    clean = Regression(tmp_path / "clean", [20] * 4)
    expected = fleet_for(clean, clean.task(rounds=rounds - 1, tables={"strategy": keys})).run().weights
    np.testing.assert_allclose(fleet.weights["weight"], expected["weight"], atol=1e-5)


@pytest.mark.parametrize("rounds", [5, 3], ids=["midway", "in the last round"])
def test_a_wreck_is_undone_after_a_restart_too(tmp_path, fleet_for, monkeypatch, rounds):
    problem = Regression(tmp_path, [20] * 4)
    fleet = fleet_for(problem, problem.task(rounds=rounds))
    fleet.run(lambda: fleet.task.round == 2)
    lie_about_the_loss(fleet, monkeypatch)
    poison(problem, 1e6)
    fleet.run(lambda: fleet.task.round == 3).restart_coordinator()
    poison(problem, 1)
    problem.assert_matches(fleet.run().weights, [range(4)] * (rounds - 1))


def test_a_device_keeps_nothing_that_it_learnt_from_a_wreck(tmp_path, fleet_for, monkeypatch):
    net = Network(tmp_path)
    fleet = fleet_for(net, net.task_with({"personalization": {"name": "ditto", "pull": 1}}, rounds=5))
    models = fleet.watch_models()
    fleet.run(lambda: fleet.task.round == 2)
    lie_about_the_loss(fleet, monkeypatch)
    net.members[0].y = np.abs(net.members[0].y) * 1e5
    net.write(0)
    fleet.run(lambda: fleet.task.round == 3)
    net.members[0].y /= 1e5
    net.write(0)
    assert any(row.undone for row in fleet.run().rounds)
    assert max(np.abs(flat(weights)).max() for index, weights in models.items() if index) < 5
