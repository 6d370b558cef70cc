"""Optimisers, losses, a strategy's terms and slices of a batch, each against torch."""

import copy
from itertools import count

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

from coordinator.compiler import compile_model, planning
from coordinator.compiler.settings import LearningSettings
from edge_agent import Trainer
from edge_agent.core.errors import EdgefedError, SitOut
from edge_agent.core.plan import LocalTerms, Plan
from tests.compiler.oracle import (
    assert_same_weights,
    assert_trains_as_torch,
    export,
    random_examples,
    trainer_for,
)


@pytest.fixture
def mlp(tmp_path):
    module = nn.Sequential(nn.Linear(4, 5), nn.Tanh(), nn.Linear(5, 3))
    return module, export(module, (4,), tmp_path / "m.onnx")


def train(module, optimizer, batches, loss_of, clip=None):
    for batch in zip(*(torch.from_numpy(array).split(4) for array in batches), strict=True):
        module.zero_grad()
        loss_of(*batch).backward()
        if clip:
            nn.utils.clip_grad_norm_(optimizer.param_groups[0]["params"], clip)
        optimizer.step()


@pytest.mark.parametrize(
    "options",
    [
        {"optimizer": "adam"},
        {"optimizer": "adam", "weight_decay": 0.1, "betas": (0.5, 0.9)},
        {"optimizer": "adamw", "weight_decay": 0.1, "max_gradient_norm": 0.3},
        {"max_gradient_norm": 0.3, "weight_decay": 0.1},
        {"max_gradient_norm": 100.0, "momentum": 0.5},
    ],
    ids=str,
)
def test_optimisers(mlp, options):
    module, path = mlp
    assert_trains_as_torch(
        compile_model(path, loss="cross_entropy", batch_size=4, **options), module, **options
    )


@pytest.mark.parametrize("options", [{}, {"momentum": 0.9, "max_gradient_norm": 0.5}], ids=str)
def test_terms_act_as_if_they_were_in_the_loss(mlp, options):
    module, path = mlp
    compiled = compile_model(
        path, loss="mse", batch_size=4, terms=LocalTerms(pulled=True, corrected=True), **options
    )
    anchor, correction = ({n: torch.randn_like(p) for n, p in module.named_parameters()} for _ in range(2))
    anchor["0.bias"], correction["2.bias"] = module[0].bias.detach().clone(), torch.zeros(3)

    def loss_of(x, y):
        terms = (0.35 * (p - anchor[n]) ** 2 + p * correction[n] for n, p in module.named_parameters())
        return functional.mse_loss(module(x), y) + sum(term.sum() for term in terms)

    data, trainer = random_examples(compiled.plan, 22), trainer_for(compiled)
    trainer.fit(
        *data, learning_rate=0.1, pull=2, anchor=anchor, correction=anchor
    )  # None of this may linger.
    trainer.set_weights(compiled.weights)
    trainer.fit(
        *data,
        learning_rate=0.1,
        shuffle=False,
        pull=0.7,
        anchor={name: value for name, value in anchor.items() if name != "0.bias"},
        correction={name: value for name, value in correction.items() if name != "2.bias"},
    )
    sgd = torch.optim.SGD(module.parameters(), lr=0.1, momentum=options.get("momentum", 0))
    train(module, sgd, data, loss_of, options.get("max_gradient_norm"))
    assert_same_weights(trainer, module)


def test_turns_update_one_group_each_with_its_own_moments(mlp):
    module, path = mlp
    options = {"optimizer": "adamw", "weight_decay": 0.1, "max_gradient_norm": 0.2, "keep_local": "head"}
    compiled = compile_model(path, loss="mse", batch_size=4, terms=LocalTerms(in_turns=True), **options)
    data, trainer = random_examples(compiled.plan, 10), trainer_for(compiled)
    optimizers = {
        turn: torch.optim.AdamW(module[index].parameters(), lr=0.05, weight_decay=0.1)
        for turn, index in (("shared", 0), ("local", 2))
    }
    for turn in ("local", "shared", "local"):
        trainer.fit(*data, learning_rate=0.05, shuffle=False, only=turn)
        train(module, optimizers[turn], data, lambda x, y: functional.mse_loss(module(x), y), 0.2)
        assert_same_weights(trainer, module)


def test_no_step_is_lost_while_threads_are_tried(mlp):
    module, path = mlp
    compiled = compile_model(path, loss="mse", batch_size=4, momentum=0.5)
    assert_trains_as_torch(compiled, module, steps=20, threads=2, momentum=0.5)


def test_a_plain_plan_refuses_terms_and_stops_when_it_has_done_enough(mlp):
    compiled = compile_model(mlp[1], loss="mse", batch_size=4)
    (x, y), trainer, asked = random_examples(compiled.plan, 10), trainer_for(compiled), count(1)
    for option in ({"only": "local"}, {"anchor": compiled.weights}, {"correction": compiled.weights}):
        with pytest.raises(EdgefedError, match="plan"):
            trainer.fit(x, y, learning_rate=0.1, **option)
    loss = trainer.fit(x, y, epochs=9, learning_rate=0, shuffle=False, enough=lambda: next(asked) == 4)
    assert (trainer.steps, trainer.rows_seen) == (4, 14)
    seen = np.arange(14) % 10
    assert loss == pytest.approx(trainer.evaluate(x[seen], y[seen]).loss)


@pytest.mark.parametrize("sliced", [False, True])
@pytest.mark.parametrize("shape", [(600, 3), (3, 25, 24)], ids=["sequence", "image"])
def test_losses_by_position_with_class_weights_and_an_ignored_label(tmp_path, monkeypatch, shape, sliced):
    monkeypatch.setattr(planning, "_LEAST_SAVING_BYTES", 1000)
    module = nn.Sequential(nn.Conv2d(3, 3, 1) if len(shape) == 3 else nn.Linear(3, 3))
    weights = [0.5, 1, 3]
    source = export(module, shape, tmp_path / "m.onnx", do_constant_folding=False)
    compiled = compile_model(
        source, loss="cross_entropy", batch_size=4, class_weights=weights, ignored_label=-100, momentum=0.5
    )
    plan = Plan.from_bytes(compiled.plan.to_bytes())
    x, y = random_examples(plan, 14)
    y[
        x.reshape(14, -1)[:, :600].reshape(y.shape) > np.linspace(-1, 2, 14).reshape(-1, *[1] * (y.ndim - 1))
    ] = -100
    trainer = Trainer(plan, memory_bytes=plan.memory_bytes - sliced)
    assert trainer.memory_bytes == (plan.least_memory_bytes if sliced else plan.memory_bytes)
    assert plan.least_memory_bytes < plan.memory_bytes
    trainer.set_weights(compiled.weights)
    trainer.fit(x, y, learning_rate=0.3, shuffle=False)

    def loss_of(x, y, weight=torch.tensor(weights)):  # noqa: B008
        scores = module(x)
        return functional.cross_entropy(scores if len(shape) == 3 else scores.mT, y, weight)

    train(module, torch.optim.SGD(module.parameters(), lr=0.3, momentum=0.5), (x, y), loss_of)
    assert_same_weights(trainer, module)
    expected = loss_of(torch.from_numpy(x), torch.from_numpy(y), None).item()
    assert trainer.evaluate(x, y).loss == pytest.approx(expected, rel=1e-4)


def test_binary_targets_take_class_weights_and_may_be_missing(mlp):
    module, path = mlp
    compiled = compile_model(
        path, loss="binary_cross_entropy", batch_size=4, class_weights=[1, 4], ignored_label=-1
    )
    x, y = random_examples(compiled.plan, 14)
    y, trainer = np.floor(3 * y) - 1, trainer_for(compiled)
    trainer.fit(x, y, learning_rate=0.3, shuffle=False)

    def loss_of(x, y):
        return functional.binary_cross_entropy_with_logits(
            module(x)[y >= 0], y[y >= 0], pos_weight=torch.tensor(4)
        )

    train(module, torch.optim.SGD(module.parameters(), lr=0.3), (x, y), loss_of)
    assert_same_weights(trainer, module)


class OwnLoss(nn.Module):
    def __init__(self, loss):
        super().__init__()
        self.layer, self.loss = nn.Linear(4, 4), loss

    def forward(self, x, y=None):
        return self.loss(self.layer(x), x if y is None else y), self.layer(x)


@pytest.mark.parametrize(
    ("loss", "labels", "rows"),
    [
        (lambda scores, x: (scores - x).abs().sum(1), None, 11),
        (functional.cross_entropy, np.arange(12) % 4, 12),
        (lambda scores, x: -(scores @ x.T).log_softmax(1).mean(), None, 12),
    ],
    ids=["for each row", "with labels", "contrastive"],
)
def test_a_model_that_outputs_its_own_loss(loss, labels, rows):
    module, x = OwnLoss(loss), np.random.default_rng(0).normal(size=(rows, 4)).astype(np.float32)
    data = (x,) if labels is None else (x, labels)
    compiled = compile_model(copy.deepcopy(module), loss="model", batch_size=4, example=data)
    trainer = trainer_for(compiled)
    trainer.fit(x, labels, learning_rate=0.1, shuffle=False)
    train(module, torch.optim.SGD(module.parameters(), lr=0.1), data, lambda *batch: module(*batch)[0].mean())
    assert_same_weights(trainer, module)
    expected, prediction = module(*(torch.from_numpy(array[:4]) for array in data))
    np.testing.assert_allclose(trainer.predict(x[:4]), prediction.detach(), atol=1e-5)
    found = trainer.evaluate(*(array[:4] for array in data))
    assert (found.loss, found.accuracy) == (pytest.approx(expected.mean().item(), abs=1e-5), None)


class Masked(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.head = nn.Embedding(11000, 3), nn.Linear(5, 2)

    def forward(self, tokens, mask, extra):
        return self.head(torch.cat([(self.table(tokens) * mask[..., None]).sum(1), extra], 1))


def test_several_inputs_come_by_name_or_joined_and_indices_are_checked():
    module, random = Masked(), np.random.default_rng(0)
    tokens, mask = random.integers(9, size=(10, 6)), random.random((10, 6)) < 0.7
    x, y = {"tokens": tokens, "mask": mask, "extra": random.random((10, 2), np.float32)}, np.arange(10) % 2
    compiled = compile_model(module, loss="cross_entropy", batch_size=4, example=tuple(x.values()))
    assert compiled.plan.updated_in_place == (0,)
    trainer = trainer_for(compiled)
    trainer.fit(x, y, learning_rate=0.1, shuffle=False)
    sgd = torch.optim.SGD(module.parameters(), lr=0.1)
    train(
        module, sgd, (*x.values(), y), lambda *batch: functional.cross_entropy(module(*batch[:3]), batch[3])
    )
    assert_same_weights(trainer, module)
    np.testing.assert_array_equal(trainer.predict(np.hstack(list(x.values()))), trainer.predict(x))
    for wrong in (tokens + 10999, tokens - 1, tokens + 0.5):
        with pytest.raises(SitOut, match="'tokens', which takes whole numbers from 0 to 10,999"):
            trainer.fit(x | {"tokens": wrong}, y, learning_rate=0.1)


@pytest.mark.parametrize(
    ("schedule", "scheduler"),
    [
        ("cosine", lambda sgd: torch.optim.lr_scheduler.CosineAnnealingLR(sgd, 4, eta_min=0.1)),
        ("linear", lambda sgd: torch.optim.lr_scheduler.LinearLR(sgd, 1, 0.1, 4)),
        ("exponential", lambda sgd: torch.optim.lr_scheduler.ExponentialLR(sgd, 0.1**0.25)),
    ],
)
def test_schedules_follow_torch_after_the_warm_up(schedule, scheduler):
    settings = LearningSettings(learning_rate=1, schedule=schedule, warmup_rounds=1)
    sgd = torch.optim.SGD([torch.zeros(1)], lr=1)
    steps, expected = scheduler(sgd), [0.5]
    for _ in range(5):
        expected += steps.get_last_lr()
        sgd.step()
        steps.step()
    assert [settings.rate_at(number, 6) for number in range(1, 7)] == pytest.approx(expected)
