"""The peers, each installed in an environment of its own under build/."""

import sys
from functools import cache
from pathlib import Path

import click

from benchmarking.examples import ROOT, run

TORCH = "torch==2.13.0"
PACKAGES = {
    "flower": ["flwr[simulation]==1.42.0", TORCH],
    "pfl": ["pfl==0.6.0", TORCH],
    "onnxruntime-training": ["onnxruntime-training-cpu==1.19.2", "onnx==1.16.2", "numpy<2", TORCH],
}

peers_option = click.option(
    "--peers/--no-peers", default=True, help="Without them, only edgefed is measured."
)


@cache
def python_of(peer: str) -> Path:
    environment, packages = ROOT / "build" / "peers" / peer, PACKAGES[peer]
    python, receipt = environment / "bin" / "python", environment / "installed"
    if not receipt.exists() or receipt.read_text().split() != packages:
        click.echo(f"Installing {' '.join(packages)} in {environment}.", err=True)
        run(sys.executable, "-m", "venv", "--clear", environment)
        run(python, "-m", "pip", "install", *packages)
        receipt.write_text("\n".join(packages))
    return python
