"""One faulty device doesn't stop a task while the minimum cohort remains."""

import numpy as np
import pytest

from edge_agent.core.masking import shamir
from edge_agent.core.masking.disputes import culprits
from edge_agent.core.protocol.allowance import BURST
from edge_agent.core.protocol.blobs import Fetch
from edge_agent.core.protocol.chunks import WINDOW_CHUNKS
from edge_agent.core.protocol.messages import CheckIn, Ready
from edge_agent.core.protocol.session import MAX_REPLY_BYTES
from edge_agent.device.participation import Participation
from tests.core.cohort import Cohort
from tests.faults.mischief import MISCHIEF, garbling_one_share_and_stalling, releasing_false_shares
from tests.queries.fleets import AGES, EXACT, QueryFleet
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
@pytest.mark.parametrize(
    ("devices", "mischief"),
    [*((4, each) for each in MISCHIEF.values()), (5, garbling_one_share_and_stalling)],
)
def test_a_faulty_device_does_not_cost_a_query_its_answers(tmp_path, misbehave, privacy, devices, mischief):
    with QueryFleet(tmp_path, ["age\n" + "30\n" * 1000] * devices, **AGES, **privacy) as fleet:
        misbehave(fleet.devices[-1], mischief)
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


def test_a_dealer_whose_shares_open_and_are_of_another_secret_is_named_and_costs_nothing(monkeypatch):
    cohort, split = Cohort(5), shamir.split
    cohort.share(cohort.ids[1:])
    monkeypatch.setattr(shamir, "split", lambda secret, **options: split(secret[::-1], **options))
    cohort.share(cohort.ids[:1])
    for step in (cohort.upload, cohort.confirm, cohort.release):
        step(cohort.ids)
    (total,) = cohort.aggregator.unmask()
    assert np.array_equal(total, sum(vector for (vector,) in cohort.vectors.values()))
    assert culprits(cohort.aggregator.disputes) == {cohort.ids[0]}


def test_one_devices_word_benches_no_more_than_itself_and_one_other():
    assert culprits([("a", "liar"), ("b", "liar"), ("c", "liar")]) == {"liar"}
    assert culprits([("a", "liar")]) == {"a", "liar"}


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
