import json
import subprocess
from dataclasses import replace

import numpy as np
import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from coordinator import Client
from coordinator.home import Home
from coordinator.home.addresses import choose_broker
from coordinator.simulation.processes import free_port
from coordinator.store.backup import restore
from coordinator.store.store import Store
from coordinator.store.tables import Row
from edge_agent.state.home import AgentHome
from edge_agent.state.shelf import Shelf
from tests.store.stored_homes import ARCHIVES, CURRENT, current_formats
from tests.tasks import weights_in

CURE = (
    "A stored format has changed. If this version is unreleased, run `python tools/make_stored_homes.py`. "
    "If it is released, first raise it, raise that format's version, and add a migration."
)


@pytest.fixture(params=sorted({*ARCHIVES.glob("*.tar.xz"), CURRENT}), ids=lambda path: path.name)
def stored(request, tmp_path):
    """Unpacks an archive, and calls a check with its notes. Any failure names the cure."""

    def check_with(check):
        try:
            subprocess.run(["tar", "--no-same-owner", "-xf", request.param, "-C", tmp_path], check=True)
            notes = json.loads((tmp_path / "notes.json").read_text())
            assert request.param != CURRENT or notes["formats"] == current_formats()
            check(notes)
        except Exception as error:
            raise AssertionError(CURE) from error

    return check_with


def assert_holds_the_fleet(home, folder, notes):
    with Store(home) as store, store.engine.connect() as connection:
        assert compare_metadata(MigrationContext.configure(connection), Row.metadata) == []
        assert (store.devices.revoked(), store.devices.count_with(["kitchen"])) == ({notes["revoked"]}, 3)
    with Client(home) as client:
        assert client.results("people")["figures"] == notes["figures"]
        assert client.results("line", out=folder / "again")["evaluation"]["devices"] == 3
    np.testing.assert_equal(weights_in(folder / "again/model.onnx"), weights_in(folder / "run/model.onnx"))


def test_a_stored_backup_is_restored(stored, tmp_path, url):
    def check(notes):
        restore(Home(tmp_path / "restored"), tmp_path / "backup", url=url, replace=False)
        assert_holds_the_fleet(tmp_path / "restored", tmp_path, notes)

    stored(check)


def test_a_stored_fleet_opens_and_trains_on(stored, site):
    def check(notes):
        assert_holds_the_fleet(site.home, site.folder, notes)
        home, devices = Home(site.home), [AgentHome(path) for path in (site.folder / "homes").iterdir()]
        home.save(replace(home.fleet(), broker=choose_broker(listen=f"127.0.0.1:{free_port()}")))
        for device in devices:
            assert Shelf(device.models).receipts()["line"].version == 1
            assert Shelf(device.models).load("line")[1].example_shape == (8,)
            device.save_enrolment(replace(device.enrolment(), brokers=home.fleet().brokers))
        site.serve()
        site.start_agents([device.path for device in devices])
        site.edgefed("extend", "line", "--rounds", 1, "--wait")
        history = json.loads(site.edge_agent(devices[0].path, "history", "--json").stdout)
        assert [entry["round"] for entry in history if entry["kind"] == "training"] == [1, 2, 3, 4]

    stored(check)
