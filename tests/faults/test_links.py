"""Outages and slow links cost time, and no more of it than they must."""

import os
from concurrent.futures import Future
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

from edge_agent.core.masking.exchange import Upload
from edge_agent.core.protocol.directions import BrokerAccess
from edge_agent.core.protocol.topics import Topics
from edge_agent.device.workshop import settle
from edge_agent.transport.mqtt import MqttTransport, Route
from tests.tasks import Regression

EXACT = {"compression": {"name": "none"}}


@pytest.fixture(autouse=True)
def _rare_syncs(monkeypatch):
    monkeypatch.setattr("coordinator.service.SYNC_SECONDS", 3)


def hold_work(fleet, index):
    """The device trains only when the returned function is called."""
    held = []

    def runner(work):
        held.append((work, future := Future()))
        return future

    equipment = fleet.equipment[index]
    fleet.equipment[index] = replace(equipment, workshop=replace(equipment.workshop, runner=runner))
    fleet.restart(index)

    def finish():
        settle(*held.pop())
        fleet._crowd.wake(fleet.devices[index].id)

    return finish


def throttle(fleet, index, *, down=1e12, up=1e12):
    """In bytes a second. A packet waits behind those before it."""
    device = fleet.devices[index]
    receive, poll, queues, free_at = device.receive, device.poll, ([], []), [0, 0]

    def enqueue(way, item, now):
        free_at[way] = max(free_at[way], now) + len(item[1]) / (down, up)[way]
        queues[way].append((free_at[way], item))

    def due(way, now):
        while queues[way] and queues[way][0][0] <= now:
            yield queues[way].pop(0)[1]

    class Throttled:
        channels = property(lambda _: device.channels)
        deadline = property(lambda _: min(device.deadline, *(queue[0][0] for queue in queues if queue), 1e18))

        def receive(self, address, packet, now):
            enqueue(0, (address, packet), now)

        def poll(self, now):
            for item in due(0, now):
                receive(*item, now)
            for item in poll(now):
                enqueue(1, item, now)
            return list(due(1, now))

    fleet.alive[device.id] = Throttled()


def outage(fleet, seconds):
    fleet.tamper = lambda _: []
    fleet.idle(seconds).tamper = lambda packets: packets


def test_ten_minutes_of_training_keep_their_round_through_an_outage(tmp_path, fleet_for):
    problem = Regression(tmp_path, [5] * 3)
    fleet = fleet_for(problem, problem.task(rounds=1))
    finishers = [hold_work(fleet, index) for index in range(3)]
    outage(fleet.idle(300), 90)
    fleet.idle(210)
    for finish in finishers:
        finish()
    problem.assert_matches(fleet.run().weights, [range(3)])
    assert [row.attempts for row in fleet.rounds] == [1]


@pytest.mark.parametrize("way", ["down", "up"])
def test_a_device_on_a_slow_link_stays_in_a_round_that_needs_it(tmp_path, fleet_for, way):
    problem = Regression(tmp_path, [5] * 3, features=1000, outputs=200)
    fleet = fleet_for(problem, problem.task(rounds=1, upload_timeout=30, tables=EXACT))
    throttle(fleet, 2, **{way: 10_000})
    problem.assert_matches(fleet.run(seconds=400).weights, [range(3)])
    assert ([row.attempts for row in fleet.rounds], fleet.network.now > 60) == ([1], True)


def test_an_upload_goes_on_after_an_outage(tmp_path, fleet_for):
    problem = Regression(tmp_path, [5] * 3, features=1000, outputs=200)
    fleet, uploads = fleet_for(problem, problem.task(rounds=1, tables=EXACT)), []
    for index in range(3):
        throttle(fleet, index, up=100_000)
    fleet.before_reply(0, Upload, uploads.append, skip=1, times=9)
    outage(fleet.run(lambda: uploads).idle(4), 60)
    problem.assert_matches(fleet.run().weights, [range(3)])
    assert len(uploads) == 1


def test_a_download_goes_on_after_the_coordinator_has_been_away(tmp_path, fleet_for):
    problem = Regression(tmp_path, [5] * 3, features=1000, outputs=500)
    fleet = fleet_for(problem, problem.task(rounds=1, tables=EXACT))
    device = fleet.devices[0]
    throttle(fleet, 0, down=100_000)

    def received():
        return sum(download._offset for download in device.downloads.values())

    fleet.run(lambda: received() > 100_000)
    throttle(fleet, 0, down=100_000)  # What was on its way is lost.
    outage(fleet, 200)
    device.drop_downloads(fleet.network.now)
    before = received()
    fleet.restart_coordinator()
    fleet.run(lambda: device.rounds_joined == 2)
    assert received() >= before > 100_000
    assert not device.round.fetcher.done
    assert fleet.run().task.state == "finished"


def test_a_straggler_is_left_at_the_fleets_pace_once_and_is_then_waited_for(tmp_path, fleet_for):
    problem = Regression(tmp_path, [5] * 4)
    fleet = fleet_for(problem, problem.task(rounds=3))
    finish = hold_work(fleet, 3)
    for pause in (5, 200):
        fleet.idle(pause)
        finish()
    problem.assert_matches(fleet.run().weights, [range(4), range(3), range(4)])
    assert np.diff([row.elapsed for row in fleet.rounds])[0] < 70


def test_a_large_fleet_returns_to_a_restarted_coordinator_spread_out(tmp_path, fleet_for, monkeypatch):
    monkeypatch.setattr("coordinator.fleet.reception.RETURNS_PER_SECOND", 1)
    problem, back = Regression(tmp_path, [5] * 20), {}
    fleet = fleet_for(problem, problem.task(), submit=False).submit(problem.task(labels=["none"])).idle(10)
    fleet.restart_coordinator()
    fleet.run(
        lambda: (
            [
                back.setdefault(each, fleet.network.now)
                for each in fleet.network.coordinator._switchboard.peers
            ]
            and len(back) == 20
        ),
        seconds=25,
    )
    gaps = [later - earlier for earlier, later in pairwise(sorted(back.values()))]
    assert (len(back), sum(gaps) > 10) == (20, True)


def test_devices_dial_a_lost_broker_again_spread_out():
    delays = []
    for _ in range(100):
        route = Route.for_device(Topics("fleet"), os.urandom(8).hex())
        transport = MqttTransport(
            BrokerAccess("mqtt://127.0.0.1:1"), route, spread=lambda: 40
        )  # Never opened.
        delays.append(transport._client._reconnect_min_delay)
    assert 0.5 <= min(delays) < 10 < 30 < max(delays) <= 40
