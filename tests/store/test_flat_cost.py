"""What is in flight doesn't grow with the number of devices."""

from collections import Counter

import pytest
from sqlalchemy import event

from coordinator.fleet import switchboard
from coordinator.rounds.round import FEWEST_AT_ONCE
from edge_agent.core.masking.exchange import Upload
from edge_agent.core.protocol.session import HEARTBEAT_SECONDS
from tests.releases.test_rollout import Shipping
from tests.tasks import Regression

LARGE = 30_000


def count_large_packets(fleet):
    """For each step and direction, how many devices sent or were sent one."""
    counts = []

    def watch(packets):
        counts.append(len({device for device, packet in packets if len(packet) > LARGE}))
        return packets

    fleet.tamper = watch
    return counts


@pytest.mark.parametrize("masking", [True, False])
def test_uploads_take_turns_and_a_device_that_dies_in_its_turn_frees_it(tmp_path, fleet_for, masking):
    problem = Regression(tmp_path, [5] * 20, features=200, outputs=50)
    tables = {"compression": {"name": "none"}, "privacy": {"masking": masking}}
    fleet = fleet_for(problem, problem.task(rounds=1, tables=tables))
    fleet.restart_coordinator(transfer_bytes=1)
    counts = count_large_packets(fleet)
    fleet.before_reply(19, Upload, lambda _: fleet.kill(19), skip=1)
    problem.assert_matches(fleet.run().weights, [range(19)])
    assert FEWEST_AT_ONCE - 1 <= max(counts) <= FEWEST_AT_ONCE


def test_a_release_goes_to_a_few_devices_at_a_time_and_past_those_that_vanish(tmp_path, fleet_for):
    ship = Shipping(tmp_path, fleet_for, 12, features=200, outputs=50)
    ship.fleet.restart_coordinator(transfer_bytes=2 * LARGE)
    ship.fleet.idle(5)
    counts, vanished = count_large_packets(ship.fleet), set()
    watch = ship.fleet.tamper

    def lose_the_first(packets):
        if not vanished:
            vanished.update(device for device, packet in packets if len(packet) > LARGE)
        return watch([each for each in packets if each[0] not in vanished])

    ship.fleet.tamper = lose_the_first
    ship.release(ship.better, stages=(100,))
    ship.fleet.idle(60)
    assert (len(vanished), max(counts), len(ship.holders(ship.better))) == (2, 2, 10)


def test_idle_devices_take_turns_to_be_written_to_the_store(tmp_path, fleet_for, monkeypatch):
    monkeypatch.setattr(switchboard, "NOTED_PER_SWEEP", 2)
    problem = Regression(tmp_path, [5] * 10)
    fleet, written = fleet_for(problem, problem.task(), submit=False).idle(HEARTBEAT_SECONDS), Counter()

    @event.listens_for(fleet.store.engine, "before_cursor_execute")
    def note(_, __, statement, parameters, ___, many):
        if statement.startswith("UPDATE devices"):
            written.update(row[-1] for row in (parameters if many else [parameters]))

    fleet.idle(5 * switchboard.SWEEP_SECONDS)
    assert written == {device.id: 1 for device in fleet.devices}
