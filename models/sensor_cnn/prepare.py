"""Writes made-up motion logs, OUT/<device>/motion.csv, in the form that a real logger would.

They are sine waves in noise, for trying the task out. An accuracy on them says nothing of real activities.
"""

import csv
from pathlib import Path

import click
import numpy as np

COLUMNS = ["ax", "ay", "az", "gx", "gy", "gz", "activity"]
# Cycles a second, and amplitude.
ACTIVITIES = {"still": (0.2, 0.1), "walking": (1.8, 1.0), "running": (2.8, 2.0), "cycling": (1.2, 0.7)}
READINGS_A_SECOND, SPELL_READINGS = 50, 640


@click.command(help=__doc__)
@click.argument("out", type=click.Path(file_okay=False, path_type=Path))
@click.option("--devices", type=click.IntRange(1), default=20, show_default=True)
@click.option(
    "--spells", type=click.IntRange(1), default=12, show_default=True, help="Activities in each log."
)
def main(out: Path, devices: int, spells: int) -> None:
    seconds = np.arange(SPELL_READINGS)[:, None] / READINGS_A_SECOND
    for device in range(devices):
        random, path = np.random.default_rng(device), out / f"device-{device:03}" / "motion.csv"
        pace, rows = random.uniform(0.85, 1.15), [COLUMNS]
        for activity in random.choice(list(ACTIVITIES), spells):
            frequency, amplitude = ACTIVITIES[activity]
            waves = amplitude * np.sin(2 * np.pi * (pace * frequency * seconds + random.random(6)))
            rows += [[*reading, activity] for reading in random.normal(waves, 0.5).round(3).tolist()]
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("w", newline="") as file:
            csv.writer(file).writerows(rows)
    click.echo(f"Wrote logs for {devices} devices in {out}.")


if __name__ == "__main__":
    main()
