"""The command that asks the fleet a question, with no task file."""

from pathlib import Path
from typing import Any

import click

from coordinator.cli.common import DURATION, PATH, Listed, labels_option, opened
from edge_agent.host.command import as_json

KINDS = ("histogram", "count", "sum", "mean", "quantiles", "heavy_hitters", "distinct")
NUMBERS, NAMES = Listed(float), Listed(str)


@click.command()
@click.argument("kind", type=click.Choice(KINDS))
@click.argument("dataset")
@click.argument("column", required=False)
@click.option("--bins", type=NUMBERS, help="For a histogram: its edges, such as 20,40,60.")
@click.option("--categories", type=NAMES, help="For a histogram: the values to count.")
@click.option("--range", type=NUMBERS, help="For sum, mean and quantiles: the lowest and highest value.")
@click.option("--quantiles", type=NUMBERS, help="Such as 0.5,0.9.  [default: 0.25,0.5,0.75]")
@click.option("--top", type=int, help="For heavy_hitters: how many strings.")
@click.option("--where", multiple=True, metavar="FILTER", help='Such as "age >= 40". Repeat it for more.')
@click.option(
    "--time-column", metavar="COLUMN", help="The dates that --last-days, --since and --until go by."
)
@click.option("--last-days", type=float)
@click.option("--since", metavar="DATE")
@click.option("--until", metavar="DATE")
@click.option(
    "--date-order", type=click.Choice(["day_first", "month_first"]), help="For dates such as 01/02/2024."
)
@click.option("--group-by", metavar="COLUMN")
@click.option("--groups", type=NAMES, help="The values of --group-by to report.")
@click.option("--epsilon", type=float, help="inf asks for exact counts.  [default: 1]")
@click.option("--delta", type=float, help="[default: 1e-6]")
@click.option(
    "--unit", type=click.Choice(["device", "row"]), help="What the noise protects.  [default: device]"
)
@click.option("--max-rows", type=int, help="The most rows that one device counts for.  [default: 1]")
@click.option(
    "--devices", type=int, help="Gather until this many have answered.  [default: all that are eligible]"
)
@click.option("--deadline", type=DURATION, help="Gather for this long, as devices come and go.")
@click.option("--every", type=DURATION, help="Repeat it at this interval, in the background.")
@click.option("--repeats", type=int, help="With --every: how many runs.")
@labels_option("Only devices with this label.")
@click.option("--name", help="To find it by in `edgefed results`.")
@click.option(
    "--out", metavar="RUN", type=PATH, help="Also write the result, as JSON, CSV and a chart, to this folder."
)
@as_json
def query(kind: str, dataset: str, column: str | None, out: Path | None, as_json: bool, **keys: Any) -> None:
    """Ask about a column of a dataset, across the fleet. No one sees one device's answer."""
    from coordinator.cli.common import show
    from coordinator.cli.render import render_summary
    from coordinator.cli.watching import watch_task
    from coordinator.overview import summarise
    from coordinator.results import prepare_folder, write_results
    from coordinator.submission import query_tables, submission_from

    submission = submission_from(query_tables(kind, dataset, column, keys), Path(), source="The query")
    with opened() as (home, store):
        if out:
            prepare_folder(out)
        task_id = submission.store(store)
        if keys["every"]:
            click.echo(f"Submitted {submission.task.name}. `edgefed results` saves the series so far.")
            return
        watch_task(home, store, task_id, quiet=as_json)
        summary = write_results(store, task_id, out) if out else summarise(store, task_id)
    if as_json or out:
        show(summary, lambda _: render_summary(summary, out), as_json=as_json)
