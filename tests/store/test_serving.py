"""Real `serve` processes that are killed, or lose their disk or database, while agents train."""

import shutil
import sys

import psutil
import pytest

from coordinator.simulation.processes import free_port
from tests.end_to_end.site import rounds_in
from tests.tasks import Regression, weights_in

EXACT = {"compression": {"name": "none"}}


class Training:
    def __init__(self, site, *options):
        self.site, self.problem = site, Regression(site.folder, [3, 4, 5], features=100, outputs=20)
        site.edgefed("init", *options)
        site.serve()
        site.start_agents(site.enrol(self.problem.devices))
        site.edgefed("submit", self.problem.task(rounds=100_000, learning_rate=0.001, tables=EXACT))
        site.server.wait_for("round 2 of")

    def assert_goes_on_unharmed(self, server):
        for _ in range(2):
            server.wait_for("of 100000")
        self.site.edgefed("cancel", "line")
        run = self.site.results("line")
        numbers = [line["round"] for line in rounds_in(run)]
        assert numbers == list(range(1, len(numbers) + 1))
        self.problem.rate = 0.001
        self.problem.assert_matches(weights_in(run / "model.onnx"), [range(3)] * len(numbers))


@pytest.mark.skipif(sys.platform != "linux", reason="It limits another process")
def test_work_pauses_while_nothing_can_be_written_and_then_goes_on(site):
    training = Training(site, "--listen", f"127.0.0.1:{free_port()}")
    process = psutil.Process(site.server.handle.pid)
    unlimited = process.rlimit(psutil.RLIMIT_FSIZE)
    process.rlimit(psutil.RLIMIT_FSIZE, (4096, unlimited[1]))
    assert "has room" in site.server.wait_for("Paused: ")
    assert "Paused: " in site.edgefed("status").stdout
    process.rlimit(psutil.RLIMIT_FSIZE, unlimited)
    site.server.wait_for("The store is back")
    training.assert_goes_on_unharmed(site.server)
    assert site.json("status")["store_problem"] is None


def test_a_lost_database_pauses_work_and_a_standby_with_its_own_home_takes_over(
    site, postgres, mosquitto_url
):
    training = Training(site, "--broker", mosquitto_url, "--database", postgres.new_database())
    postgres.crash()
    try:
        assert "secret" not in site.server.wait_for("Paused: ")
        refusal = site.edgefed("status", check=False).stderr
        assert refusal.startswith("Error: postgresql://edgefed:***@")
    finally:
        postgres.start()
    site.server.wait_for("The store is back")
    site.server.wait_for("of 100000")

    other = site.folder / "other machine"
    other.mkdir()
    for name in ("fleet.toml", "coordinator.key", "store.toml"):
        shutil.copy(site.home / name, other)
    site.environment["EDGEFED_HOME"] = str(other)
    assert "Add --standby" in site.edgefed("serve", check=False).stderr
    assert site.json("status")["serving"]
    standby = site.start("coordinator", "serve", "--standby")
    standby.wait_for("Standing by")
    site.server.kill()
    shutil.rmtree(site.home)
    training.assert_goes_on_unharmed(standby)


def test_a_standby_in_the_same_home_takes_over_and_a_restore_names_its_date(site):
    site.init()
    site.serve()
    standby = site.start("coordinator", "serve", "--standby")
    standby.wait_for("Standing by")
    site.edgefed("backup", file := site.folder / "backup")
    assert "Stop it first" in site.edgefed("restore", file, "--replace", check=False).stderr
    site.server.kill()
    standby.wait_for("Connected to the broker")
    standby.kill()
    assert "Revocations made after 20" in site.edgefed("restore", file, "--replace").stdout


def test_a_home_that_was_copied_without_its_store_is_not_served(site):
    site.init()
    for name in ("store.toml", "edgefed.db"):
        (site.home / name).unlink()
    for command in (["serve", "--standby"], ["status"]):
        assert "has no store.toml" in site.edgefed(*command, check=False).stderr
    assert not (site.home / "edgefed.db").exists()
