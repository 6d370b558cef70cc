import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import text

from coordinator.store.store import Store
from coordinator.store.tables import Row
from edge_agent.core.errors import EdgefedError


def test_the_migrations_build_exactly_the_tables(tmp_path):
    with Store(tmp_path) as store, store.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Row.metadata) == []


def test_epochs_rise(tmp_path):
    with Store(tmp_path) as store:
        assert store.begin_epoch() < store.begin_epoch() < store.begin_epoch()


def test_a_newer_store_is_refused(tmp_path):
    with Store(tmp_path) as store, store.engine.begin() as connection:
        connection.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(EdgefedError, match="newer edgefed"):
        Store(tmp_path)


def test_a_damaged_store_is_named(tmp_path):
    (tmp_path / "edgefed.db").write_bytes(b"rubbish" * 1000)
    with pytest.raises(EdgefedError, match=r"edgefed\.db can't be opened"):
        Store(tmp_path)
