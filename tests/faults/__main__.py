"""Runs the real protocol through seeded faults, and says which seeds break an invariant."""

import os
import sys
import time
from collections import Counter
from contextlib import nullcontext

import click

from tests.faults.planted import PLANTED
from tests.faults.simulation import simulation, verdict


@click.command(help=__doc__)
@click.option("--seeds", default=10_000, show_default=True)
@click.option("--first", default=0, show_default=True)
@click.option("--replay", type=int, help="Run this one seed, and tell what happened in it.")
@click.option("--plant", type=click.Choice(list(PLANTED)), help="Put a bug into the protocol first.")
def main(seeds, first, replay, plant):
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    chosen, totals = range(first, first + seeds) if replay is None else [replay], Counter(broken=0)
    with simulation() as run, PLANTED[plant]() if plant else nullcontext():
        for seed in chosen:
            world = run(seed)
            totals.update(world.faults + world.witness.tally, broken=bool(world.witness.broken))
            if replay is not None:
                print(*world.story, sep="\n")
            if world.witness.broken:
                print(verdict(world, seed), flush=True)
    print(f"{len(chosen):,} seeds in {time.process_time():.0f} s of CPU:", dict(totals))
    sys.exit(bool(totals["broken"]))


main()
