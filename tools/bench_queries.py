"""Measures queries: their intervals, their errors, heavy hitters' recall, and the scan of a large file.

Devices and the coordinator run their real halves. The total's noise is drawn in one piece, as a Gaussian
of the deviation that full attendance gives.
"""

import os
import resource
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from datetime import datetime, timedelta
from pathlib import Path

import click
import numpy as np
from benchmarking.queries import RHO, Fleet, ask, coverage, draw_strings, read_frequencies, repeat
from benchmarking.tables import show_table

from edge_agent.core.queries import Inquiry, Query
from edge_agent.data.scan import answer_from

DEVICES = 10_000
HISTOGRAM = Query(kind="histogram", column="x", bins=tuple(np.linspace(0, 100, 101).tolist()))
QUANTILES = Query(kind="quantiles", column="x", range=(0, 100), quantiles=(0.1, 0.5, 0.9))
STRINGS = Query(kind="heavy_hitters", column="x")
DISTINCT = Query(kind="distinct", column="x")


@click.group(help=__doc__)
def main() -> None:
    pass


def _values() -> np.ndarray:
    return np.random.default_rng(0).normal(50, 15, DEVICES).clip(0, 100)


def _numeric_cases(values: np.ndarray) -> Iterator[tuple[str, Query, dict[str, float]]]:
    counts, _ = np.histogram(values, HISTOGRAM.bins)
    yield "histogram", HISTOGRAM, {f"{low} to {low + 1}": count for low, count in enumerate(counts)}
    yield "count", Query(kind="count", where=("x > 60",)), {"count": np.sum(values > 60)}
    yield "sum", Query(kind="sum", column="x", range=(0, 100)), {"sum": values.sum()}
    yield "mean", Query(kind="mean", column="x", range=(0, 150)), {"mean": values.mean()}
    yield "variance", Query(kind="mean", column="x", range=(0, 150)), {"variance": values.var()}
    truths = np.quantile(values, QUANTILES.quantiles, method="inverted_cdf")
    yield "quantiles", QUANTILES, dict(zip(("10%", "50%", "90%"), truths, strict=True))


@main.command(help="Coverage and RMS error of the numeric kinds, with 10,000 devices at epsilon 1.")
@click.option("--trials", default=1000)
def numbers(trials: int) -> None:
    values = _values()
    fleet, rows = Fleet.of_values(values.tolist()), []
    for name, query, truth in _numeric_cases(values):
        results = repeat(query, fleet, RHO[1], trials)
        figures = [figure for result in results for figure in result["figures"] if figure["label"] in truth]
        errors = [figure["value"] - truth[figure["label"]] for figure in figures]
        rows.append((name, f"{coverage(results, lambda _, truth=truth: truth):.1%}", f"{_rms(errors):.3g}"))
    ranks = [np.mean(values <= result["values"][1]) - 0.5 for result in results]
    rows.append(("median, in rank", "", f"{_rms(ranks):.2%}"))
    show_table(f"{trials:,} trials", ("Kind", "Coverage", "RMS error"), rows)


def _rms(errors: list[float]) -> float:
    return float(np.sqrt(np.mean(np.square(errors))))


@main.command(help="Coverage for strings, with a new public seed in each trial.")
@click.argument("case", type=click.Choice(["heavy_hitters", "distinct", "exact_distinct"]))
@click.option("--trials", default=1000)
def strings(case: str, trials: int) -> None:
    if case == "heavy_hitters":
        counts = {f"word{rank}": 2000 // rank for rank in range(1, 31)}
        fleet = Fleet([{"x": [word]} for word in counts], list(counts.values()))
        results = [ask(STRINGS, fleet, rho=RHO[4], seed=seed) for seed in range(trials)]
        share = coverage(results, lambda _: counts)
    elif case == "distinct":
        held = Counter(np.random.default_rng(0).zipf(1.3, DEVICES).astype(str).tolist())
        # One site whose rows are protected has the same totals and noise as a device for each row.
        fleet, query = Fleet([{"x": list(held.elements())}]), Query(kind="distinct", column="x", unit="row")
        results = [ask(query, fleet, rho=RHO[1], seed=seed) for seed in range(trials)]
        share = coverage(results, lambda r: {"distinct": sum(n >= r["threshold"] for n in held.values())})
    else:
        fleet = Fleet([{"x": [str(value) for value in range(start, start + 4000)]} for start in (0, 1000)])
        results = [ask(DISTINCT, fleet, seed=seed) for seed in range(trials)]
        share = coverage(results, lambda _: {"distinct": 5000})
    show_table(f"{trials:,} trials", ("Kind", "Coverage"), [(case, f"{share:.1%}")])


@main.command(help="Recall of the top 20 in FOLDER, with 10,000 devices of one string each at epsilon 4.")
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--trials", default=20)
def recall(folder: Path, trials: int) -> None:
    frequencies = read_frequencies(folder)
    top = {text for text, _ in frequencies.most_common(20)}
    listed, leading, sampled, lonely = [], [], [], 0
    for seed in range(trials):
        drawn = draw_strings(frequencies, DEVICES, seed=seed)
        held = Counter(drawn)
        found = ask(STRINGS, Fleet.of_values(drawn), rho=RHO[4], seed=seed)["strings"]
        listed.append(len(top & set(found)) / 20)
        leading.append(len(top & set(found[:20])) / 20)
        sampled.append(len(top & {text for text, _ in held.most_common(20)}) / 20)
        lonely += sum(held[text] < 2 for text in found)
    recalls = {"The 30 listed": listed, "The first 20": leading, "The fleet's own first 20": sampled}
    rows = [(name, f"{np.mean(shares):.3f}", min(shares)) for name, shares in recalls.items()]
    title = f"{folder.name}, {trials} trials, {lonely} strings listed that fewer than two devices hold"
    show_table(title, ("Among", "Mean recall", "Worst"), rows)


def _write_log(path: Path, rows: int, times: str) -> None:
    random, start = np.random.default_rng(0), datetime(2025, 1, 13)
    with path.open("w", encoding="utf-8") as file:
        file.write("time,x,word,site,level\n")
        for first in range(0, rows, 10_000):
            values, words = random.normal(50, 15, 10_000).tolist(), random.zipf(1.3, 10_000).tolist()
            file.writelines(
                f"{start + timedelta(seconds=row):{times}},{x:.2f},w{word},{'ab'[row % 2]},{row % 7}\n"
                for row, (x, word) in enumerate(zip(values, words, strict=True), first)
            )


@main.command(help="Processor time and peak memory to scan a CSV file of five columns.")
@click.option("--rows", default=1_000_000)
@click.option("--times", default="%Y-%m-%dT%H:%M:%S", help="How its times are written, for strftime.")
def scan(rows: int, times: str) -> None:
    narrowed = {"where": ("level > 1",), "group_by": "site", "groups": ("a", "b")}
    window = {"time_column": "time", "since": "2025-01-14"}
    queries = {
        "histogram": HISTOGRAM,
        "mean, filtered, grouped, in a window": Query(
            kind="mean", column="x", range=(0, 100), **narrowed, **window
        ),
        "heavy_hitters, one stage": Query(kind="heavy_hitters", column="word"),
    }
    table = []
    with tempfile.TemporaryDirectory() as folder:
        _write_log(Path(folder, "log.csv"), rows, times)
        for name, query in queries.items():
            question = Inquiry(query, noised=True, asked_at=0, seed=b"seed").question
            assert question
            started = time.process_time()
            answer_from(Path(folder), "log", question, os.urandom)
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
            table.append((name, f"{time.process_time() - started:.2f} s", f"{peak:.0f} MiB"))
    show_table(f"{rows:,} rows", ("Query", "Processor time", "Peak memory"), table)


if __name__ == "__main__":
    main()
