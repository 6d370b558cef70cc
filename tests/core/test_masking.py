from dataclasses import replace
from itertools import combinations
from random import Random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_agent.core.errors import BadMessage, BadSum, Reason, SitOut
from edge_agent.core.identity.keys import AgreementKey
from edge_agent.core.masking import shamir
from edge_agent.core.masking.aggregator import Entries
from edge_agent.core.masking.exchange import (
    Advert,
    Confirmations,
    Entry,
    Relay,
    Release,
    Roster,
    Survivors,
    Upload,
    advert_statement,
    cohort_digest,
    commit_to,
)
from edge_agent.core.masking.graph import Assumptions, graph_for, sparse_graph
from edge_agent.core.masking.member import Member
from edge_agent.core.masking.ring import Mask, Ring, apply_masks
from edge_agent.core.policy import Policy
from edge_agent.core.randomness import seeded
from tests.core.cohort import CONTEXT, Cohort, certify, key

rings = st.lists(st.builds(Ring, st.integers(2, 64), st.integers(1, 70)), min_size=1, max_size=3)


def exact_sum(cohort, devices):
    """On Python's own integers."""
    return [
        [
            sum(int(cohort.vectors[device][index][place]) for device in devices) % 2**ring.bits
            for place in range(ring.size)
        ]
        for index, ring in enumerate(cohort.rings)
    ]


def unmasked(cohort):
    total = cohort.aggregator.unmask()
    return [
        [value % 2**ring.bits for value in values.tolist()]
        for ring, values in zip(cohort.rings, total, strict=True)
    ]


@given(st.integers(3, 24), st.sampled_from([0, 0.2, 0.3]), rings, st.data())
def test_the_sum_is_exactly_the_survivors_for_any_cohort_weights_and_tolerated_dropouts(
    size, dropout, rings, data
):
    cohort = Cohort(size, rings, context=replace(CONTEXT, assumed=Assumptions(dropout)))
    for vector in cohort.vectors.values():
        weight = data.draw(st.integers(1, 255))
        for values in vector:
            values *= values.dtype.type(weight)
    present = data.draw(st.permutations(cohort.ids))
    for step in (cohort.share, cohort.upload, cohort.confirm, cohort.release):
        present = present[: data.draw(st.integers(cohort.graph.threshold, len(present)))]
        step(present)
        if step == cohort.upload:
            survivors = present
    assert unmasked(cohort) == exact_sum(cohort, survivors)


def test_a_sparse_cohort_sums_exactly_with_all_its_tolerated_dropouts():
    cohort = Cohort(129)
    assert not cohort.graph.complete
    present = Random(0).sample(cohort.ids, 120)
    cohort.share(present)
    cohort.upload(present[:110])
    cohort.confirm(present[:106])
    cohort.release(present[:104])
    assert unmasked(cohort) == exact_sum(cohort, present[:110])


def roster_of(entries, layout=b"layout"):
    return Roster(entries, layout, len(entries), cohort_digest(entries))


def survivors_among(size, listed):
    return Survivors.of(range(size)[listed], size)


def test_an_upload_of_zeros_looks_uniform_and_so_does_the_sum_of_all_uploads():
    cohort = Cohort(3, [Ring(8, 100_000)])
    cohort.vectors = {device: [np.zeros(100_000, np.uint8)] for device in cohort.ids}
    cohort.share(cohort.ids)
    uploads = [vector[0] for vector in cohort.upload(cohort.ids).values()]
    for values in (uploads[0], uploads[0] + uploads[1] + uploads[2]):
        expected = len(values) / 256
        assert ((np.bincount(values, minlength=256) - expected) ** 2 / expected).sum() < 350  # chi-squared


def test_the_mask_is_the_chacha20_stream_of_rfc_8439():
    vector = [np.zeros(8, np.uint8)]
    apply_masks(vector, [Mask(bytes(32), 1)])
    assert vector[0].tobytes().hex() == "76b8e0ada0f13d90"


def test_each_mask_is_one_stream_across_pieces_and_rings():
    vector = [np.zeros(70_001, "<u2"), np.zeros(0, "u1"), np.zeros(20_000, "<u8")]
    apply_masks(vector, [Mask(b"a" * 32, 1), Mask(b"b" * 32, -1)])
    streams = seeded(b"a" * 32), seeded(b"b" * 32)
    for values in vector:
        added, taken = (np.frombuffer(stream(values.nbytes), values.dtype) for stream in streams)
        assert np.array_equal(values, added - taken)


@pytest.mark.parametrize(("size", "expected"), [(3, 3), (4, 3), (5, 4), (10, 8), (30, 24), (100, 80)])
def test_thresholds_at_a_fifth_dropping_out(size, expected):
    assert graph_for(size, Assumptions()).threshold == expected


@pytest.mark.parametrize(("size", "expected"), [(100, (52, 32)), (1000, (196, 125)), (10_000, (280, 179))])
def test_sparse_neighbours_and_thresholds(size, expected):
    graph = sparse_graph(size, Assumptions())
    assert (graph.neighbours, graph.threshold) == expected


def test_a_device_on_the_sparse_graph_refuses_a_roster_off_centre_or_with_too_few_neighbours():
    cohort = Cohort(140)
    for device, entries in zip(cohort.ids[40:], (slice(1, -1), slice(1, None)), strict=False):
        roster = cohort.aggregator.roster(device)
        with pytest.raises(BadMessage, match="wrong neighbours"):
            cohort.members[device].share(
                replace(roster, entries=roster.entries[entries], first=roster.first + 1)
            )


@pytest.mark.parametrize(
    ("size", "dropout", "colluders"), [(2, 0, 0), (10, 0.5, 0.1), (10, 0.2, 0.6), (3, 0, 0.7)]
)
def test_unsafe_cohorts(size, dropout, colluders):
    assert graph_for(size, Assumptions(dropout, colluders)) is None


def test_any_three_of_five_shares_give_the_secret_and_no_two_do():
    secret = b"\xff" * 32
    shares = dict(enumerate(shamir.split(secret, holders=5, threshold=3, entropy=seeded(bytes(32)))))
    assert all(shamir.combine(dict(some)) == secret for some in combinations(shares.items(), 3))
    assert all(shamir.combine(dict(some)) != secret for some in combinations(shares.items(), 2))


def forged_entry(name, channel, mask, **issuers):
    identity, keys = key(name), (channel, mask, bytes(32))
    signature = identity.sign("advert", *advert_statement(CONTEXT, identity.id, *keys))
    return Entry(certify(identity, **issuers), Advert(*keys, signature))


FRESH = [AgreementKey(bytes([byte]) * 32).public for byte in (8, 16)]
OTHER_ROUND = Member(key("x"), replace(CONTEXT, terms=b"other"), Policy(), seeded(bytes(32))).advert


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda entries: entries[1:], "without this device"),
        (lambda entries: [*entries, entries[1]], "device twice"),
        (lambda entries: [*entries, forged_entry("x", entries[1].advert.mask_key, FRESH[0])], "key twice"),
        (lambda entries: [*entries, forged_entry("x", *FRESH, authority="other")], "invitation"),
        (lambda entries: [*entries, forged_entry("x", *FRESH, coordinator="other")], "admission"),
        (lambda entries: [*entries, Entry(certify(key("y")), forged_entry("x", *FRESH).advert)], "advert"),
        (lambda entries: [*entries, Entry(certify(key("x")), OTHER_ROUND)], "advert"),
        (lambda entries: [*entries, forged_entry("x", bytes(32), FRESH[0])], "no shared secret"),
    ],
)
def test_a_device_refuses_a_bad_roster(change, cause):
    cohort = Cohort(5)
    with pytest.raises(BadMessage, match=cause):
        cohort.first.share(roster_of(change(cohort.entries)))


@pytest.mark.parametrize(
    ("listed", "policy"), [(2, Policy(min_cohort=1)), (4, Policy(min_cohort=5)), (5, Policy(colluders=0.6))]
)
def test_a_device_refuses_a_roster_too_small_for_its_policy(listed, policy):
    cohort = Cohort(5, policy=policy)
    with pytest.raises(SitOut) as refusal:
        cohort.first.share(roster_of(cohort.entries[:listed]))
    assert refusal.value.reason == Reason.COHORT_TOO_SMALL


def test_a_device_uploads_only_under_enough_real_peers_masks():
    cohort = Cohort(10).through("share")
    real = cohort.aggregator.relay(cohort.ids[0]).by_sender
    padded = {peer: sealed if index < 6 else bytes(82) for index, (peer, sealed) in enumerate(real.items())}
    assert cohort.first.mask(Relay(padded), cohort.vectors[cohort.ids[0]]).dealers == list(real)[6:]
    with pytest.raises(BadMessage, match="out of turn"):
        cohort.confirm(cohort.ids[:1])
    second, few = cohort.ids[1], list(cohort.aggregator.relay(cohort.ids[1]).by_sender.items())[:6]
    with pytest.raises(SitOut):
        cohort.members[second].mask(Relay(dict(few)), cohort.vectors[second])


def test_one_bad_share_spoils_nothing():
    cohort = Cohort(5)
    cohort.share(cohort.ids[1:])
    shares = cohort.first.share(roster_of(cohort.entries))
    shares.by_recipient[cohort.ids[1]] = bytes(82)
    cohort.aggregator.take_shares(cohort.ids[0], shares)
    victim, *others = cohort.ids[1], cohort.ids[0], *cohort.ids[2:]
    complaint = cohort.members[victim].mask(cohort.aggregator.relay(victim), cohort.vectors[victim])
    cohort.aggregator.take_upload(victim, complaint)
    for step in (cohort.upload, cohort.confirm, cohort.release):
        step(others)
    assert unmasked(cohort) == exact_sum(cohort, others)
    assert cohort.aggregator.disputes == [(cohort.ids[0], victim)]


def test_a_device_never_masks_twice():
    cohort = Cohort(5).through("upload")
    with pytest.raises(BadMessage, match="out of turn"):
        cohort.upload(cohort.ids[:1])


@pytest.mark.parametrize(
    ("listed", "error"), [(slice(1, 9), BadMessage), (slice(7), SitOut), (slice(10), BadMessage)]
)
def test_a_device_refuses_survivors_without_itself_too_few_or_never_masked_with(listed, error):
    cohort = Cohort(10)
    cohort.share(cohort.ids[:9])
    cohort.upload(cohort.ids[:9])
    with pytest.raises(error):
        cohort.first.confirm(survivors_among(10, listed))


def test_positions_beyond_the_cohort_dont_lengthen_a_survivor_list():
    cohort = Cohort(5).through("upload")
    with pytest.raises(BadMessage, match="another cohort"):
        cohort.first.confirm(Survivors(bytes([0b11100011])))


def test_a_second_survivor_list_ends_the_sum_for_the_device():
    cohort = Cohort(5).through("confirm")
    with pytest.raises(BadMessage, match="out of turn"):
        cohort.first.confirm(survivors_among(5, slice(4)))
    with pytest.raises(BadMessage, match="out of turn"):
        cohort.release(cohort.ids[:1])


def test_a_coordinator_that_tells_two_stories_gets_no_shares():
    cohort = Cohort(10).through("upload")
    stories = [survivors_among(10, slice(10))] * 5 + [survivors_among(10, slice(9))] * 4
    signatures = {
        device: cohort.members[device].confirm(story).signature
        for device, story in zip(cohort.ids, stories, strict=False)
    }
    for device in signatures:
        with pytest.raises(BadMessage, match="signature"):
            cohort.members[device].release(Confirmations(signatures))


def test_too_few_confirmations_release_nothing():
    cohort = Cohort(10).through("upload")
    cohort.confirm(cohort.ids[:7])
    with pytest.raises(BadMessage, match="too few"):
        cohort.release(cohort.ids[:1])


def test_released_shares_open_a_survivors_seed_or_a_dropouts_key_and_never_both():
    cohort = Cohort(5).through("share")
    cohort.upload(cohort.ids[:4])
    cohort.confirm(cohort.ids[:4])
    releases = [
        cohort.members[device].release(cohort.aggregator.confirmations(device)) for device in cohort.ids[:4]
    ]
    for entry in cohort.entries:
        secret = shamir.combine(
            {place: release.shares[entry.device] for place, release in enumerate(releases)}
        )
        opened = (
            commit_to(secret) == entry.advert.seed_commitment,
            AgreementKey(secret).public == entry.advert.mask_key,
        )
        assert opened == ((False, True) if entry.device == cohort.ids[4] else (True, False))
    with pytest.raises(BadMessage, match="out of turn"):
        cohort.release(cohort.ids[:1])


def test_a_device_shown_another_layout_cannot_be_summed_with_the_rest():
    cohort = Cohort(5)
    cohort.aggregator.take_shares(cohort.ids[0], cohort.first.share(roster_of(cohort.entries, b"another")))
    cohort.share(cohort.ids[1:])
    relay = cohort.aggregator.relay(cohort.ids[0])
    assert cohort.first.mask(relay, cohort.vectors[cohort.ids[0]]).dealers == cohort.ids[1:]


def test_false_shares_are_noticed():
    cohort = Cohort(3).through("confirm")
    cohort.release(cohort.ids[1:])
    cohort.aggregator.take_release(cohort.ids[0], Release(dict.fromkeys(cohort.ids, bytes(33)), {}))
    with pytest.raises(BadSum):
        cohort.aggregator.unmask()


def test_a_short_or_repeated_upload_leaves_the_sum_alone():
    cohort = Cohort(3, [Ring(8, 4), Ring(16, 4)]).through("share")
    with pytest.raises(BadMessage):
        cohort.aggregator.take_upload(cohort.ids[0], Upload([b"1234", b"short"]))
    cohort.upload(cohort.ids)
    with pytest.raises(BadMessage):
        cohort.aggregator.take_upload(cohort.ids[0], Upload([b"1234", b"12345678"]))
    cohort.confirm(cohort.ids)
    cohort.release(cohort.ids)
    assert unmasked(cohort) == exact_sum(cohort, cohort.ids)


def test_the_coordinator_keeps_a_weak_or_copied_key_out_of_the_roster():
    others, entries = Cohort(3).entries, Entries(CONTEXT)
    entries.take(others[0])
    for mask in (bytes(32), others[0].advert.mask_key, FRESH[0]):
        with pytest.raises(BadMessage):
            entries.take(forged_entry("x", FRESH[0], mask))
    entries.take(forged_entry("x", *FRESH))
