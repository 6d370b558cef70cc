"""Runs seeds. A seed chooses the scenario and everything that happens in it."""

import gc
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from edge_agent.core.randomness import seeded
from tests.faults.scenarios import SCENARIOS, Stage
from tests.faults.stand_ins import cheap_curves
from tests.faults.world import DATE, World


@contextmanager
def simulation():
    """Yields a function from a seed to the world that came of it."""
    with ExitStack() as stack:
        folder, stages = Path(stack.enter_context(TemporaryDirectory(prefix="edgefed-faults-"))), {}
        for stand_in in [*cheap_curves(), patch("os.fsync", lambda _: None)]:
            stack.enter_context(stand_in)

        stack.callback(gc.unfreeze)

        def run(seed):
            if (index := seed % len(SCENARIOS)) not in stages:
                with patch("time.time", lambda: DATE), patch("os.urandom", seeded(bytes(32))):
                    stages[index] = stack.enter_context(closing(Stage(SCENARIOS[index], folder / str(index))))
                gc.freeze()  # Looking through every library's objects would take a fifth of the time.
            return World(stages[index], seed).run()

        yield run


def verdict(world, seed):
    return (
        f"Seed {seed} ({world.stage.scenario.name}) breaks an invariant: {world.witness.broken[0]}\n"
        f"Replay it with `python -m tests.faults --replay {seed}`."
    )
