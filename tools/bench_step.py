"""Times one training step in edgefed, torch and onnxruntime-training, side by side.

Each contender trains the same model on the same rows, in turn, and its median turn counts: CPU time on one
thread, and elapsed time on more.
"""

import copy
import json
import subprocess
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import product, tee
from pathlib import Path
from statistics import geometric_mean, median
from subprocess import PIPE
from typing import Any

import click
import numpy as np
import onnx.parser
import torch
from bench_step_models import MODELS, REFERENCE, Subject
from benchmarking.peers import python_of
from benchmarking.tables import show_table
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from coordinator import compile_model
from edge_agent import Trainer
from edge_agent.training.runtime import Session
from edge_agent.training.threads import MOST_TRIAL_CALLS

CONTENDERS = ["edgefed", "torch eager", "torch channels-last", "onnxruntime-training"]
LEARNING_RATE = 0.01
BATCH_SIZES, TURNS = (10, 32), 7
FLOPS_A_TURN, FEWEST_STEPS, MOST_STEPS = 2e9, 2, 200
# Each contender draws its own dropout.
LOSSES_APART = 0.02

# Trains for one pass over the rows, and returns the seconds and the mean loss.
Turn = Callable[[], tuple[float, float]]


@dataclass(frozen=True)
class StepTimes:
    """`milliseconds` has each of `CONTENDERS` that can train the model. `flops` are those of a step."""

    model: str
    batch_size: int
    milliseconds: dict[str, float]
    flops: int

    def speedup(self, contender: str) -> float:
        return self.milliseconds[contender] / self.milliseconds["edgefed"]


def timed(epoch: Callable[[], float], threads: int) -> Turn:
    clock = time.thread_time if threads == 1 else time.perf_counter

    def turn() -> tuple[float, float]:
        start = clock()
        loss = epoch()
        return clock() - start, loss

    return turn


def edgefed_epoch(model: Path, x: Any, y: Any, batch_size: int, threads: int) -> Callable[[], float]:
    compiled = compile_model(model, loss="cross_entropy", batch_size=batch_size)
    trainer = Trainer(compiled.plan, threads=threads)
    trainer.set_weights(compiled.weights)
    return lambda: trainer.fit(x.numpy(), y.numpy(), learning_rate=LEARNING_RATE, shuffle=False)


def torch_epoch(
    module: Any, x: Any, y: Any, batch_size: int, layout: torch.memory_format
) -> Callable[[], float]:
    module = copy.deepcopy(module).to(memory_format=layout)
    optimizer = torch.optim.SGD(module.parameters(), lr=LEARNING_RATE)
    batches = [(a, b.flatten()) for a, b in zip(x.split(batch_size), y.split(batch_size), strict=True)]

    def step(features: Any, labels: Any) -> float:
        optimizer.zero_grad()
        loss = torch.nn.functional.cross_entropy(module(features).flatten(0, -2), labels)
        loss.backward()
        optimizer.step()
        return loss.item()

    return lambda: sum(step(*batch) for batch in batches) / len(batches)


class Peer:
    """onnxruntime-training, in a process that is started again if a model crashes it."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._process = folder, None
        self._command = [
            python_of("onnxruntime-training"),
            Path(__file__).with_name("bench_step_peer.py"),
            folder,
        ]

    def ask(self, request: dict[str, Any]) -> Any:
        """An answer in words says why it failed."""
        log = self.folder / "peer.log"
        if not self._process:
            with log.open("w") as errors:
                self._process = subprocess.Popen(
                    self._command, stdin=PIPE, stdout=PIPE, stderr=errors, text=True
                )
        print(json.dumps(request), file=self._process.stdin, flush=True)
        if line := self._process.stdout.readline():
            return json.loads(line)
        return f"it ended with status {self.close()}, after {log.read_text()[-200:]!r}"

    def close(self) -> int | None:
        process, self._process = self._process, None
        if process:
            process.communicate()
        return process and process.returncode


def flops_of(subject: Subject, batch_size: int) -> int:
    """Three times the forward pass as written, whatever a contender really does."""
    with (
        warnings.catch_warnings(action="ignore"),
        torch.backends.mkldnn.flags(enabled=False),
        sdpa_kernel(SDPBackend.MATH),
    ):
        x = subject.examples(batch_size)[0]
        with FlopCounterMode(display=False) as counter:
            subject.module(x)
    return 3 * counter.get_total_flops()


def sgemm_rate(threads: int, size: int = 768) -> float:
    """The best GFLOP/s of ONNX Runtime's own matrix product."""
    text = f"(float[{size}, {size}] x) => (float[{size}, {size}] y) {{ y = MatMul(x, x) }}"
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> sgemm {text}')
    session, x = Session(model.SerializeToString(), threads=threads), np.ones((size, size), np.float32)
    turn = timed(lambda: len(session.run({"x": x})), threads)
    return 2 * size**3 / min(turn()[0] for _ in range(20)) / 1e9


def measure(name: str, batch_size: int, threads: int, turns: int, peer: Peer) -> StepTimes:
    subject, folder = Subject.named(name), peer.folder
    flops = flops_of(subject, batch_size)
    steps = int(np.clip(FLOPS_A_TURN // flops, FEWEST_STEPS, MOST_STEPS))
    x, y = subject.examples(steps * batch_size)
    np.savez(folder / "data.npz", x=x, y=y)
    subject.export(folder / "peer.onnx", by_position=True)
    epochs = [
        edgefed_epoch(subject.export(folder / "model.onnx"), x, y, batch_size, threads),
        torch_epoch(subject.module, x, y, batch_size, torch.preserve_format),
        torch_epoch(subject.module, x, y, batch_size, torch.channels_last),
    ]
    contenders = {label: timed(epoch, threads) for label, epoch in zip(CONTENDERS, epochs, strict=False)}
    if refusal := peer.ask({"batch_size": batch_size, "learning_rate": LEARNING_RATE, "threads": threads}):
        click.echo(f"onnxruntime-training can't train {name}: {refusal}", err=True)
    else:
        contenders[CONTENDERS[-1]] = lambda: peer.ask({})
    # The warm-up doubles as proof that they all do the same work.
    losses = {label: turn()[1] for label, turn in contenders.items()}
    if not np.ptp(list(losses.values())) < LOSSES_APART * losses["torch eager"]:
        raise click.ClickException(f"The contenders disagree on the loss of {name}: {losses}")
    for _ in range(MOST_TRIAL_CALLS // steps if threads > 1 else 0):  # Until edgefed has chosen its threads.
        contenders["edgefed"]()
    seconds = [{label: turn()[0] for label, turn in contenders.items()} for _ in range(turns)]
    medians = {label: 1e3 * median(row[label] for row in seconds) / steps for label in contenders}
    return StepTimes(name, batch_size, medians, flops)


def step_times(
    models: Sequence[str] = REFERENCE,
    batch_sizes: Sequence[int] = BATCH_SIZES,
    *,
    threads: int = 1,
    turns: int = TURNS,
) -> Iterator[StepTimes]:
    """Each model at each batch size, as it is measured."""
    torch.set_num_threads(threads)
    with tempfile.TemporaryDirectory() as folder, closing(Peer(Path(folder))) as other:
        for name, size in product(models, batch_sizes):
            yield measure(name, size, threads, turns, other)


def row_for(result: StepTimes) -> list[str]:
    times = result.milliseconds
    others = [
        f"{times[c]:,.2f} ({result.speedup(c):.2f}x)" if c in times else "fails" for c in CONTENDERS[1:]
    ]
    rate = result.flops / times["edgefed"] / 1e6
    return [f"{result.model}, {result.batch_size}", f"{times['edgefed']:,.2f}", f"{rate:.0f}", *others]


@click.command(help=__doc__)
@click.argument("models", nargs=-1, type=click.Choice(MODELS))
@click.option("--threads", type=click.IntRange(1), default=1, show_default=True)
@click.option("--turns", type=click.IntRange(1), default=TURNS, show_default=True)
def main(models: tuple[str, ...], threads: int, turns: int) -> None:
    title = f"Milliseconds a step on {threads} thread(s). sgemm does {sgemm_rate(threads):.0f} GFLOP/s."
    shown, results = tee(step_times(models or MODELS, threads=threads, turns=turns))
    show_table(title, ["Model, batch", "edgefed", "GFLOP/s", *CONTENDERS[1:]], map(row_for, shown))
    reference = [result for result in results if result.model in REFERENCE]
    for size in BATCH_SIZES:
        if ratios := [result.speedup("torch eager") for result in reference if result.batch_size == size]:
            click.echo(
                f"Geometric mean of {len(ratios)} reference models at {size}: {geometric_mean(ratios):.2f}x"
            )


if __name__ == "__main__":
    main()
