"""Bugs to plant in the protocol, to show that the invariants can fail. None shows in a run with no faults."""

from unittest.mock import patch

from coordinator.queries.tally import Tally
from coordinator.rounds.training import TrainingJob
from edge_agent.core.masking.aggregator import Aggregator
from edge_agent.core.masking.member import Member
from edge_agent.core.protocol.chunks import ChunkStream
from edge_agent.state.ledger import Ledger
from tests.faults.witness import after


def _masks_of_dropouts_stay():
    unmask = Aggregator.unmask

    def forgetful(aggregator, *arguments):
        aggregator._shares = {device: aggregator._shares[device] for device in aggregator.uploaders}
        return unmask(aggregator, *arguments)

    return patch.object(Aggregator, "unmask", forgetful)


def _only_confirmers_count_as_survivors():
    release = Member.release

    def confused(member, confirmations):
        if member._me in member._held:
            member._survivors = [member._me, *confirmations.signatures]
        return release(member, confirmations)

    return patch.object(Member, "release", confused)


def _spending_is_lost_in_a_restart():
    return after(
        Ledger, "count_start", lambda _, ledger: ledger._database.executescript("DELETE FROM charges")
    )


def _a_device_may_join_two_groups():
    return patch.object(TrainingJob, "concerns", lambda *_: True)


def _lost_chunks_are_not_sent_again():
    acknowledged = ChunkStream._acknowledged
    return patch.object(
        ChunkStream,
        "_acknowledged",
        lambda stream, awaited, _, *rest: acknowledged(stream, awaited, 0xFFFF, *rest),
    )


def _stored_answers_are_forgotten():
    return after(Tally, "__init__", lambda _, tally, *rest: tally._batches.clear())


PLANTED = {
    "dropouts": _masks_of_dropouts_stay,
    "shares": _only_confirmers_count_as_survivors,
    "budget": _spending_is_lost_in_a_restart,
    "groups": _a_device_may_join_two_groups,
    "resends": _lost_chunks_are_not_sent_again,
    "answers": _stored_answers_are_forgotten,
}
