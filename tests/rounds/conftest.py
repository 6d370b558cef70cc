from contextlib import ExitStack

import pytest

from tests.rounds.memory_fleet import MemoryFleet


@pytest.fixture
def fleet_for(tmp_path):
    with ExitStack() as stack:
        yield lambda problem, task, **options: stack.enter_context(
            MemoryFleet(tmp_path / "home", problem.devices, task, **options)
        )
