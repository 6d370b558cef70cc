"""One faulty device doesn't stop a task while the minimum cohort remains."""

from dataclasses import replace
from itertools import cycle

import numpy as np
import pytest

from edge_agent.core.errors import Reason
from edge_agent.core.masking import shamir
from edge_agent.core.masking.disputes import Umpire
from edge_agent.core.masking.exchange import Complaint, Release
from edge_agent.core.protocol.allowance import BURST
from edge_agent.core.protocol.blobs import Fetch
from edge_agent.core.protocol.chunks import WINDOW_CHUNKS
from edge_agent.core.protocol.messages import CheckIn, Decline, Ready
from edge_agent.core.protocol.session import MAX_REPLY_BYTES
from edge_agent.device.participation import Participation
from tests.core.cohort import Cohort
from tests.faults.mischief import MISCHIEF, releasing_false_shares
from tests.queries.fleets import AGES, EXACT, QueryFleet, ages
from tests.tasks import Regression


@pytest.fixture(autouse=True)
def _rare_syncs(monkeypatch):
    monkeypatch.setattr("coordinator.service.SYNC_SECONDS", 3)


@pytest.fixture
def misbehave(monkeypatch):
    def misbehave(device, mischief):
        reply = Participation.reply

        def mischievous(participation, body):
            for each in mischief(body) if participation is device.round else [body]:
                reply(participation, each)

        monkeypatch.setattr(Participation, "reply", mischievous)

    return misbehave


@pytest.mark.parametrize("habit", [habit for habit in MISCHIEF if "twice" not in habit])
def test_of_four_devices_a_faulty_one_holds_up_one_round_alone(tmp_path, fleet_for, misbehave, habit):
    problem = Regression(tmp_path, [5, 6, 7, 8])
    fleet = fleet_for(problem, problem.task(rounds=4, train_timeout=30, upload_timeout=30))
    misbehave(fleet.devices[3], MISCHIEF[habit])
    weights, (first, *_) = fleet.run().weights, fleet.rounds
    problem.assert_matches(weights, [range(first.devices)] + [range(3)] * 3)
    assert fleet.devices[3].rounds_joined == 1


@pytest.mark.parametrize("privacy", [EXACT, {"unit": "row"}], ids=["exact", "noised"])
@pytest.mark.parametrize("habit", MISCHIEF)
def test_a_faulty_device_does_not_cost_a_query_its_answers(tmp_path, misbehave, privacy, habit):
    with QueryFleet(tmp_path, ["age\n" + "30\n" * 1000] * 4, **AGES, **privacy) as fleet:
        misbehave(fleet.devices[-1], MISCHIEF[habit])
        result = fleet.run().result
    assert result["devices"] >= 3
    assert result["counts"] == pytest.approx([1000 * result["devices"], 0], abs=50)


def test_false_shares_cost_no_round_where_there_are_shares_to_spare(tmp_path, fleet_for, misbehave):
    problem = Regression(tmp_path, [5] * 5)
    fleet = fleet_for(problem, problem.task(rounds=8))
    misbehave(fleet.devices[4], releasing_false_shares)
    fleet.run()
    assert [row.attempts for row in fleet.rounds] == [1] * 8
    assert fleet.rounds[-1].devices == 4


@pytest.mark.parametrize("uploads", [True, False], ids=["and uploads", "and leaves"])
def test_a_dealer_of_another_secrets_shares_is_named_and_costs_nothing(monkeypatch, uploads):
    cohort, split = Cohort(5), shamir.split
    cohort.share(cohort.ids[1:])
    monkeypatch.setattr(shamir, "split", lambda secret, **options: split(secret[::-1], **options))
    cohort.share(cohort.ids[:1])
    survivors = cohort.ids if uploads else cohort.ids[1:]
    for step in (cohort.upload, cohort.confirm, cohort.release):
        step(survivors)
    (total,) = cohort.aggregator.unmask()
    assert np.array_equal(total, sum(cohort.vectors[device][0] for device in survivors))
    assert cohort.aggregator.disputes == [(cohort.ids[0],) * 2]


def test_a_liar_is_found_out_by_its_second_accusation():
    umpire = Umpire()
    assert [umpire.send_off([("a", "liar")]) for _ in range(3)] == [["a"], ["liar"], ["a"]]
    assert not umpire.is_guilty("liar")
    assert [umpire.send_off([(accused, "liar")]) for accused in "bca"] == [["liar"]] * 3
    assert [umpire.is_guilty(device) for device in ("a", "b", "liar")] == [False, False, True]


@pytest.mark.parametrize("privacy", [EXACT, {"unit": "row"}], ids=["exact", "noised"])
def test_false_complaints_do_not_cost_a_query_of_four_its_answers(tmp_path, misbehave, privacy):
    with QueryFleet(tmp_path, ages(*[30] * 4), **AGES, **privacy) as fleet:
        accused = cycle(device.id for device in fleet.devices[:3])
        misbehave(
            fleet.devices[3], lambda reply: [Complaint([next(accused)]) if reply == Complaint([]) else reply]
        )
        assert fleet.run().result["devices"] == 3
        assert fleet.answers() == [1, 1, 1, 0]


def test_a_device_that_leaves_between_the_sums_of_each_round_is_benched(tmp_path, fleet_for, misbehave):
    problem = Regression(tmp_path, [5] * 8)
    fleet = fleet_for(problem, problem.task(tables={"strategy": {"name": "ifca"}}))
    leave = Decline(Reason.NOT_ELIGIBLE)
    misbehave(fleet.devices[7], lambda reply: [reply, leave] if isinstance(reply, Release) else [reply])
    fleet.network.coordinator.sync(0)
    fleet.network.coordinator._scheduler.jobs[0].note_refusal = lambda *_: None  # As a new session would.
    assert [row.devices for row in fleet.run(seconds=50).rounds] == [7] * 3


def test_one_strict_policy_cannot_keep_every_cluster_from_being_summed(tmp_path, fleet_for):
    problem = Regression(tmp_path, [5] * 8)
    fleet = fleet_for(problem, problem.task(tables={"strategy": {"name": "ifca"}}))
    fleet.devices[7]._profile = replace(fleet.devices[7]._profile, min_cohort=1000)
    assert [row.devices for row in fleet.run().rounds if row.examples] == [7] * 3


def test_a_benched_device_is_recalled_if_the_task_needs_it(tmp_path, fleet_for, misbehave):
    problem, faults = Regression(tmp_path, [5] * 3), [1]
    fleet = fleet_for(problem, problem.task(train_timeout=100))
    misbehave(
        fleet.devices[2],
        lambda reply: [] if faults and isinstance(reply, Ready) and faults.pop() else [reply],
    )
    problem.assert_matches(fleet.run(seconds=130).weights, [range(3)] * 3)


def send_probes(device):
    for _ in range(2 * BURST):
        device.connection.session.stream.probe(0)
        device._flush(0)


def send_a_long_message(device):
    device.connection.session.send(CheckIn("1", "x" * 2 * MAX_REPLY_BYTES))


@pytest.mark.parametrize(
    ("flood", "told"), [(send_probes, "a second"), (send_a_long_message, "a message of")]
)
def test_a_device_that_floods_is_turned_away_for_ten_minutes(tmp_path, fleet_for, flood, told):
    problem = Regression(tmp_path, [5] * 4)
    fleet = fleet_for(problem, problem.task(rounds=2))
    fleet.before_reply(3, Ready, lambda _: flood(fleet.devices[3]))
    problem.assert_matches(fleet.run().weights, [range(3)] * 2)
    assert told in fleet.idle(500).devices[3].connection.refusal
    assert fleet.idle(240).devices[3].connection.session


def test_a_device_that_asks_for_pieces_and_takes_none_gets_no_more(tmp_path, fleet_for, misbehave):
    problem = Regression(tmp_path, [5] * 4, features=1000, outputs=300)
    fleet = fleet_for(problem, problem.task(rounds=1, tables={"compression": {"name": "none"}}))
    greedy, coordinator = fleet.devices[3], fleet.network.coordinator
    fleet.run(lambda: greedy.round)
    peer, fetch = (
        coordinator._switchboard.peers[greedy.id],
        Fetch(greedy.round.terms.work.model.whole.digest, 0),
    )
    for _ in range(100):
        coordinator._dispatch(peer, fetch, 0)
        coordinator.poll(0)
    assert WINDOW_CHUNKS < peer.session.stream.undelivered <= 2 * WINDOW_CHUNKS + 2
