"""Checks what simulated fleets learn, with the tasks in models/ as shipped: masked and compressed."""

import io
import sys
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import numpy as np
from benchmarking.curves import watching
from benchmarking.examples import FOLDER, MODELS, deal_mnist, example, predict, run
from benchmarking.tables import show_table
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from coordinator.simulation.simulate import simulate
from coordinator.submission import Submission
from edge_agent.data import Datasets, Part

# For each network: the accuracy to reach, and the rounds that the paper needed.
MNIST_GOALS = {"2nn": (0.97, 87), "cnn": (0.99, 34)}
MOST_POINTS_APART = 2


def simulated_model(submission: Submission, data: Path, seed: int) -> bytes:
    """As `edgefed simulate --seed` saves it."""
    with TemporaryDirectory() as out, redirect_stdout(io.StringIO()):
        simulate(submission, data, Path(out), seed=seed)
        return Path(out, "model.onnx").read_bytes()


def show_mnist(source: Path, dealt: Path, seeds: range, network: str) -> None:
    goal, paper_rounds = MNIST_GOALS[network]
    deal_mnist(source, dealt, devices=100)
    submission, rows = example(f"mnist_{network}"), []
    for seed in seeds:
        with np.load(dealt / "test.npz") as test, watching((test["x"], test["y"]), until=goal) as points:
            simulated_model(submission, dealt, seed)
        rows.append([seed, points[-1].round, f"{points[-1].accuracy:.2%}"])
    training = submission.task.training
    show_table(
        f"MNIST {network.upper()}, {training.devices_per_round} a round. Published: {paper_rounds}.",
        ["Seed", f"First round at {goal:.0%}, or else the last", "Test accuracy then"],
        rows,
    )


def pool(submission: Submission, hospitals: Path, part: Part) -> tuple[np.ndarray, np.ndarray]:
    """The very rows that the devices train on or hold out, with gaps filled but not standardised."""
    spec, shape = submission.task.data, submission.compiled.plan.input_shape
    parts = [Datasets(path).load(spec, input_shape=shape, part=part) for path in sorted(hospitals.iterdir())]
    x = np.concatenate([np.asarray(examples.x, np.float32) for examples in parts])
    return x, np.concatenate([examples.y for examples in parts]).ravel()


def show_heart_disease(source: Path, hospitals: Path, seeds: range) -> None:
    run(sys.executable, MODELS / "heart_disease" / "prepare.py", source, hospitals)
    submission = example("heart_disease")
    train, (x, y) = pool(submission, hospitals, "train"), pool(submission, hospitals, "holdout")
    # With no penalty, as the task has none.
    oracle = make_pipeline(StandardScaler(), LogisticRegression(C=np.inf)).fit(*train).predict(x)
    answers = {"scikit-learn, pooled": oracle}
    for seed in seeds:
        model = simulated_model(submission, hospitals, seed)
        answers[f"edgefed, seed {seed}"] = predict(model, x).ravel() > 0.5
    gains = {name: np.mean(answer == y) - np.mean(oracle == y) for name, answer in answers.items()}
    show_table(
        f"Four hospitals, {len(train[1])} rows to train on and {len(y)} held out. "
        f"The target is within {MOST_POINTS_APART} points.",
        ["Model", "Held-out accuracy", "Points above pooled", "Answers that differ from pooled"],
        (
            [name, f"{np.mean(answer == y):.2%}", f"{100 * gains[name]:+.2f}", np.sum(answer != oracle)]
            for name, answer in answers.items()
        ),
    )


@click.command(help=__doc__)
@click.option("--mnist", type=FOLDER, help="The folder of MNIST's four files.")
@click.option("--heart-disease", type=FOLDER, help="The folder of UCI's four processed.*.data files.")
@click.option("--seeds", type=click.IntRange(1), default=3, show_default=True, help="Runs of each task.")
@click.option("--network", type=click.Choice(list(MNIST_GOALS)), default="2nn", show_default=True)
def main(mnist: Path | None, heart_disease: Path | None, seeds: int, network: str) -> None:
    if not (mnist or heart_disease):
        raise click.UsageError("Give --mnist, --heart-disease or both.")
    for source, show in ((heart_disease, show_heart_disease), (mnist, partial(show_mnist, network=network))):
        if source:
            with TemporaryDirectory() as scratch:
                show(source, Path(scratch), range(seeds))


if __name__ == "__main__":
    main()
