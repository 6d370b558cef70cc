from contextlib import ExitStack

import pytest

from tests.queries.fleets import QueryFleet


@pytest.fixture
def fleet_of(tmp_path):
    with ExitStack() as stack:
        yield lambda files, **keys: stack.enter_context(QueryFleet(tmp_path, files, **keys))
