import os

import pytest

from coordinator.store.store import Store
from tests.end_to_end.conftest import mosquitto_url, needs_mosquitto, site  # noqa: F401
from tests.postgres import INITDB, running_postgres
from tests.rounds.conftest import fleet_for  # noqa: F401


@pytest.fixture(scope="session")
def postgres():
    if not INITDB:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("PostgreSQL is not installed")
    with running_postgres() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgres"])
def url(request):
    """Of an empty database; None stands for SQLite."""
    return request.getfixturevalue("postgres").new_database() if request.param == "postgres" else None


@pytest.fixture
def store(tmp_path, url):
    """It is in the home that `fleet_for` takes."""
    (tmp_path / "home").mkdir()
    with Store(tmp_path / "home", url=url) as store:
        yield store
