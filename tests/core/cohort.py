"""Real members and a real aggregator, joined by hand."""

import numpy as np

from edge_agent.core.identity.certificates import Invitation, InvitationTerms, Trust, countersign, endorse
from edge_agent.core.identity.keys import SigningKey
from edge_agent.core.masking.aggregator import Aggregator
from edge_agent.core.masking.exchange import Context, Entry, Upload
from edge_agent.core.masking.graph import Assumptions, graph_for
from edge_agent.core.masking.member import Member
from edge_agent.core.masking.ring import Ring, pack_vector
from edge_agent.core.policy import Policy
from edge_agent.core.randomness import digest, seeded


def key(name):
    return SigningKey(digest(name))


TRUST = Trust(key("authority").public, key("coordinator").public)
CONTEXT = Context(TRUST, b"terms", 0, Assumptions())
POLICY = Policy()
RINGS = (Ring(16, 40),)


def certify(identity, *, authority="authority", coordinator="coordinator"):
    invitation = Invitation.issue(key("invitation").public, InvitationTerms(1, 0), key(authority))
    return countersign(endorse(identity.public, invitation, key("invitation"), TRUST), key(coordinator))


class Cohort:
    def __init__(self, size, rings=RINGS, *, context=CONTEXT, policy=POLICY):
        entropy, random = seeded(digest(size)), np.random.default_rng(size)
        identities = [key(index) for index in range(size)]
        self.rings, self.context = rings, context
        self.ids = [identity.id for identity in identities]
        self.members = {identity.id: Member(identity, context, policy, entropy) for identity in identities}
        self.entries = [Entry(certify(identity), self.members[identity.id].advert) for identity in identities]
        self.graph = graph_for(size, context.assumed)
        self.aggregator = Aggregator(context, self.graph, self.entries, b"layout", rings)
        self.vectors = {
            device: [random.integers(0, 2**ring.bits, ring.size, dtype=ring.dtype) for ring in rings]
            for device in self.ids
        }
        self.shares, self.releases = {}, {}
        self.first = self.members[self.ids[0]]

    def share(self, devices):
        for device in devices:
            self.shares[device] = self.members[device].share(self.aggregator.roster(device))
            self.aggregator.take_shares(device, self.shares[device])

    def upload(self, devices):
        masked = {device: [values.copy() for values in self.vectors[device]] for device in devices}
        for device, vector in masked.items():
            assert not self.members[device].mask(self.aggregator.relay(device), vector)
            self.aggregator.take_upload(device, Upload(pack_vector(self.rings, vector)))
        return masked

    def confirm(self, devices):
        for device in devices:
            self.aggregator.take_confirmation(device, self.members[device].confirm(self.aggregator.survivors))

    def release(self, devices):
        for device in devices:
            self.releases[device] = self.members[device].release(self.aggregator.confirmations(device))
            self.aggregator.take_release(device, self.releases[device])

    def through(self, last):
        """Everyone takes each step up to and including `last`."""
        for step in (self.share, self.upload, self.confirm, self.release):
            step(self.ids)
            if step.__name__ == last:
                return self
        raise ValueError(last)
