from contextlib import ExitStack

import pytest

from coordinator import service
from tests.queries.fleets import QueryFleet


@pytest.fixture
def fleet_of(tmp_path, monkeypatch):
    monkeypatch.setattr(
        service, "SYNC_SECONDS", 1
    )  # These fleets mostly wait, and each look at the store costs.
    with ExitStack() as stack:
        yield lambda files, **keys: stack.enter_context(QueryFleet(tmp_path, files, **keys))
