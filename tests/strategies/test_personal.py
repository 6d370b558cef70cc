"""Each personalisation, masked, against its paper's update rule."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from coordinator import compile_model
from edge_agent.state.keepsakes import Keepsakes
from tests.strategies.network import BODY, RATE, ROUNDS, SHAPES, Network, assert_close, flat
from tests.tasks import Regression


@pytest.fixture
def net(tmp_path):
    return Network(tmp_path)


def finetune(device, w, own):
    return device.sgd(w), own, device.sgd(w, steps=3 * device.batches, rate=0.02)


def fedper(device, w, own):
    trained = device.sgd(np.where(BODY, w, own))
    return trained, trained, np.where(BODY, w, trained)


def fedrep(device, w, own):
    own = device.sgd(np.where(BODY, w, own), steps=3 * device.batches, moving=~BODY)
    return device.sgd(own, moving=BODY), own, own


def ditto(device, w, own):
    own = device.sgd(own, extra=lambda v: 2 * (v - w))
    return device.sgd(w), own, own


def mixture(device, w, own):
    local = w
    for _ in range(device.steps):
        own = own - RATE * 0.25 * device.gradient(0.25 * own + 0.75 * local)
        local = local - RATE * device.gradient(local)
    return local, own, 0.25 * own + 0.75 * w


def per_fedavg(device, w, own):
    local = w
    for _ in range(device.steps):
        local = local - RATE * device.gradient(local - 0.2 * device.gradient(local))
    return local, own, device.sgd(w, steps=device.batches, rate=0.2)


METHODS = {
    finetune: {"epochs": 3, "learning_rate": 0.02},
    fedper: {},
    fedrep: {"head_epochs": 3},
    ditto: {"pull": 2},
    mixture: {"alpha": 0.25},
    per_fedavg: {"learning_rate": 0.2},
}


def task_for(net, method, **training):
    return net.task_with({"personalization": {"name": method.__name__} | METHODS[method]}, **training)


def expected(net, method):
    """The fleet's model, and the one that each device predicts with."""
    w, own = net.start, [net.start] * len(net.members)
    for _ in range(ROUNDS):
        shared, own, personal = zip(
            *(method(each, w, own[i]) for i, each in enumerate(net.members)), strict=True
        )
        w = net.mean(shared)
    return w[BODY] if method in (fedper, fedrep) else w, personal


@pytest.mark.parametrize("method", METHODS)
def test_the_fleets_model_and_each_devices_own(net, fleet_for, method):
    fleet = fleet_for(net, task_for(net, method))
    models = fleet.watch_models()
    shared, personal = expected(net, method)
    assert_close(fleet.run().weights, shared)
    for index, own in enumerate(personal):
        assert_close(models[index], own)


@pytest.mark.parametrize("method", [fedrep, ditto])
def test_personal_weights_survive_a_restart(net, fleet_for, tmp_path, method):
    fleet = fleet_for(net, task_for(net, method))

    def restart():
        equipment = fleet.equipment[0]
        equipment.workshop.personal.save()
        workshop = replace(equipment.workshop, personal=Keepsakes(tmp_path / "personal"))
        fleet.equipment[0] = replace(equipment, workshop=workshop)
        fleet.restart(0)

    models = fleet.watch_models()
    restart()
    fleet.run(lambda: fleet.task.round == 2)
    restart()
    fleet.restart_coordinator()
    fleet.run()
    assert_close(models[0], expected(net, method)[1][0])


def test_weights_that_no_longer_fit_are_reset_and_the_device_says_so(net, fleet_for):
    fleet, events = fleet_for(net, task_for(net, fedper, rounds=1)), []
    fleet.equipment[0] = replace(fleet.equipment[0], notify=events.append)
    fleet.restart(0)
    fleet.run()
    net.save({"body": np.ones((5, SHAPES["body"][1]), "f"), "head": np.ones((SHAPES["head"][0], 5), "f")})
    assert fleet.submit(task_for(net, fedper, rounds=2)).run().task.state == "finished"
    assert [event.message for event in events if event.kind == "reset"] == [
        "The model has changed, so this device starts afresh with its local weights."
    ]


def test_evaluation_scores_each_devices_own_model_even_if_it_never_trained(tmp_path, fleet_for):
    net = Network(tmp_path, [40] * 6)
    tables = {"personalization": {"name": "fedper"}, "data": {"holdout": 0.3}, "evaluation": {"devices": 6}}
    for folder, member in zip(net.devices, net.members, strict=True):
        x = member.x + 1e-4 * np.random.default_rng(0).normal(size=(40, 4))
        np.savez(folder / "points.npz", x=x, y=np.tile(member.y, (40, 1)))
    fleet = fleet_for(net, net.task_with(tables, rounds=1, devices_per_round=3))
    models = fleet.watch_models()
    (evaluation,) = fleet.run().store.tasks.evaluations(fleet.task_id)
    losses = [member.loss(flat(models[index])) for index, member in enumerate(net.members)]
    assert evaluation.devices == 6
    assert min(losses) <= evaluation.loss <= max(losses)
    assert evaluation.loss < np.mean([member.loss(net.start) for member in net.members]) / 2


def normed_network():
    torch.manual_seed(0)
    return torch.nn.Sequential(
        torch.nn.Linear(8, 4, bias=False), torch.nn.Tanh(), torch.nn.BatchNorm1d(4), torch.nn.Linear(4, 2)
    )


@pytest.fixture(scope="module")
def exported():
    return compile_model(normed_network(), loss="mse", batch_size=6, example=torch.zeros(6, 8)).model


@pytest.fixture
def normed(tmp_path, exported):
    problem = Regression(tmp_path, [6] * 3)
    (problem.folder / "model.onnx").write_bytes(exported)
    return problem


def train_in_torch(module, rows, rate):
    module.zero_grad()
    torch.nn.functional.mse_loss(module(torch.tensor(rows[0])), torch.tensor(rows[1])).backward()
    torch.optim.SGD(module.parameters(), rate).step()


def test_fedbn(normed, fleet_for):
    fleet = fleet_for(normed, normed.task(tables={"personalization": {"name": "fedbn"}}))
    models, modules = fleet.watch_models(), [normed_network() for _ in range(3)]
    for _ in range(3):
        for module, rows in zip(modules, normed.examples, strict=True):
            train_in_torch(module, rows, normed.rate)
        states = [module.state_dict() for module in modules]
        shared = {
            name: sum(each[name] for each in states) / 3 for name in states[0] if not name.startswith("2.")
        }
        for module in modules:
            module.load_state_dict(shared, strict=False)
    assert fleet.run().weights.keys() == shared.keys()
    for name, tensor in shared.items():
        np.testing.assert_allclose(fleet.weights[name], tensor, atol=1e-5)
    for name in ("2.weight", "2.running_var"):
        np.testing.assert_allclose(models[1][name], states[1][name], atol=1e-5)


@pytest.mark.parametrize("strategy", ["fedadam", "qfedavg"])
def test_statistics_take_their_mean_whatever_the_strategy(normed, fleet_for, strategy):
    fleet = fleet_for(normed, normed.task(rounds=1, tables={"strategy": {"name": strategy}})).run()
    modules = [normed_network() for _ in range(3)]
    for module, rows in zip(modules, normed.examples, strict=True):
        train_in_torch(module, rows, normed.rate)
    mean = sum(module[2].running_var for module in modules) / 3
    np.testing.assert_allclose(fleet.weights["2.running_var"], mean, atol=1e-5)
