"""Accuracy against epsilon on MNIST, dealt to 10,000 simulated devices."""

import time
from pathlib import Path
from tempfile import TemporaryDirectory

import click
import numpy as np
from benchmarking.examples import FOLDER
from benchmarking.problems import Problem, linear, read_images
from benchmarking.tables import show_table

from coordinator.privacy_settings import PrivacySettings

ROUNDS, COHORTS = 40, 20


def row_for(problem: Problem, epsilon: float, workers: int | None) -> list[str]:
    began = time.process_time()
    outcome = problem.run(0, workers=workers, privacy=PrivacySettings(epsilon=epsilon))
    spent = outcome.summary["epsilon"]
    return [
        "none" if spent is None else f"{spent:.3f}",
        f"{100 * outcome.accuracy:.2f}",
        str(len(outcome.rounds)),
        f"{outcome.per_device('bytes_up') / 1000:.1f}",
        f"{time.process_time() - began:.0f}",
    ]


@click.command(help=__doc__)
@click.argument("mnist", type=FOLDER)
@click.option("--devices", type=click.IntRange(100, 60_000), default=10_000, show_default=True)
@click.option("--epsilon", "epsilons", type=float, multiple=True, default=[1, 4, 8, np.inf])
@click.option("--workers", type=click.IntRange(1))
def main(mnist: Path, devices: int, epsilons: tuple[float, ...], workers: int | None) -> None:
    x, y = read_images(mnist, "train")
    hands = np.array_split(np.random.default_rng(0).permutation(len(y)), devices)
    cohort = devices // COHORTS
    with TemporaryDirectory() as scratch:
        problem = Problem(
            Path(scratch),
            linear(784, 10),
            "cross_entropy",
            [(x[hand], y[hand]) for hand in hands],
            read_images(mnist, "t10k"),
            rounds=ROUNDS,
            devices_per_round=cohort,
            over_selection=1,
            batch_size=len(hands[0]),
            learning_rate=1,
        )
        show_table(
            f"Logistic regression, {ROUNDS} rounds of {cohort} from {devices:,} devices, delta 1e-6.",
            ["Epsilon spent", "Accuracy, %", "Rounds", "kB up, without keys", "CPU seconds, main process"],
            (row_for(problem, epsilon, workers) for epsilon in epsilons),
        )


if __name__ == "__main__":
    main()
