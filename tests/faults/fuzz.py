"""Fuzzes one parser with atheris, and prints an input for each kind of failure."""

import sys
import traceback
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import atheris
import click

NOT_PARSERS = ["coordinator.compiler", "coordinator.store", "coordinator.simulation", "coordinator.overview"]


@click.command(help=__doc__)
@click.argument("parser")
@click.option("--seconds", default=30, show_default=True)
def main(parser, seconds):
    with atheris.instrument_imports(include=["edge_agent", "coordinator", "cattrs"], exclude=NOT_PARSERS):
        from tests.faults.fuzz_targets import targets

    with TemporaryDirectory(prefix="edgefed-fuzz-") as scratch, ExitStack() as stack:
        known = targets(Path(scratch), stack)
        target, inputs = known[click.Choice(list(known))(parser)]
        (corpus := Path(scratch, "corpus")).mkdir()
        for number, data in enumerate(inputs):
            (corpus / str(number)).write_bytes(data)
        options = [f"-max_total_time={seconds}", "-timeout=10", "-verbosity=0", "-print_final_stats=1"]
        atheris.Setup([sys.argv[0], str(corpus), *options], _going_on(target))
        atheris.Fuzz()


def _going_on(target):
    seen = set()

    def run(data):
        try:
            target(data)
        except Exception as error:
            if (place := traceback.format_tb(error.__traceback__)[-1]) not in seen:
                seen.add(place)
                print(f"FINDING {error!r:.300}\n{place}input: {data!r}", flush=True)

    return run


main()
