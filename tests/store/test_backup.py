import stat
import time
from types import SimpleNamespace

import pytest
from sqlalchemy import select

from coordinator.home import Home
from coordinator.overview import summarise
from coordinator.store import backup
from coordinator.store.backup import back_up, restore
from coordinator.store.store import Store
from coordinator.store.tables import FleetRow, Row
from edge_agent.core.errors import EdgefedError
from tests.releases.test_rollout import Shipping
from tests.tasks import Regression


@pytest.fixture
def follow(tmp_path):
    """Restores a backup to a new home, and has the fleet's devices meet its coordinator."""

    def follow(fleet, url=None):
        fleet.store.engine.dispose()
        fleet.home = Home(tmp_path / "restored")
        restore(fleet.home, tmp_path / "backup", url=url, replace=False)
        fleet.store = Store(fleet.home.path)
        fleet.restart_coordinator()
        return fleet

    return follow


@pytest.fixture
def backed_up(tmp_path, fleet_for):
    problem = Regression(tmp_path, [3, 4, 5])
    fleet = fleet_for(problem, problem.task())
    back_up(fleet.home, fleet.store, tmp_path / "backup")
    return fleet


def contents(store):
    with store.engine.connect() as connection:
        return {
            table.name: connection.execute(
                select(*(column for column in table.c if column.name != "changed")).order_by(
                    *table.primary_key
                )
            ).all()
            for table in Row.metadata.sorted_tables
            if table is not FleetRow.__table__
        }


def test_devices_that_went_further_follow_a_restored_coordinator(
    tmp_path, store, url, fleet_for, follow, request
):
    """The store also moves from each database to the other."""
    problem = Regression(tmp_path, [3, 4, 5])
    fleet = fleet_for(problem, problem.task(rounds=6))
    fleet.run(lambda: fleet.task.round == 2)
    back_up(fleet.home, fleet.store, tmp_path / "backup")
    for _ in range(3):
        fleet.restart_coordinator()
    fleet.run()
    follow(fleet, None if url else request.getfixturevalue("postgres").new_database())
    assert fleet.task.round == 2
    problem.assert_matches(fleet.run().weights, [range(3)] * 6)


def test_devices_follow_each_restore_of_a_day_whichever_backup_it_is_from(tmp_path, fleet_for, monkeypatch):
    problem, began = Regression(tmp_path, [3, 4, 5]), time.time()
    fleet = fleet_for(problem, problem.task(rounds=9, tables={"compression": {"name": "none"}}))
    back_up(fleet.home, fleet.store, tmp_path / "0")
    for hour, name in enumerate(["0", "1", "1", "0"], 1):
        monkeypatch.setattr(backup, "time", SimpleNamespace(time=lambda hour=hour: began + 3600 * hour))
        fleet.store.engine.dispose()
        fleet.home = Home(tmp_path / f"restored-{hour}")
        restore(fleet.home, tmp_path / name, url=None, replace=False)
        fleet.store = Store(fleet.home.path)
        fleet.restart_coordinator()
        goal = fleet.task.round + 2
        assert fleet.run(lambda goal=goal: fleet.task.round == goal, seconds=60).task.round == goal
        back_up(fleet.home, fleet.store, tmp_path / str(hour))


def test_a_backup_holds_one_moment_while_rounds_go_on(tmp_path, store, fleet_for, monkeypatch):
    problem = Regression(tmp_path, [3, 4, 5])
    fleet = fleet_for(problem, problem.task(rounds=1))
    before, insert = contents(fleet.run().store), backup.insert

    def insert_after_a_round(table):
        store.tasks.extend(fleet.task, 1)
        fleet.run()
        return insert(table)

    monkeypatch.setattr(backup, "insert", insert_after_a_round)
    back_up(fleet.home, store, tmp_path / "backup")
    monkeypatch.undo()
    restore(Home(tmp_path / "restored"), tmp_path / "backup", url=None, replace=False)
    with Store(tmp_path / "restored") as restored:
        assert fleet.task.round > 5
        assert contents(restored) == before


def test_devices_return_to_the_release_that_the_backup_knows_and_take_the_next(tmp_path, fleet_for, follow):
    ship = Shipping(tmp_path, fleet_for, 3)
    back_up(ship.fleet.home, ship.fleet.store, tmp_path / "backup")
    ship.release(ship.shuffled, stages=(100,))
    ship.releases.advance(ship.row)
    ship.fleet.idle(5)
    assert len(ship.holders(ship.shuffled)) == 3
    ship.releases = follow(ship.fleet).idle(10).store.releases
    assert len(ship.holders(ship.first)) == 3
    ship.release(ship.better, stages=(100,))
    assert (ship.finish().version, len(ship.holders(ship.better))) == (2, 3)


def test_a_restored_task_never_reports_less_epsilon_than_its_lost_rounds_spent(tmp_path, fleet_for, follow):
    problem = Regression(tmp_path, [5] * 10)
    fleet = fleet_for(problem, problem.task(rounds=6, tables={"privacy": {"epsilon": 4.0, "delta": 1e-5}}))
    fleet.run(lambda: fleet.task.round == 1)
    back_up(fleet.home, fleet.store, tmp_path / "backup")
    spent = summarise(fleet.run(lambda: fleet.task.round == 4).store, fleet.task_id)["epsilon"]
    assert spent <= summarise(follow(fleet).store, fleet.task_id)["epsilon"] <= 4.0001
    assert spent <= fleet.run(lambda: fleet.task.round == 2).rounds[-1].epsilon


def test_a_backup_is_private_and_never_written_over(tmp_path, backed_up):
    assert stat.S_IMODE((tmp_path / "backup").stat().st_mode) == 0o600
    with pytest.raises(EdgefedError, match="exists"):
        back_up(backed_up.home, backed_up.store, tmp_path / "backup")


def test_a_fleet_is_replaced_only_on_request_and_then_set_aside(tmp_path, backed_up):
    home, device = backed_up.home, backed_up.devices[0].id
    backed_up.store.devices.revoke(device)
    backed_up.store.engine.dispose()
    with pytest.raises(EdgefedError, match="--replace"):
        restore(home, tmp_path / "backup", url=None, replace=False)
    _, aside = restore(home, tmp_path / "backup", url=None, replace=True)
    with Store(home.path) as restored, Store(aside) as earlier:
        assert (restored.devices.revoked(), earlier.devices.revoked()) == (set(), {device})
    assert Home(aside).authority_key().public == home.authority_key().public


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: b"rubbish" * 999,
        lambda data: data[: len(data) // 2],
        lambda data: data.replace(b"points", b"paints"),
    ],
    ids=["empty", "rubbish", "cut short", "altered"],
)
def test_a_bad_backup_is_refused_and_the_home_stays(tmp_path, backed_up, damage):
    file, names = tmp_path / "backup", {*backed_up.home.path.iterdir(), backed_up.home.lock}
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(EdgefedError, match="is damaged, or is not from"):
        restore(backed_up.home, file, url=None, replace=True)
    assert set(backed_up.home.path.iterdir()) == names


def test_a_database_in_use_is_never_restored_into(tmp_path, backed_up, postgres):
    restore(
        Home(tmp_path / "first"), tmp_path / "backup", url=(url := postgres.new_database()), replace=False
    )
    with pytest.raises(EdgefedError, match="already holds tables") as refusal:
        restore(Home(tmp_path / "second"), tmp_path / "backup", url=url, replace=True)
    assert "secret" not in str(refusal.value)


def test_a_home_is_not_replaced_while_another_machine_leads_its_database(tmp_path, backed_up, postgres):
    home, file = Home(tmp_path / "standby"), tmp_path / "backup"
    restore(home, file, url=postgres.new_database(), replace=False)
    with Store(home.path) as store, store.database.lead(), pytest.raises(EdgefedError, match="every machine"):
        restore(home, file, url=None, replace=True)
    postgres.crash()
    try:
        assert restore(home, file, url=None, replace=True)[1]
    finally:
        postgres.start()


def test_a_misspelt_parameter_of_the_url_is_named(tmp_path, backed_up):
    url = "postgresql://edgefed@127.0.0.1:1/fleet?ssl_mode=require"
    with pytest.raises(EdgefedError, match="ssl_mode"):
        restore(Home(tmp_path / "restored"), tmp_path / "backup", url=url, replace=False)
