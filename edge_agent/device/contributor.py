"""Puts the result of one round's work into that round's sums. This is the only way out for it."""

from collections.abc import Callable
from itertools import count

from edge_agent.core.compression.exact import Counts
from edge_agent.core.compression.layout import Layout
from edge_agent.core.errors import BadMessage, Reason, SitOut
from edge_agent.core.masking.exchange import Confirmations, Context, Proof, Relay, Roster, Survivors, Upload
from edge_agent.core.masking.member import Member
from edge_agent.core.masking.ring import Vector, pack_vector
from edge_agent.core.protocol.messages import Collect, NextSum, Ready, Reply, Request, Terms
from edge_agent.core.randomness import Entropy
from edge_agent.core.records import unpack
from edge_agent.core.segments import EXAMPLES, Contribution
from edge_agent.device.equipment import Equipment


class Contributor:
    """`entropy` is for rounding and noise. Keys draw on their own, so leaving masks out changes no value."""

    def __init__(
        self,
        contribution: Contribution,
        terms: Terms,
        equipment: Equipment,
        entropy: Entropy,
        *,
        key_entropy: Entropy,
        before_upload: Callable[[], None],
        before_release: Callable[[], None],
    ) -> None:
        self.released: set[str] = set()
        """The segments whose sum the coordinator can now read."""
        self.mid_sum = False
        """True from the upload to the release, when leaving would waste the most."""
        self._contribution, self._terms, self._entropy = contribution, terms, entropy
        self._masking = terms.masking and not equipment.skips_crypto
        self._before_upload, self._before_release = before_upload, before_release
        self._member: Member | None = None
        self._layout, self._cohort = Layout({}), 0
        digest, policy = terms.digest(), equipment.workshop.policy
        self._min_cohort = policy.min_cohort
        contexts = (Context(equipment.trust, digest, number, terms.assumed) for number in count())
        self._members = (Member(equipment.identity, context, policy, key_entropy) for context in contexts)

    @property
    def finished(self) -> bool:
        return self.released >= self._contribution.segments.keys() - self._contribution.optional

    def answer(self, request: Request) -> Reply:
        match request, self._member:
            case NextSum(), _:
                self._member, self.mid_sum = next(self._members) if self._masking else None, False
                return Ready(self._member.advert if self._member else None)
            case Collect(layout, cohort), _ if not self._masking:
                if cohort < self._min_cohort:
                    raise SitOut(
                        Reason.COHORT_TOO_SMALL, f"A cohort of {cohort} is too small for the policy."
                    )
                self._accept(layout, cohort)
                upload = self._upload(self._vector())
                self._release()
                return upload
            case Roster() as roster, Member() as member:
                self._accept(roster.layout, roster.size)
                return member.share(roster)
            case Proof(relay), Member() as member:
                return member.prove(relay)
            case Relay() as relay, Member() as member:
                return member.mask(relay, vector := self._vector()) or self._upload(vector)
            case Survivors() as survivors, Member() as member:
                return member.confirm(survivors)
            case Confirmations() as confirmations, Member() as member:
                release = member.release(confirmations)
                self._release()
                return release
        raise BadMessage(f"{type(request).__name__} out of turn")

    def _accept(self, packed_layout: bytes, cohort: int) -> None:
        self._layout, self._cohort = unpack(packed_layout, Layout), cohort
        self._layout.check(self._contribution.segments)
        # The same segment summed over two sets of survivors would single out those in between. The example
        # count is the exception: each sum must be divided by its own.
        if self._layout.codecs.keys() & self.released - {EXAMPLES}:
            raise BadMessage("a second sum of what was already released")
        # Any codec that isn't plain addition would act on one device's noise, which alone is too little.
        plain = all(isinstance(codec, Counts) for codec in self._layout.codecs.values())
        if self._terms.noise and not (
            plain and self._layout.codecs.keys() == self._contribution.measures.keys()
        ):
            raise BadMessage("a layout that would void the noise")

    def _vector(self) -> Vector:
        segments, noise = self._contribution.segments, self._terms.noise
        if noise and not noise.central:
            adders = self._terms.assumed.honest_survivors(self._cohort)
            drawn = noise.draw(self._contribution.measures, self._entropy, adders=adders)
            segments = {name: segments[name] + values for name, values in drawn.items()}
        return self._layout.encode(segments, self._entropy)

    def _upload(self, vector: Vector) -> Upload:
        self._before_upload()
        self.mid_sum = True
        return Upload(pack_vector(self._layout.rings, vector))

    def _release(self) -> None:
        if not self.released:
            self._before_release()
        self.released |= self._layout.codecs.keys()
        self.mid_sum = False
        if self.finished:
            self._contribution.on_sent()
