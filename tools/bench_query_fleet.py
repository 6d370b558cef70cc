"""Measures queries from end to end: through `simulate`, and on agents that are processes of their own."""

import csv
import io
import json
import resource
import statistics
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import click
import numpy as np
from benchmarking.examples import FOLDER
from benchmarking.fleet import enrolled_fleet
from benchmarking.queries import draw_strings, read_frequencies
from benchmarking.tables import show_table

from coordinator import Client
from coordinator.submission import read_submission

HISTOGRAM = f'kind = "histogram"\ncolumn = "x"\nbins = {list(range(101))}'
HEART_COLUMNS = "age sex cp trestbps chol fbs restecg thalach exang oldpeak slope ca thal num".split()  # noqa: SIM905


@click.group(help=__doc__)
def main() -> None:
    pass


@contextmanager
def _devices(files: Iterable[bytes]) -> Iterator[Path]:
    with TemporaryDirectory() as scratch:
        for index, content in enumerate(files):
            (device := Path(scratch, "data", f"{index:05}")).mkdir(parents=True)
            (device / "log.csv").write_bytes(content)
        yield Path(scratch)


def _one_cell_each(values: Iterable[object]) -> Iterator[bytes]:
    return (f'x\n"{value}"\n'.encode() for value in values)


def _task(folder: Path, query: str, epsilon: float = 1) -> Path:
    text = f'name = "bench"\n[data]\nname = "log"\n[privacy]\nepsilon = {epsilon}\n[query]\n{query}\n'
    (folder / "task.toml").write_text(text)
    return folder / "task.toml"


def _simulate(task: Path, *flags: str) -> dict[str, Any]:
    """The result, with the seconds that the whole command took."""
    data, out, began = task.with_name("data"), task.with_name("run"), time.monotonic()
    command = ["simulate", str(task), "--data", str(data), "--out", str(out), "--seed", "0", *flags]
    subprocess.run([sys.executable, "-m", "coordinator", *command], check=True, stdout=subprocess.DEVNULL)
    return {**json.loads((out / "result.json").read_text()), "took": time.monotonic() - began}


def _values(devices: int) -> np.ndarray:
    return np.random.default_rng(0).normal(50, 15, devices).clip(0, 100).round(2)


def _rms_error(result: dict[str, Any], values: np.ndarray) -> str:
    errors = result["counts"] - np.histogram(values, result["bins"])[0]
    return f"{np.sqrt(np.mean(errors**2)):.2f}"


def _saved(rows: list[list[str]], style: int) -> bytes:
    """Plain; from a German spreadsheet; UTF-16 with tabs and a title; quoted, in reverse order."""
    text, table = io.StringIO(), [HEART_COLUMNS, *rows]
    if style == 1:
        table = [[cell.replace(".", ",").replace("?", "") for cell in row] for row in table]
    elif style == 2:
        table = [["Patients"], [], *table]
    elif style == 3:
        table = [[cell.replace("?", "n/a").upper() for cell in reversed(row)] for row in table]
    quoting = csv.QUOTE_ALL if style == 3 else csv.QUOTE_MINIMAL
    csv.writer(text, delimiter=",;\t,"[style], quoting=quoting).writerows(table)
    return text.getvalue().encode(("utf-8", "cp1252", "utf-16", "utf-8-sig")[style])


@main.command(
    help="Exact histograms against numpy's, over the four processed.*.data files of UCI Heart Disease."
)
@click.argument("folder", type=FOLDER)
def hospitals(folder: Path) -> None:
    paths = sorted(folder.glob("processed.*.data"))
    sites = [list(csv.reader(path.read_text().splitlines())) for path in paths]
    pooled, rows = np.concatenate([np.genfromtxt(path, delimiter=",") for path in paths]), []
    cases = {"age": [20, 40, 60, 80], "chol": [100, 200, 240, 400], "oldpeak": [-1, 0, 0.5, 1.5, 4]}
    for saved, styles in (("alike", [0] * 4), ("differently", range(4))):
        with _devices(map(_saved, sites, styles)) as scratch:
            for column, bins in cases.items():
                query = f'kind = "histogram"\ncolumn = "{column}"\nbins = {bins}'
                result = _simulate(_task(scratch, query, np.inf), "--workers", "1")
                values = pooled[:, HEART_COLUMNS.index(column)]
                counts, missing = np.histogram(values, bins)[0].tolist(), int(np.isnan(values).sum())
                found = (result["counts"], result["other"], result["missing"])
                is_equal = found == (counts, len(values) - sum(counts) - missing, missing)
                rows.append((saved, column, *map(str, found), is_equal))
    show_table(f"{len(pooled)} rows", ("Saved", "Column", "Counts", "Other", "Missing", "Equal"), rows)
    sys.exit(not all(row[-1] for row in rows))


@main.command(help="A histogram of 100 bins at epsilon 1, with `simulate --skip-crypto`.")
@click.option("--devices", default=10_000)
def simulated(devices: int) -> None:
    values = _values(devices)
    with _devices(_one_cell_each(values)) as scratch:
        result = _simulate(_task(scratch, HISTOGRAM), "--skip-crypto")
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    row = (f"{result['took']:.1f} s", f"{usage.ru_maxrss / 1024:.0f} MiB", _rms_error(result, values))
    show_table(f"{result['devices']:,} devices", ("Whole command", "Largest process", "RMS error"), [row])


@main.command(help="Heavy hitters of FOLDER at epsilon 4, with `simulate --skip-crypto`.")
@click.argument("folder", type=FOLDER)
@click.option("--devices", default=10_000)
def recall(folder: Path, devices: int) -> None:
    frequencies = read_frequencies(folder)
    held = Counter(draw_strings(frequencies, devices, seed=0))
    with _devices(_one_cell_each(held.elements())) as scratch:
        result = _simulate(_task(scratch, 'kind = "heavy_hitters"\ncolumn = "x"', 4), "--skip-crypto")
    found = sum(text in result["strings"] for text, _ in frequencies.most_common(20))
    row = (found / 20, min(held[text] for text in result["strings"]), f"{result['took']:.0f} s")
    show_table(folder.name, ("Recall of the top 20", "Fewest holders of a string", "Whole command"), [row])


@main.command(help="A histogram of 100 bins at epsilon 1, from asking to the result, over connected agents.")
@click.option("--devices", default=100)
@click.option("--repeats", default=5)
def agents(devices: int, repeats: int) -> None:
    with _devices(_one_cell_each(_values(devices))) as scratch:
        task, folders, seconds = _task(scratch, HISTOGRAM), sorted((scratch / "data").iterdir()), []
        with enrolled_fleet(scratch, read_submission(task).task, folders) as (fleet, store, homes):
            for home in homes:
                fleet.run_agent(home, "--always")
            fleet.wait_for_agents(store)
            with Client(fleet.home.path) as client:
                for _ in range(repeats):
                    began = time.monotonic()
                    if (counted := client.wait(client.submit(task))["devices"]) != devices:
                        raise click.ClickException(f"Only {counted} devices were counted.")
                    seconds.append(time.monotonic() - began)
    row = [f"{each:.2f} s" for each in (seconds[0], statistics.median(seconds), max(seconds))]
    show_table(f"{devices} agents", ("First", "Median", "Slowest"), [row])


if __name__ == "__main__":
    main()
