"""Holds compression against `none`: what it saves on the 2NN, and whether the default harms any model."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import numpy as np
from benchmarking.examples import FOLDER
from benchmarking.problems import Problem, Rows, deal_dirichlet, lenet, linear, read_images, two_nn
from benchmarking.tables import show_table

from coordinator.compression.settings import CompressionSettings

NONE = CompressionSettings("none")
SETTINGS = {
    "none": NONE,
    "auto": CompressionSettings(),
    "subsample, 1.5%": CompressionSettings("subsample", fraction=0.015),
    "auto, 15 kB budget": CompressionSettings(bytes_per_round=15_000),
    "quantize, 8 bits": CompressionSettings("quantize"),
    "low_rank, 8": CompressionSettings("low_rank"),
}


def savings(fashion: Path, scratch: Path, names: tuple[str, ...], seeds: range, workers: int | None) -> None:
    devices, test = deal_dirichlet(read_images(fashion, "train"), 100), read_images(fashion, "t10k")
    training = {"rounds": 40, "devices_per_round": 16, "over_selection": 1, "learning_rate": 0.1}
    problem, rows = Problem(scratch, two_nn(), "cross_entropy", devices, test, **training), []
    floats = 4 * problem.parameters
    for name in names or SETTINGS:
        outcomes = [
            problem.run(seed, skip_crypto=False, workers=workers, compression=SETTINGS[name])
            for seed in seeds
        ]
        up, down = (
            np.mean([outcome.per_device(key) for outcome in outcomes]) for key in ("bytes_up", "bytes_down")
        )
        accuracies = [100 * outcome.accuracy for outcome in outcomes]
        retries = sum(row["attempts"] - 1 for outcome in outcomes for row in outcome.rounds)
        rows.append(
            [
                name,
                f"{floats / up:.1f}x",
                f"{floats / down:.1f}x",
                f"{np.mean(accuracies):.2f}",
                np.round(accuracies, 1),
                retries,
            ]
        )
    header = ["Compression", "Less up", "Less down", "Accuracy, %", "By seed", "Retries"]
    show_table(
        "Fashion-MNIST 2NN, 40 rounds of 16 from 100 devices, against float32. Every byte counts.",
        header,
        rows,
    )


def downloads(fashion: Path, scratch: Path, workers: int | None) -> None:
    devices, test = deal_dirichlet(read_images(fashion, "train"), 100)[:16], read_images(fashion, "t10k")
    problem = Problem(
        scratch, two_nn(), "cross_entropy", devices, test, rounds=40, devices_per_round=16, learning_rate=0.1
    )
    first, *rest = (
        row["bytes_down"] / row["devices"]
        for row in problem.run(0, skip_crypto=False, workers=workers).rounds
    )
    floats = 4 * problem.parameters
    rows = [
        ["A newcomer, with the plan", f"{floats / first:.1f}x"],
        ["In the round before", f"{floats / np.mean(rest):.1f}x"],
    ]
    show_table("The same, with 16 devices that are in every round.", ["Device", "Less down"], rows)


def synthetic(
    truth: np.ndarray, count: int, rows: int, *, noise: float | None, scales: np.ndarray | float = 1
) -> list[Rows]:
    """With `noise` None, the targets are classes."""
    random, devices = np.random.default_rng(1), []
    for size in [rows] * count + [4000]:
        x = random.standard_normal((size, truth.shape[1]))
        y = x @ truth.T + (noise or 0) * random.standard_normal((size, len(truth)))
        labels = y if noise is not None else y.argmax(axis=1) if len(truth) > 1 else y > 0
        devices.append((np.float32(x * scales), labels.astype(np.float32)))
    return devices


def hard_cases(fashion: Path, scratch: Path) -> Iterator[tuple[str, Problem]]:
    random = np.random.default_rng(0)
    one, many = random.standard_normal((1, 6000)) / 77, random.standard_normal((200, 300)) / 17
    low_rank = random.standard_normal((200, 3)) @ random.standard_normal((3, 300)) / 30
    rank_one = np.outer(random.standard_normal(200), many[0])
    unscaled = np.logspace(0, 3, 300)
    cases = {
        "Linear, 1 output, 3 devices": (one, 3, 3000, 0.1, 1, 0.0005),
        "Linear, 200 outputs, 10 devices": (many, 10, 300, 0.3, 1, 2),
        "Linear, 200 outputs, no noise": (many, 10, 300, 0, 1, 0.3),
        "Linear, 200 outputs, 100 devices": (many, 100, 40, 0.3, 1, 10),
        "Linear, 200 outputs of rank 3": (low_rank, 10, 300, 0.3, 1, 0.5),
        "Linear, 200 outputs of rank 1, converging fast": (rank_one, 5, 400, 0.01, 1, 2),
        "Linear, 200 outputs, unscaled features": (many, 10, 300, 0.3, unscaled, 2e-5),
        "Logistic, 1 output, 3 devices": (10 * one, 3, 3000, None, 1, 0.02),
        "Logistic, 200 classes, 10 devices": (4 * many, 10, 1000, None, 1, 0.5),
    }
    for name, (truth, count, rows, noise, scales, rate) in cases.items():
        *devices, test = synthetic(truth, count, rows, noise=noise, scales=scales)
        loss = "mse" if noise is not None else "cross_entropy" if len(truth) > 1 else "binary_cross_entropy"
        training = {"rounds": 20, "devices_per_round": count, "learning_rate": rate, "batch_size": 20}
        yield name, Problem(scratch / name, linear(*truth.shape[::-1]), loss, devices, test, **training)
    train, test = (read_images(fashion, part) for part in ("train", "t10k"))
    training = {"rounds": 20, "devices_per_round": 10, "learning_rate": 0.05}
    yield (
        "Logistic, Fashion-MNIST",
        Problem(
            scratch / "images", linear(784, 10), "cross_entropy", deal_dirichlet(train, 10), test, **training
        ),
    )
    train, test = ((x[:15_000].reshape(-1, 1, 28, 28), y[:15_000]) for x, y in (train, test))
    training = {
        "rounds": 15,
        "devices_per_round": 5,
        "learning_rate": 0.01,
        "momentum": 0.9,
        "epochs": 3,
        "batch_size": 64,
    }
    yield (
        "LeNet, momentum, 5 devices",
        Problem(scratch / "lenet", lenet(), "cross_entropy", deal_dirichlet(train, 5), test, **training),
    )


def safety(fashion: Path, scratch: Path, only: str, workers: int | None) -> None:
    rows = []
    for name, problem in hard_cases(fashion, scratch):
        if only in name:
            plain, auto = problem.run(0, workers=workers, compression=NONE), problem.run(0, workers=workers)
            points = "" if plain.accuracy is None else f"{100 * (auto.accuracy - plain.accuracy):+.2f}"
            saving = 4 * problem.parameters / auto.per_device("bytes_up")
            rows.append(
                [name, f"{plain.loss:.4g}", f"{auto.loss / plain.loss - 1:+.1%}", points, f"{saving:.1f}x"]
            )
    header = ["Problem", "Test loss with none", "With auto", "Accuracy, points", "Less up, without keys"]
    show_table("The default against `none`, one seed each.", header, rows)


@click.command(help=__doc__)
@click.argument("fashion", type=FOLDER)
@click.option(
    "--part",
    "parts",
    type=click.Choice(["savings", "downloads", "safety"]),
    multiple=True,
    help="Left out, all.",
)
@click.option("--setting", "names", type=click.Choice(list(SETTINGS)), multiple=True, help="Left out, all.")
@click.option("--only", default="", help="Only the safety cases whose name has this in it.")
@click.option("--seeds", type=click.IntRange(1), default=3, show_default=True)
@click.option("--workers", type=click.IntRange(1))
def main(
    fashion: Path, parts: tuple[str, ...], names: tuple[str, ...], only: str, seeds: int, workers: int | None
) -> None:
    runs = {
        "savings": lambda scratch: savings(fashion, scratch, names, range(seeds), workers),
        "downloads": lambda scratch: downloads(fashion, scratch, workers),
        "safety": lambda scratch: safety(fashion, scratch, only, workers),
    }
    for part in parts or runs:
        with TemporaryDirectory() as scratch:
            runs[part](Path(scratch))


if __name__ == "__main__":
    main()
