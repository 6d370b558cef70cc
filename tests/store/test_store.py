import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import text

from coordinator.store.census import DeviceFilter
from coordinator.store.files import PART_BYTES, Missing, keep_only, put_file
from coordinator.store.outage import Damaged, Outage
from coordinator.store.store import Store
from coordinator.store.tables import Row
from edge_agent.core.errors import EdgefedError
from tests.tasks import Regression


def test_the_migrations_build_exactly_the_tables(store):
    with store.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Row.metadata) == []


def test_epochs_rise(store):
    assert store.begin_epoch() < store.begin_epoch() < store.begin_epoch()


def test_a_coordinator_that_was_replaced_can_write_no_more(tmp_path, store):
    store.begin_epoch()
    store.retention.keep_for(1)
    with Store(tmp_path / "home") as successor:
        successor.begin_epoch()
        with pytest.raises(Outage, match="taken over"):
            store.retention.keep_for(2)
        assert successor.retention.seconds() == 1


def test_a_newer_store_is_refused(tmp_path, store):
    with store.engine.begin() as connection:
        connection.execute(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(EdgefedError, match="newer edgefed"):
        Store(tmp_path / "home")


def test_a_damaged_store_is_named(tmp_path):
    (tmp_path / "edgefed.db").write_bytes(b"rubbish" * 1000)
    with pytest.raises(Damaged, match=r"edgefed\.db is damaged"):
        Store(tmp_path)


def test_a_lost_database_is_never_replaced_by_an_empty_one(tmp_path):
    with Store(tmp_path) as store, store.database.lead() as check:
        store.retention.keep_for(5)
        (tmp_path / "edgefed.db").rename(tmp_path / "elsewhere")
        with pytest.raises(Outage, match="moved or deleted"):
            check()
    with pytest.raises(Damaged, match="missing"):
        Store(tmp_path)
    assert not (tmp_path / "edgefed.db").exists()
    (tmp_path / "elsewhere").rename(tmp_path / "edgefed.db")
    with Store(tmp_path) as store:
        assert store.retention.seconds() == 5


@pytest.mark.parametrize("address", ["", "fleet.db", "mysql://host/fleet", "postgresql://host:port/fleet"])
def test_a_url_that_isnt_postgresqls_is_refused(tmp_path, address):
    with pytest.raises(EdgefedError, match="postgresql://USER"):
        Store(tmp_path, url=address)
    assert not any(tmp_path.iterdir())


def test_a_file_is_read_whole_or_in_ranges(store):
    data = os.urandom(2 * PART_BYTES + 5)
    with store.sessions.begin() as session:
        put_file(session, "task", "large", bytes(4 * PART_BYTES))
        for name, content in {"large": data, "empty": b"", "old": b"1"}.items():
            put_file(session, "task", name, content)
        keep_only(session, "task", {"large", "empty"})
    assert (store.files.read("task", "large"), store.files.read("task", "empty")) == (data, b"")
    for start, stop in [(0, 1), (7, PART_BYTES), (PART_BYTES - 1, PART_BYTES + 1), (PART_BYTES, 10**7)]:
        assert store.files.read("task", "large", start, stop) == data[start:stop]
    with pytest.raises(Missing):
        store.files.read("task", "old")


def test_changes_made_at_once_are_all_kept_and_each_is_noticed(tmp_path, store, fleet_for):
    problem = Regression(tmp_path, [5] * 3)
    device = fleet_for(problem, problem.task(), submit=False).devices[0].id
    labels, before = [f"label {number:02}" for number in range(40)], store.devices.latest_revision()
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda label: store.devices.relabel(device, add=[label], remove=[]), labels))
    assert (store.devices.standing(device).labels, store.devices.latest_revision()) == (labels, before + 40)


def test_devices_are_counted_and_found_whatever_their_text(tmp_path, store, fleet_for):
    problem = Regression(tmp_path, [5] * 3)
    first, second, third = fleet_for(problem, problem.task(), submit=False).idle(1).devices
    store.devices.relabel(first.id, add=["100%", 'é"\\'], remove=[])
    store.devices.relabel(second.id, add=["100%", "North"], remove=[])
    store.devices.update([{"id": second.id, "platform": "a\0b", "starts": 2**64 - 1}])
    store.devices.revoke(third.id)

    def found(**wanted):
        return {row.id for row in store.census.find(DeviceFilter(**wanted), serving=True)}

    assert found(labels=["100%", 'é"\\']) == {first.id}
    assert found(search="A\0") == found(search="north") == {second.id}
    assert found(state="eligible") == {first.id, second.id}
    assert [store.devices.count_with(labels) for labels in ([], ["100%"], ["North"], ["north"])] == [
        2,
        2,
        1,
        0,
    ]
    assert [group.devices for group in store.census.groups()] == [2]
