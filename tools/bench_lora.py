"""Fine-tunes distilgpt2 with LoRA in a simulated fleet of speakers, and times its step against torch's.

It needs transformers, and a text of speeches as models/deal_shakespeare.py describes.
"""

import json
import runpy
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import click
import numpy as np
import torch
from benchmarking.examples import MODELS
from benchmarking.tables import show_table
from torch import Tensor, nn
from transformers import AutoModelForCausalLM, AutoTokenizer

from coordinator.compiler import inspect_model
from coordinator.simulation.simulate import simulate
from coordinator.submission import read_submission
from edge_agent import Trainer
from edge_agent.training.inference import InferenceModel

NAME = "distilbert/distilgpt2"
TOKENS, SPEAKERS, ROWS, HELD_OUT_ROWS, BATCH, RANK = 32, 12, 8, 2, 4, 4
TASK = f"""
name = "lora"
model = {{ file = "model.onnx", loss = "cross_entropy", lora_rank = {RANK}, freeze = ["*", "!*.c_attn"] }}
data = {{ name = "speeches" }}
[training]
rounds = 5
devices_per_round = 4
over_selection = 1
batch_size = {BATCH}
optimizer = "adam"
learning_rate = 0.01
"""


class Logits(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.model = AutoModelForCausalLM.from_pretrained(NAME, attn_implementation="eager")

    def forward(self, tokens: Tensor) -> Tensor:
        return self.model(tokens, use_cache=False).logits


class Adapted(nn.Module):
    def __init__(self, layer: Any) -> None:
        super().__init__()
        inputs, outputs = layer.weight.shape
        self.layer, self.a, self.b = (
            layer,
            torch.randn(inputs, RANK),
            nn.Parameter(torch.zeros(RANK, outputs)),
        )

    def forward(self, x: Tensor) -> Tensor:
        return self.layer(x) + x @ self.a @ self.b


def deal(speeches: Path, out: Path) -> tuple[Any, Any]:
    """Returns the rows that no device gets."""
    dealing, tokenizer = (
        runpy.run_path(str(MODELS / "deal_shakespeare.py")),
        AutoTokenizer.from_pretrained(NAME),
    )
    held_out = []
    for index, text in enumerate(
        sorted(dealing["lines_by_speaker"](speeches.read_text()).values(), key=len)[-SPEAKERS:]
    ):
        rows = dealing["examples"](np.array(tokenizer(text[:3000])["input_ids"]), TOKENS)
        (out / str(index)).mkdir(parents=True)
        np.savez(out / str(index) / "speeches.npz", x=rows["x"][:ROWS], y=rows["y"][:ROWS])
        held_out.append([rows[name][-HELD_OUT_ROWS:] for name in "xy"])
    x, y = np.concatenate(held_out, axis=1)
    return x, y


def perplexity(model: Path, x: Any, y: Any) -> float:
    return float(np.exp(InferenceModel(*inspect_model(model)).evaluate(x, y, loss="cross_entropy").loss))


def step_times(module: Any, compiled: Any, x: Any, y: Any) -> list[float]:
    """Median CPU seconds in edgefed and in torch, taking turns."""
    trainer = Trainer(compiled.plan)
    trainer.set_weights(compiled.weights)
    for block in module.requires_grad_(False).model.transformer.h:
        block.attn.c_attn = Adapted(block.attn.c_attn)
    adam = torch.optim.Adam([each for each in module.parameters() if each.requires_grad], lr=1e-4)

    def in_torch() -> None:
        adam.zero_grad()
        nn.functional.cross_entropy(
            module(torch.tensor(x)).flatten(0, 1), torch.tensor(y).flatten()
        ).backward()
        adam.step()

    def seconds(step: Any) -> float:
        start = time.thread_time()
        step()
        return time.thread_time() - start

    turns = [[seconds(lambda: trainer.fit(x, y, learning_rate=1e-4)), seconds(in_torch)] for _ in range(5)]
    return [median(column) for column in zip(*turns, strict=True)]


@click.command(help=__doc__)
@click.argument("speeches", type=click.Path(exists=True, dir_okay=False, path_type=Path))
def main(speeches: Path) -> None:
    torch.set_num_threads(1)
    module = Logits().eval()
    with TemporaryDirectory() as scratch:
        folder, example = Path(scratch), (torch.zeros(2, TOKENS, dtype=torch.long),)
        x, y = deal(speeches, folder / "data")
        torch.onnx.export(
            module, example, folder / "model.onnx", dynamic_shapes=({0: "batch"},), optimize=False
        )
        (folder / "task.toml").write_text(TASK)
        submission = read_submission(folder / "task.toml")
        simulate(submission, folder / "data", folder / "run", seed=0, workers=1)
        before, after = (perplexity(place / "model.onnx", x, y) for place in (folder, folder / "run"))
        rounds = [json.loads(line) for line in (folder / "run" / "rounds.jsonl").read_text().splitlines()]
    upload = max(each["bytes_up"] / each["devices"] for each in rounds)
    whole = 4 * sum(parameter.numel() for parameter in module.parameters())
    ours, theirs = step_times(module, submission.compiled, x[:BATCH], y[:BATCH])
    rows = [
        ["Held-out perplexity", f"{before:.1f} before, {after:.1f} after {len(rounds)} rounds"],
        ["Values that travel", f"{submission.compiled.plan.parameters:,}"],
        ["Upload for a device and round", f"{upload:,.0f} bytes, {whole / upload:,.0f}x less than the model"],
        ["Step", f"{1e3 * ours:,.0f} ms, against {1e3 * theirs:,.0f} in torch ({theirs / ours:.2f}x)"],
    ]
    show_table(f"LoRA of rank {RANK} on {NAME}.", ["What", "Measured"], rows)


if __name__ == "__main__":
    main()
