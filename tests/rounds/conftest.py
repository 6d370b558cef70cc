from contextlib import ExitStack

import pytest

from tests.rounds.memory_fleet import MemoryFleet


@pytest.fixture
def fleet_for():
    with ExitStack() as stack:
        yield lambda problem, task, **options: stack.enter_context(
            MemoryFleet(problem.folder / "home", problem.devices, task, **options)
        )
