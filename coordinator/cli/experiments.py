"""Commands that prepare simulations, and compare their results."""

import math
from pathlib import Path
from typing import Any

import click

from coordinator.cli.common import PATH, show
from edge_agent.host.command import as_json

_APPLIES_TO = {
    "label": ("shards", "dirichlet"),
    "column": ("column",),
    "shards": ("shards",),
    "alpha": ("dirichlet", "quantity"),
}


@click.command()
@click.argument("dataset", metavar="DATASET", type=PATH)
@click.option("--out", metavar="DIR", type=PATH, required=True, help="Gets a folder for each device.")
@click.option("--devices", type=click.IntRange(1), help="With --by column, left out, one for each value.")
@click.option(
    "--by",
    type=click.Choice(["iid", "shards", "dirichlet", "quantity", "column"]),
    default="iid",
    show_default=True,
    help="At random; in runs of one label; in uneven shares of each label; in uneven amounts; by owner.",
)
@click.option("--label", metavar="NAME", help="The column or array of labels.  [default: y]")
@click.option("--column", metavar="NAME", help="The column or array that names each row's owner.")
@click.option("--shards", type=click.IntRange(1), help="Runs for each device.  [default: 2]")
@click.option("--alpha", type=click.FloatRange(1e-3, 1e6), help="Smaller is more uneven.  [default: 0.5]")
@click.option("--name", help="The dataset's name on the devices.  [default: the file's]")
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True)
def partition(
    dataset: Path, out: Path, devices: int | None, by: Any, name: str | None, seed: int, **options: Any
) -> None:
    """Deal an .npz or CSV dataset to simulated devices."""
    given = {key: value for key, value in options.items() if value is not None}
    for key in given:
        if by not in _APPLIES_TO[key]:
            raise click.UsageError(f"--{key} goes with --by {' or '.join(_APPLIES_TO[key])}.")
    if by == "column" and "column" not in given:
        raise click.UsageError("--by column needs --column NAME.")
    if math.isnan(given.get("alpha", 1)):
        raise click.UsageError("--alpha must be a number.")
    if "label" in given:
        given["column"] = given.pop("label")
    from coordinator.simulation.partition import Deal, partition

    sizes = partition(dataset, out, Deal(by=by, devices=devices, seed=seed, **given), name=name).values()
    each = f"{min(sizes):,}" + (f" to {max(sizes):,}" if max(sizes) > min(sizes) else "")
    click.echo(f"Dealt {sum(sizes):,} rows to {len(sizes):,} devices in {out}, {each} each.")


@click.command()
@click.argument("runs", metavar="RUN...", type=PATH, nargs=-1, required=True)
@click.option(
    "--target",
    type=click.FloatRange(0),
    help="Also say how soon each run reached this accuracy, or for a regression this loss.",
)
@click.option("--out", metavar="DIR", type=PATH, help="Also write report.html, with charts, to this folder.")
@as_json
def compare(runs: tuple[Path, ...], target: float | None, out: Path | None, as_json: bool) -> None:
    """Tabulate training runs side by side."""
    from dataclasses import asdict

    from coordinator.dashboard.report import write_comparison
    from coordinator.simulation.comparison import render_standings, standing, tabulate

    standings = [standing(run, target) for run in runs]
    if out:
        header, *rows = tabulate(standings, target)
        write_comparison(out, runs, [name.capitalize() for name in header], rows)
    show(list(map(asdict, standings)), lambda _: render_standings(standings, target), as_json=as_json)
