"""Bugs to plant in the protocol, to show that the invariants can fail."""

from unittest.mock import patch

from coordinator.rounds.training import TrainingJob
from edge_agent.core.masking.aggregator import Aggregator
from edge_agent.core.masking.member import Member
from edge_agent.core.protocol.chunks import ChunkStream
from edge_agent.core.randomness import digest, seeded
from edge_agent.state.ledger import Ledger


def _masks_of_dropouts_stay():
    unmask = Aggregator.unmask

    def forgetful(aggregator, *arguments):
        aggregator._shares = {device: aggregator._shares[device] for device in aggregator.uploaders}
        return unmask(aggregator, *arguments)

    return patch.object(Aggregator, "unmask", forgetful)


def _keys_serve_every_sum_of_a_round():
    create = Member.__init__

    def thrifty(member, identity, context, policy, _):
        create(member, identity, context, policy, seeded(digest(identity.secret, context.terms)))

    return patch.object(Member, "__init__", thrifty)


def _uploads_go_uncharged():
    return patch.object(Ledger, "charge", lambda *_: None)


def _a_device_may_join_two_groups():
    return patch.object(TrainingJob, "concerns", lambda *_: True)


def _lost_chunks_are_not_sent_again():
    acknowledged = ChunkStream._acknowledged
    return patch.object(
        ChunkStream,
        "_acknowledged",
        lambda stream, awaited, _, *rest: acknowledged(stream, awaited, 0xFFFF, *rest),
    )


PLANTED = {
    "dropouts": _masks_of_dropouts_stay,
    "shares": _keys_serve_every_sum_of_a_round,
    "budget": _uploads_go_uncharged,
    "groups": _a_device_may_join_two_groups,
    "resends": _lost_chunks_are_not_sent_again,
}
