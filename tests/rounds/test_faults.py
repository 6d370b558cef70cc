from random import Random

import pytest

from edge_agent.core.masking.exchange import Confirmation, Release, Shares, Upload
from edge_agent.core.protocol.messages import Ready
from tests.tasks import Regression


def die_at(fleet, index, kind, skip):
    fleet.before_reply(index, kind, lambda _: fleet.kill(index), skip=skip)


@pytest.mark.parametrize("sum_number", [0, 1])
@pytest.mark.parametrize("kind", [Ready, Shares, Upload, Confirmation, Release])
def test_two_of_ten_may_die_at_any_step(tmp_path, fleet_for, kind, sum_number):
    problem = Regression(tmp_path, range(1, 11))
    fleet = fleet_for(problem, problem.task())
    for index in (8, 9):
        die_at(fleet, index, kind, sum_number)
    fleet.run()
    uploaded = sum_number == 1 and kind in (Confirmation, Release)
    problem.assert_matches(fleet.weights, [range(10 if uploaded else 8), range(8), range(8)])
    assert [row.attempts for row in fleet.rounds] == [1, 1, 1]
    assert fleet.network.now < 40  # One wait for the dead, and one for a full cohort.


@pytest.mark.parametrize("kind", [Shares, Upload, Confirmation, Release])
def test_a_sum_with_none_to_spare_is_trained_again_only_if_shares_were_released(tmp_path, fleet_for, kind):
    problem = Regression(tmp_path, [3, 4, 5, 6, 7])
    fleet = fleet_for(problem, problem.task(rounds=2, tables={"privacy": {"dropout": 0}}))
    fleet.kill(4)
    die_at(fleet, 3, kind, 1)
    problem.assert_matches(fleet.run().weights, [range(3)] * 2)
    assert len(fleet.history(0)) == (3 if kind is Release else 2)


def test_too_few_devices_wait_and_say_so(tmp_path, fleet_for):
    problem = Regression(tmp_path, [5] * 3)
    fleet = fleet_for(problem, problem.task())
    die_at(fleet, 2, Upload, 0)
    fleet.run(seconds=60)
    assert (fleet.task.round, fleet.task.detail) == (
        0,
        "waiting for devices: 2 of 3 eligible; 1 not answering",
    )
    fleet.alive[fleet.devices[2].id] = fleet.devices[2]
    problem.assert_matches(fleet.run().weights, [range(3)] * 3)


def test_a_round_whose_devices_all_leave_after_training_starts_again(tmp_path, fleet_for):
    problem = Regression(tmp_path, [5] * 4)
    fleet = fleet_for(problem, problem.task(rounds=5))
    fleet.run(lambda: fleet.task.round == 4)

    def strand_the_others(_):
        fleet.kill(3)
        fleet.tamper = lambda packets: (
            [setattr(each, "blockers", ("charging",)) for each in fleet.conditions] and packets
        )

    fleet.before_reply(3, Ready, strand_the_others)
    assert fleet.idle(60).task.state == "running"


def test_a_device_that_cannot_write_its_ledger_declines_at_once(tmp_path, fleet_for):
    problem = Regression(tmp_path, [5] * 4)
    fleet = fleet_for(problem, problem.task(gather_timeout=0))
    fleet.equipment[3].ledger._database.execute("PRAGMA query_only = ON")
    problem.assert_matches(fleet.run().weights, [range(3)] * 3)
    assert (fleet.task.sat_out, fleet.network.now < 5) == ({"device_error": 1}, True)


def test_a_malformed_upload_costs_its_sender_the_round(tmp_path, fleet_for):
    problem = Regression(tmp_path, [5] * 5)
    fleet = fleet_for(problem, problem.task(rounds=1))
    fleet.before_reply(4, Upload, lambda _: Upload([b"short"]))
    problem.assert_matches(fleet.run().weights, [range(4)])


@pytest.mark.parametrize("seed", range(4))
def test_loss_repeats_and_reordering_cost_only_time(tmp_path, fleet_for, seed):
    problem, random = Regression(tmp_path, [5, 9, 2, 7], features=400, outputs=100), Random(seed)
    fleet = fleet_for(problem, problem.task(min_devices=4, tables={"compression": {"name": "none"}}))

    def unreliable(packets):
        copies = [packet for packet in packets for _ in range(random.choice([0, 1, 1, 1, 1, 2]))]
        return random.sample(copies, len(copies))

    fleet.tamper = unreliable
    problem.assert_matches(fleet.run().weights, [range(4)] * 3)


def test_malformed_forged_repeated_and_stale_packets_change_nothing(tmp_path, fleet_for):
    problem, random, seen = Regression(tmp_path, [5, 9, 2, 7]), Random(0), []
    fleet = fleet_for(problem, problem.task(rounds=5))
    addresses = [*fleet.alive, "all", "stranger", "", "f" * 16, "x" * 65_000]

    def meddle(packets):
        noise = []
        for address, packet in random.sample(seen, min(len(seen), 10)):
            place = random.randrange(len(packet))
            flipped = packet[:place] + bytes([packet[place] ^ 1]) + packet[place + 1 :]
            noise += [(address, packet), (address, flipped), (address, packet[:place])]
            noise += [(random.choice(addresses), other) for other in (packet, random.randbytes(place))]
        seen.extend(packets)
        return noise + packets + noise

    fleet.tamper = meddle
    problem.assert_matches(fleet.run().weights, [range(4)] * 5)
    assert [row.attempts for row in fleet.rounds] == [1] * 5
    assert fleet.network.now < 1


@pytest.mark.parametrize("kind", [Ready, Upload, Release])
def test_a_restarted_coordinator_carries_on_from_its_last_round(tmp_path, fleet_for, kind):
    problem = Regression(tmp_path, [5, 9, 2, 7])
    fleet = fleet_for(problem, problem.task(rounds=4))
    fleet.before_reply(0, kind, lambda _: fleet.restart_coordinator(), skip=3)
    problem.assert_matches(fleet.run().weights, [range(4)] * 4)
    assert [row.round for row in fleet.rounds] == [1, 2, 3, 4]


def test_devices_return_after_days_offline_and_back_off_meanwhile(tmp_path, fleet_for):
    problem, sent = Regression(tmp_path, [5] * 3), []
    fleet = fleet_for(problem, problem.task(rounds=4))
    fleet.run(lambda: fleet.task.round == 2)
    now = fleet.network.now
    while now < 2 * 86_400:
        sent += [(now, device) for device, _ in fleet.step([], now)]
        now = fleet.deadline
    last_day = [when for when, _ in sent if when > 86_400]
    assert len(last_day) == len(set(last_day)) < 3 * 24 * 60
    fleet.network.now = now
    problem.assert_matches(fleet.run().weights, [range(3)] * 4)


def test_an_idle_device_stays_online_on_a_trickle(tmp_path, fleet_for):
    problem, sizes = Regression(tmp_path, [5] * 3), []
    fleet = fleet_for(problem, problem.task(rounds=1)).run()
    fleet.tamper = lambda packets: sizes.extend(len(packet) for _, packet in packets) or packets
    fleet.idle(600)
    assert len(fleet.store.devices.blockers_of_online()) == 3
    assert sum(sizes) / 3 / 10 < 150
