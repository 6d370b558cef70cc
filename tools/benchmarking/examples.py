"""The tasks in models/, prepared with their own scripts."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import click
import numpy as np

from coordinator.submission import Submission, read_submission
from edge_agent.training.runtime import load_runtime

ROOT = Path(__file__).resolve().parents[2]
MODELS = ROOT / "models"
FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)


def run(*command: object) -> str:
    """Returns what it printed."""
    words = [str(word) for word in command]
    done = subprocess.run(words, capture_output=True, text=True)
    if done.returncode:
        raise click.ClickException(f"`{' '.join(words)}` failed:\n{done.stderr[-2000:]}")
    return done.stdout


def example(name: str, **training: int) -> Submission:
    """The task as shipped, but for the `training` settings given."""
    script, model = MODELS / name / "model.py", MODELS / name / "model.onnx"
    if not model.exists() or model.stat().st_mtime < script.stat().st_mtime:
        run(sys.executable, script)
    submission = read_submission(MODELS / name / "task.toml")
    task = submission.task
    return replace(submission, task=replace(task, training=replace(task.training, **training)))


def deal_mnist(source: Path, out: Path, *, devices: int) -> list[Path]:
    """Returns the devices' folders, with 600 images in each."""
    run(sys.executable, MODELS / "deal_mnist.py", source, out, "--devices", devices, "--rows", 600)
    return sorted(path for path in out.iterdir() if path.is_dir())


def predict(model: bytes, x: np.ndarray) -> np.ndarray:
    session = load_runtime().InferenceSession(model)
    return session.run(None, {session.get_inputs()[0].name: x})[0]


def mnist_accuracy(model: bytes, dealt: Path) -> float:
    with np.load(dealt / "test.npz") as test:
        return float(np.mean(predict(model, test["x"]).argmax(axis=1) == test["y"]))
