"""torch as the reference for what training should do."""

import copy
import warnings

import numpy as np
import onnx
import onnx.parser
import torch
from torch import nn

from edge_agent.training.runtime import Session
from edge_agent.training.trainer import Trainer

LOSSES = {
    "cross_entropy": nn.functional.cross_entropy,
    "binary_cross_entropy": nn.functional.binary_cross_entropy_with_logits,
    "mse": nn.functional.mse_loss,
}
IN_TRAINING = {"training": torch.onnx.TrainingMode.TRAINING, "do_constant_folding": False}
OPTIMIZERS = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam, "adamw": torch.optim.AdamW}


class Custom(nn.Module):
    """A module made of a forward function and named layers or parameters."""

    def __init__(self, forward, **parts):
        super().__init__()
        self.function = forward
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x):
        return self.function(self, x)


def export(module, shape, path, *, rows=None, dynamo=False, dtype=torch.float, **options):
    """Without `rows`, the batch size is symbolic."""
    if rows is None and dynamo:
        options["dynamic_shapes"] = ({0: "batch"},)
    elif rows is None:
        options |= {"input_names": ["x"], "dynamic_axes": {"x": {0: "batch"}}}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module, (torch.rand(rows or 2, *shape).to(dtype),), path, dynamo=dynamo, verbose=False, **options
        )
    return path


def from_text(graph, **weights):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21, "vendor": 1]> model {graph}')
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.float32(v), k) for k, v in weights.items())
    return model.SerializeToString()


def trainer_for(compiled, threads=1):
    trainer = Trainer(compiled.plan, threads=threads)
    trainer.set_weights(compiled.weights)
    return trainer


def run_model(model, x):
    return Session(model, trusted=True).run({onnx.load_from_string(model).graph.input[0].name: x})[0]


def random_examples(plan, rows):
    random, shape = np.random.default_rng(1), (rows, *plan.input_shape)
    limit = min(plan.index_limits.values(), default=None)
    x = random.integers(limit, size=shape) if limit else random.normal(size=shape).astype(np.float32)
    if plan.loss == "cross_entropy":
        return x, random.integers(plan.scoring.classes, size=(rows, *plan.scoring.target_shape))
    return x, random.random((rows, *plan.output_shape), np.float32)


def train_in_torch(module, plan, x, y, *, epochs=1, optimizer="sgd", max_gradient_norm=None, **options):
    """Returns a trained copy, and its mean loss."""
    module, total = copy.deepcopy(module), 0.0
    rule = OPTIMIZERS[optimizer](module.parameters(), **options)
    batches = list(zip(*(torch.from_numpy(array).split(plan.batch_size) for array in (x, y)), strict=True))
    for features, targets in batches * epochs:
        rule.zero_grad()
        output = module(features)
        loss = LOSSES[plan.loss](output.mT if (output.ndim, targets.ndim) == (3, 2) else output, targets)
        loss.backward()
        if max_gradient_norm:
            nn.utils.clip_grad_norm_(module.parameters(), max_gradient_norm)
        rule.step()
        total += loss.item() * len(features)
    return module, total / (len(x) * epochs)


def assert_same_weights(trainer, module):
    state = module.state_dict()
    for name, value in (trainer.weights() | trainer.local_weights()).items():
        np.testing.assert_allclose(value, state[name], atol=1e-4, err_msg=name)


def assert_trains_as_torch(compiled, module, *, steps=12, lr=0.05, threads=1, **optimizer):
    """The last batch is short. Weights that the exporter renamed are compared through the predictions."""
    x, y = random_examples(compiled.plan, steps * compiled.plan.batch_size - compiled.plan.batch_size // 2)
    trainer = trainer_for(compiled, threads)
    loss = trainer.fit(x, y, learning_rate=lr, shuffle=False)
    expected, expected_loss = train_in_torch(module, compiled.plan, x, y, lr=lr, **optimizer)
    np.testing.assert_allclose(loss, expected_loss, rtol=1e-4)
    np.testing.assert_allclose(trainer.predict(x), expected.eval()(torch.from_numpy(x)).detach(), atol=1e-4)
    weights, state = trainer.weights() | trainer.local_weights(), expected.state_dict()
    trained = sum(value.size for name, value in weights.items() if "running_" not in name)
    assert trained == sum(p.numel() for p in module.parameters() if p.requires_grad)
    for name in weights.keys() & state.keys():
        np.testing.assert_allclose(weights[name], state[name], atol=1e-4, err_msg=name)
    return trainer
