"""The command that asks the fleet a question, with no task file."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from coordinator.cli.common import DURATION, PATH, Listed, labels_option, opened
from edge_agent.core.errors import EdgefedError
from edge_agent.host.command import as_json

KINDS = ("histogram", "count", "sum", "mean", "quantiles", "heavy_hitters", "distinct")
NUMBERS, NAMES = Listed(float), Listed(str)


@click.command()
@click.argument("kind", type=click.Choice(KINDS), metavar="KIND")
@click.argument("dataset")
@click.argument("column", required=False)
@click.option(
    "--bins", type=NUMBERS, help="For a histogram: its edges, such as 20,40,60, or how many, with --range."
)
@click.option("--categories", type=NAMES, help="For a histogram: the values to count.")
@click.option("--range", type=NUMBERS, help="The lowest and highest value, such as 0,120.")
@click.option("--quantiles", type=NUMBERS, help="Such as 0.5,0.9.  [default: 0.25,0.5,0.75]")
@click.option("--top", type=int, help="For heavy_hitters: how many strings.  [default: 30]")
@click.option(
    "--max-length", type=int, help="For heavy_hitters: the longest string, in bytes.  [default: 32]"
)
@click.option("--header", type=NAMES, help="The names of the columns, for files that have no header.")
@click.option("--where", multiple=True, metavar="FILTER", help='Such as "age >= 40". Repeat it for more.')
@click.option(
    "--time-column", metavar="COLUMN", help="The dates that --last-days, --since and --until go by."
)
@click.option("--last-days", type=float, help="Only rows from so many days before now.")
@click.option(
    "--since", metavar="DATE", help="The first moment taken, such as 2025-03-31. UTC, unless it names a zone."
)
@click.option("--until", metavar="DATE", help="The first moment left out.")
@click.option(
    "--date-order", type=click.Choice(["day_first", "month_first"]), help="For dates such as 01/02/2024."
)
@click.option("--group-by", metavar="COLUMN", help="Answer apart for each of --groups.")
@click.option("--groups", type=NAMES, help="The values of --group-by to report.")
@click.option("--epsilon", type=float, help="inf asks for exact counts.  [default: 1]")
@click.option("--delta", type=float, help="The chance that epsilon doesn't hold.  [default: 1e-6]")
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
    """Ask about a column of a dataset, across the fleet. No one sees one device's answer.

    KIND is histogram, count, sum, mean, quantiles, heavy_hitters or distinct.

    \b
    edgefed query histogram heart age --bins 20,40,60,80
    edgefed query mean heart chol --range 100,400 --where "age >= 40"
    edgefed query heavy_hitters typing word --epsilon 4
    """
    from coordinator.cli.render import render_summary
    from coordinator.cli.watching import watch_task
    from coordinator.overview import require_serving, summarise
    from coordinator.results import prepare_folder, write_results
    from coordinator.submission import query_tables, submission_from

    if keys["every"] and (out or as_json):
        raise click.UsageError(
            "A series runs in the background. Save it with `edgefed results NAME --out RUN`."
        )
    with _in_options():
        submission = submission_from(query_tables(kind, dataset, column, keys), Path(), source="The query")
    with opened() as (home, store):
        require_serving(store)
        if out:
            prepare_folder(out)
        with _in_options():
            task_id, name = submission.store(store), submission.task.name
        if keys["every"]:
            click.echo(f"Submitted {name}. `edgefed results {name} --out RUN` saves the series so far.")
            return
        watch_task(home, store, task_id, quiet=as_json)
        summary = write_results(store, task_id, out) if out else summarise(store, task_id)
    if as_json:
        click.echo(json.dumps(summary, indent=2))
    elif out:
        click.echo(render_summary(summary, out))


@contextmanager
def _in_options() -> Iterator[None]:
    """The checks speak of a task file's keys, such as `bins = [20, 40]`. Here that is --bins 20,40."""
    options = {str(each.name): each.opts[0] for each in query.params if isinstance(each, click.Option)}
    key = "|".join(options)

    def as_option(found: re.Match[str]) -> str:
        return options[found[1]] + " " + re.sub(r'[]["]', "", found[2]).replace(", ", ",")

    try:
        yield
    except EdgefedError as error:
        text = re.sub(r"The query: (in \[\w+\], )?| (in|under) \[(query|privacy)\]", "", str(error))
        text = re.sub(rf'`?\b({key}) = (\[[^]]*\]|"\w+"|\w+(?:\.\d+)?)`?', as_option, text)
        text = re.sub(rf"`({key})`", lambda found: options[found[1]], text).replace(
            "a key such", "an option such"
        )
        raise EdgefedError(text[:1].upper() + text[1:]) from error
