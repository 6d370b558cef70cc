"""Times every feature as users call it, at a usual size and at ten times that.

One thing varies at a time. A case is flagged if it grows faster than its job needs, or is far slower than
the rest of its family. Training and queries run in `simulate` on one core, so their times cover every device.
"""

import gc
import os
import time
from collections.abc import Callable, Iterator
from contextlib import chdir
from statistics import median
from tempfile import TemporaryDirectory

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # As the commands set it, before numpy loads.

import click
import psutil
from benchmarking.meters import cpu_seconds
from benchmarking.tables import show_table
from benchmarking.wide_cases import Action, Family, families
from benchmarking.wide_inputs import RUNNING

Clock = Callable[[], float]

NEGLIGIBLE_SECONDS = 0.1
GROWTH_SLACK, FAR_SLOWER = 1.6, 3


def processor_time() -> float:
    return cpu_seconds([os.getpid(), *(child.pid for child in psutil.Process().children())])


def seconds(action: Action, clock: Clock) -> float:
    """What is quick gets the best of three."""
    gc.freeze()  # Or a case would pay for collections that look through torch and all earlier inputs.
    times: list[float] = []
    while len(times) < 3 and sum(times) < 2 * NEGLIGIBLE_SECONDS:
        began = clock()
        action()
        times.append(clock() - began)
    return min(times)


def rows_of(family: Family, only: str, clock: Clock) -> Iterator[tuple[str, ...]]:
    size = f"{family.usual:,} {family.unit}" if family.usual else ""
    cases = {name: case for name, case in family.cases.items() if only in f"{family.name}: {name} | {size}"}
    times = {}
    for name, case in cases.items():
        usual = case(family.usual)
        if not times:
            usual()  # It loads what the family imports.
        times[name] = seconds(usual, clock), seconds(case(10 * family.usual), clock) if size else 0
    for name, (usual, large) in times.items():
        typical = median(each for _, each in times.values())
        flags = {
            f"needs {family.needs}x": large > GROWTH_SLACK * family.needs * usual,
            f"{large / (typical or 1):.1f}x its family": large > FAR_SLOWER * typical,
        }
        flagged = ", ".join(flag for flag, holds in flags.items() if holds and large > NEGLIGIBLE_SECONDS)
        grown = (f"{1000 * large:,.0f}", f"{large / usual:.1f}x") if size else ("", "")
        yield f"{family.name}: {name}", size, f"{1000 * usual:,.0f}", *grown, flagged


@click.command(help=__doc__)
@click.option("--only", default="", metavar="TEXT", help="Only cases with this in their name or size.")
@click.option("--cpu", is_flag=True, help="Take the processor time of all processes, as on a busy machine.")
def main(only: str, cpu: bool) -> None:
    clock = processor_time if cpu else time.perf_counter
    with TemporaryDirectory(prefix="edgefed-bench-") as scratch, chdir(scratch), RUNNING:
        rows = (row for family in families() for row in rows_of(family, only, clock))
        header = ("Case", "Usual size", "Usual, ms", "Ten times, ms", "Growth", "Flag")
        show_table("Processor time." if cpu else "Wall time.", header, rows)


if __name__ == "__main__":
    main()
