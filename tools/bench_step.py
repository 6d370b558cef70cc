"""Times one training step in edgefed, torch and onnxruntime-training, side by side on one thread.

Each contender trains the same model on the same rows, in turn, and the median CPU time is reported.
onnxruntime-training needs an environment of its own: give its Python with --peer, or one is made in build/.
"""

import copy
import json
import runpy
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import Any

import click
import numpy as np
import torch

from coordinator import compile_model
from edge_agent import Trainer

ROOT = Path(__file__).resolve().parents[1]
PEER_PACKAGES = ["onnxruntime-training-cpu==1.19.2", "onnx==1.16.2", "numpy<2", "torch==2.13.0"]
LEARNING_RATE = 0.01
# Model, batch size, and steps in a turn.
CASES = [("mnist_2nn", 10, 300), ("mnist_2nn", 64, 100), ("mnist_cnn", 10, 10), ("mnist_cnn", 32, 4)]

# Trains for one pass over the rows, and returns the CPU seconds and the mean loss.
Turn = Callable[[], tuple[float, float]]


def timed(epoch: Callable[[], float]) -> Turn:
    def turn() -> tuple[float, float]:
        start = time.process_time()
        loss = epoch()
        return time.process_time() - start, loss

    return turn


def edgefed_turn(model: Path, x: Any, y: Any, batch_size: int) -> Turn:
    compiled = compile_model(model, loss="cross_entropy", batch_size=batch_size)
    trainer = Trainer(compiled.plan)
    trainer.set_weights(compiled.weights)
    return timed(lambda: trainer.fit(x, y, learning_rate=LEARNING_RATE, shuffle=False))


def torch_turn(module: Any, x: Any, y: Any, batch_size: int, layout: torch.memory_format) -> Turn:
    module = copy.deepcopy(module).to(memory_format=layout)
    optimizer = torch.optim.SGD(module.parameters(), lr=LEARNING_RATE)
    batches = list(zip(*(torch.from_numpy(array).split(batch_size) for array in (x, y)), strict=True))

    def step(features: Any, labels: Any) -> float:
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(module(features), labels)
        loss.backward()
        optimizer.step()
        return loss.item()

    return timed(lambda: sum(step(*batch) for batch in batches) / len(batches))


@contextmanager
def peer_turn(python: Path, folder: Path, batch_size: int) -> Iterator[Turn]:
    command = [
        python,
        Path(__file__).with_name("bench_step_peer.py"),
        folder,
        str(batch_size),
        str(LEARNING_RATE),
    ]
    log_path = folder / "peer.log"
    with (
        log_path.open("w") as log,
        subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, text=True
        ) as peer,
    ):

        def turn() -> tuple[float, float]:
            print(file=peer.stdin, flush=True)
            if not (line := peer.stdout.readline()):
                needs = " ".join(PEER_PACKAGES)
                raise click.ClickException(
                    f"The peer stopped. It needs {needs}.\n{log_path.read_text()[-999:]}"
                )
            return tuple(json.loads(line))

        yield turn


def measure(name: str, batch_size: int, steps: int, peer: Path, turns: int, folder: Path) -> dict[str, float]:
    """Microseconds a step, for each contender."""
    definition = runpy.run_path(str(ROOT / "models" / name / "model.py"))
    module, random = definition["build"](), np.random.default_rng(0)
    x = random.random((steps * batch_size, *definition["INPUT_SHAPE"]), np.float32)
    y = random.integers(10, size=len(x))
    np.savez(folder / "data.npz", x=x, y=y)
    export(module, x, folder / "model.onnx")
    with peer_turn(peer, folder, batch_size) as in_peer:
        contenders = {
            "edgefed": edgefed_turn(folder / "model.onnx", x, y, batch_size),
            "torch eager": torch_turn(module, x, y, batch_size, torch.preserve_format),
            "torch channels-last": torch_turn(module, x, y, batch_size, torch.channels_last),
            "onnxruntime-training": in_peer,
        }
        # The warm-up doubles as proof that they all do the same work.
        losses = {label: turn()[1] for label, turn in contenders.items()}
        if np.ptp(list(losses.values())) > 1e-3:
            raise click.ClickException(f"The contenders disagree on the loss: {losses}")
        seconds = [{label: turn()[0] for label, turn in contenders.items()} for _ in range(turns)]
    return {label: 1e6 * median(row[label] for row in seconds) / steps for label in contenders}


def export(module: Any, x: Any, path: Path) -> None:
    """With the older exporter, whose files onnxruntime-training can still read."""
    names = {"input_names": ["x"], "output_names": ["y"], "dynamic_axes": {"x": {0: "n"}, "y": {0: "n"}}}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(module, (torch.from_numpy(x[:2]),), path, dynamo=False, opset_version=17, **names)


def make_peer() -> Path:
    environment = ROOT / "build" / "onnxruntime-training"
    python = environment / "bin" / "python"
    if not python.exists():
        subprocess.run([sys.executable, "-m", "venv", environment], check=True)
    subprocess.run([python, "-m", "pip", "install", "--quiet", *PEER_PACKAGES], check=True)
    return python


@click.command(help=__doc__)
@click.option("--peer", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--turns", type=click.IntRange(1), default=15, show_default=True)
def main(peer: Path | None, turns: int) -> None:
    peer = peer or make_peer()
    torch.manual_seed(0)
    torch.set_num_threads(1)
    click.echo("Microseconds a step, and in brackets how many times as fast edgefed is.\n")
    for index, (name, batch_size, steps) in enumerate(CASES):
        with tempfile.TemporaryDirectory() as folder:
            times = measure(name, batch_size, steps, peer, turns, Path(folder))
        if index == 0:
            click.echo(f"| Model, batch | {' | '.join(times)} |\n{'|---' * (len(times) + 1)}|")
        ours, *others = times.values()
        cells = [f"{ours:,.0f}", *(f"{other:,.0f} ({other / ours:.2f}x)" for other in others)]
        click.echo(f"| {name}, {batch_size} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
