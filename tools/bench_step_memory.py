"""Peak memory of a process that trains each reference model, in edgefed and in torch. Linux only."""

import sys
import tempfile
from pathlib import Path

import click
import numpy as np
from bench_step_models import REFERENCE, ROOT, Subject
from benchmarking.examples import run
from benchmarking.tables import show_table

from coordinator import compile_model

STEPS = 4
START = "import sys, numpy as np; folder, source, size = sys.argv[1:]; data = np.load(f'{folder}/data.npz')"
END = "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
IN_EDGEFED = """
from edge_agent import Trainer
Trainer(f'{folder}/model.plan').fit(data['x'], data['y'], learning_rate=0.01)
"""
IN_TORCH = """
import runpy, torch
torch.set_num_threads(1)
module = runpy.run_path(source)['build']()
optimizer = torch.optim.SGD(module.parameters(), lr=0.01)
for x, y in zip(*(torch.from_numpy(data[name]).split(int(size)) for name in 'xy')):
    optimizer.zero_grad()
    torch.nn.functional.cross_entropy(module(x).flatten(0, -2), y.flatten()).backward()
    optimizer.step()
"""


def measure(name: str, batch_size: int, folder: Path) -> list[str]:
    subject = Subject.named(name)
    x, y = subject.examples(STEPS * batch_size)
    np.savez(folder / "data.npz", x=x, y=y)
    compiled = compile_model(subject.export(folder / "m.onnx"), loss="cross_entropy", batch_size=batch_size)
    compiled.save(folder / "model.plan")
    arguments = [folder, ROOT / "models" / name / "model.py", batch_size]
    idle, ours, theirs = (
        int(run(sys.executable, "-c", f"{START}\n{script}\n{END}", *arguments)) / 1024
        for script in ("", IN_EDGEFED, IN_TORCH)
    )
    estimate = compiled.plan.memory_bytes / 2**20
    return [
        name,
        f"{ours:.0f}",
        f"{theirs:.0f}",
        f"{ours / theirs:.2f}",
        f"{ours - idle:.0f}",
        f"{estimate:.0f}",
    ]


@click.command(help=__doc__)
@click.option("--batch-size", type=click.IntRange(2), default=10, show_default=True)
def main(batch_size: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        rows = [measure(name, batch_size, Path(folder)) for name in REFERENCE]
    header = ["Model", "edgefed", "torch", "Share", "Added by training", "The plan's estimate of that"]
    show_table(f"Peak MiB at batch {batch_size}.", header, rows)


if __name__ == "__main__":
    main()
