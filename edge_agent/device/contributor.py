"""Puts the result of one round's work into that round's sums. This is the only way out for it."""

from collections.abc import Callable
from itertools import count

from edge_agent.core.compression.layout import Layout, Segments
from edge_agent.core.errors import BadMessage
from edge_agent.core.identity.certificates import Trust
from edge_agent.core.identity.keys import SigningKey
from edge_agent.core.masking.exchange import Confirmations, Context, Relay, Roster, Survivors, Upload
from edge_agent.core.masking.member import Member
from edge_agent.core.masking.ring import pack_vector
from edge_agent.core.policy import Policy
from edge_agent.core.protocol.messages import Collect, NextSum, Ready, Reply, Request, Terms
from edge_agent.core.randomness import Entropy
from edge_agent.core.records import unpack
from edge_agent.core.segments import EXAMPLES


class Contributor:
    def __init__(
        self,
        segments: Segments,
        terms: Terms,
        *,
        identity: SigningKey,
        trust: Trust,
        policy: Policy,
        entropy: Entropy,
        before_release: Callable[[], None],
    ) -> None:
        self.released: set[str] = set()
        """The segments whose sum the coordinator can now read."""
        self.mid_sum = False
        """True from the upload to the release, when leaving would waste the most."""
        self._segments, self._masking, self._entropy = segments, terms.masking, entropy
        self._before_release = before_release
        self._member: Member | None = None
        self._layout = Layout({})
        digest = terms.digest()
        contexts = (Context(trust, digest, number, terms.dropout) for number in count())
        self._members = (Member(identity, context, policy, entropy) for context in contexts)

    @property
    def finished(self) -> bool:
        return self.released == self._segments.keys()

    def answer(self, request: Request) -> Reply:
        match request, self._member:
            case NextSum(), _:
                self._member, self.mid_sum = next(self._members) if self._masking else None, False
                return Ready(self._member.advert if self._member else None)
            case Collect(layout), _ if not self._masking:
                self._accept(layout)
                self._release()
                return Upload(
                    pack_vector(self._layout.rings, self._layout.encode(self._segments, self._entropy))
                )
            case Roster() as roster, Member() as member:
                self._accept(roster.layout)
                return member.share(roster)
            case Relay() as relay, Member() as member:
                vector = self._layout.encode(self._segments, self._entropy)
                member.mask(relay, vector)
                self.mid_sum = True
                return Upload(pack_vector(self._layout.rings, vector))
            case Survivors() as survivors, Member() as member:
                return member.confirm(survivors)
            case Confirmations() as confirmations, Member() as member:
                release = member.release(confirmations)
                self._release()
                return release
        raise BadMessage(f"{type(request).__name__} out of turn")

    def _accept(self, packed_layout: bytes) -> None:
        self._layout = unpack(packed_layout, Layout)
        self._layout.check(self._segments)
        # The same segment summed over two sets of survivors would single out those in between. The example
        # count is the exception: each sum must be divided by its own.
        if self._layout.codecs.keys() & self.released - {EXAMPLES}:
            raise BadMessage("a second sum of what was already released")

    def _release(self) -> None:
        if not self.released:
            self._before_release()
        self.released |= self._layout.codecs.keys()
        self.mid_sum = False
