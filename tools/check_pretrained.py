"""Fine-tunes published models from Hugging Face under a new head, and checks that their loss falls.

It needs huggingface_hub, tokenizers and safetensors. Sentences are lines of a text of speeches, labelled by
speaker, and images are MNIST's.
"""

import runpy
import time
from collections import OrderedDict
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click
import numpy as np
import torch
from bench_step_models import ROOT, Subject
from benchmarking.examples import FOLDER
from benchmarking.tables import show_table
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from tokenizers import Tokenizer
from torch import Tensor, nn

from coordinator.compiler import compile_model, with_head
from edge_agent import Trainer

MINILM, RESNET = "Xenova/all-MiniLM-L6-v2", "timm/resnet18.a1_in1k"
ROWS, HELD_OUT, TOKENS, SPEAKERS = 240, 80, 24, 4
ONLY_THE_HEAD = {"freeze": ("*", "!new_head"), "epochs": 20, "learning_rate": 0.003}


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        stride = outputs // inputs
        self.conv1, self.bn1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False), nn.BatchNorm2d(outputs)
        narrowing = [nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)]
        self.downsample = nn.Sequential(*narrowing * (stride - 1))

    def forward(self, x: Tensor) -> Tensor:
        return (self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())) + self.downsample(x)).relu()


def resnet18() -> nn.Module:
    """With the published names, since timm itself needs torchvision."""
    widths = [64, 64, 128, 256, 512]
    layers = {
        f"layer{i}": nn.Sequential(Block(*widths[i - 1 : i + 1]), Block(widths[i], widths[i]))
        for i in range(1, 5)
    }
    stem = {"conv1": nn.Conv2d(3, 64, 7, 2, 3, bias=False), "bn1": nn.BatchNorm2d(64), "act1": nn.ReLU()}
    top = {"global_pool": nn.AdaptiveAvgPool2d(1), "flatten": nn.Flatten(), "fc": nn.Linear(512, 1000)}
    module = nn.Sequential(OrderedDict(**stem, maxpool=nn.MaxPool2d(3, 2, 1), **layers, **top))
    module.load_state_dict(load_file(hf_hub_download(RESNET, "model.safetensors")))
    return module


def fine_tune(
    model: bytes, x: Any, y: Any, *, epochs: int, learning_rate: float, **options: Any
) -> list[str]:
    compiled = compile_model(model, loss="cross_entropy", optimizer="adam", **options)
    trainer = Trainer(compiled.plan)
    trainer.set_weights(compiled.weights)
    before, start = trainer.evaluate(x[ROWS:], y[ROWS:]), time.process_time()
    trainer.fit(x[:ROWS], y[:ROWS], epochs=epochs, learning_rate=learning_rate, seed=0)
    seconds, after = time.process_time() - start, trainer.evaluate(x[ROWS:], y[ROWS:])
    if not after.loss < before.loss:
        raise click.ClickException(f"The held-out loss went from {before.loss:.3f} to {after.loss:.3f}.")
    changes = [f"{before.loss:.2f} to {after.loss:.2f}", f"{before.accuracy:.0%} to {after.accuracy:.0%}"]
    return [f"{compiled.plan.parameters:,}", *changes, f"{1e3 * seconds / trainer.steps:,.1f}"]


def on_text(speeches: Path) -> Iterator[list[str]]:
    by_speaker = runpy.run_path(str(ROOT / "models" / "deal_shakespeare.py"))["lines_by_speaker"]
    texts = sorted(by_speaker(speeches.read_text()).values(), key=len)[-SPEAKERS:]
    lines = [
        (" ".join(text.split("\n")[2 * n : 2 * n + 2]), label)
        for n in range((ROWS + HELD_OUT) // SPEAKERS)
        for label, text in enumerate(texts)
    ]
    lines = [lines[index] for index in np.random.default_rng(0).permutation(len(lines))]
    tokenizer = Tokenizer.from_file(hf_hub_download(MINILM, "tokenizer.json"))
    tokenizer.enable_truncation(TOKENS)
    tokenizer.enable_padding(length=TOKENS)
    x = np.array(
        [
            [each.ids, each.attention_mask, each.type_ids]
            for each in tokenizer.encode_batch([t for t, _ in lines])
        ]
    )
    y, whole = np.array([label for _, label in lines]), {"epochs": 2, "learning_rate": 1e-4}
    for file, part, options in (
        ("model", "all", whole),
        ("model", "head", ONLY_THE_HEAD),
        ("model_quantized", "head", ONLY_THE_HEAD),
    ):
        model = with_head(hf_hub_download(MINILM, f"onnx/{file}.onnx"), SPEAKERS)
        yield [f"MiniLM, {file}.onnx", part, *fine_tune(model, x, y, input_shape=(TOKENS,), **options)]


def on_images(mnist: Path) -> Iterator[list[str]]:
    images, labels = runpy.run_path(str(ROOT / "models" / "deal_mnist.py"))["read_part"](mnist, "t10k")
    x = images[: ROWS + HELD_OUT, None].repeat(2, 2).repeat(2, 3).repeat(3, 1) / 128 - 0.5
    with TemporaryDirectory() as folder:
        subject = Subject(resnet18(), x.shape[1:], None)
        model = with_head(subject.export(Path(folder, "resnet18.onnx")), 10)
    for part, options in (("all", {"epochs": 2, "learning_rate": 5e-4}), ("head", ONLY_THE_HEAD)):
        yield ["ResNet-18", part, *fine_tune(model, x, labels[: len(x)], **options)]


@click.command(help=__doc__)
@click.option("--speeches", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--mnist", type=FOLDER, help="The folder of MNIST's four files.")
def main(speeches: Path | None, mnist: Path | None) -> None:
    if not (speeches or mnist):
        raise click.UsageError("Give --speeches, --mnist or both.")
    torch.set_num_threads(1)
    rows = chain(on_text(speeches) if speeches else (), on_images(mnist) if mnist else ())
    header = ["Model", "Trained", "Values that travel", "Held-out loss", "Accuracy", "ms a step"]
    show_table(f"After Adam on {ROWS} examples, scored on {HELD_OUT} others.", header, rows)


if __name__ == "__main__":
    main()
