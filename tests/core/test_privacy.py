import math
from decimal import Decimal, localcontext

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_agent.core.compression.hadamard import Rotation
from edge_agent.core.errors import BadMessage, EdgefedError, Reason, SitOut
from edge_agent.core.masking.exchange import Confirmations
from edge_agent.core.privacy import gaussian, learning
from edge_agent.core.privacy.accounting import epsilon_for, noise_multiplier, rho_for
from edge_agent.core.privacy.clipping import Clipping, sensitivity
from edge_agent.core.privacy.measure import Measure
from edge_agent.core.privacy.noise import Noise
from edge_agent.core.randomness import seeded
from tests.core.cohort import Cohort

SEED = bytes(range(32))


@pytest.mark.parametrize(
    ("multiplier", "participations", "delta", "epsilon"),
    [
        (1, 1, 1e-5, 4.7284),
        (5, 1, 1e-6, 0.8999),
        (2, 4, 1e-6, 5.2215),
        (4, 10, 1e-6, 4.0103),
        (10, 100, 1e-5, 4.7284),
    ],
)
def test_epsilon_is_that_of_googles_rdp_accountant(multiplier, participations, delta, epsilon):
    assert epsilon_for(participations / (2 * multiplier**2), delta) == pytest.approx(epsilon, abs=0.001)
    assert noise_multiplier(rho_for(epsilon, delta) / participations) == pytest.approx(multiplier, rel=1e-3)


@given(st.floats(0.01, 100), st.floats(1e-12, 0.01))
def test_the_noise_for_an_epsilon_meets_the_exact_curve_of_the_gaussian(epsilon, delta):
    def below(value):
        return math.erfc(-value / math.sqrt(2)) / 2

    gap = math.sqrt(2 * rho_for(epsilon, delta))
    assert below(gap / 2 - epsilon / gap) - math.exp(epsilon) * below(-gap / 2 - epsilon / gap) <= delta
    assert epsilon_for(gap**2 / 2, delta) == pytest.approx(epsilon, rel=1e-4)


@pytest.mark.parametrize("deviation", [2.0, 7.3, 300.0])
def test_samples_follow_the_discrete_gaussian(deviation):
    count, reach = 1_000_000, math.ceil(8 * deviation)
    seen = np.bincount(gaussian.sample(count, deviation, seeded(SEED)) + reach, minlength=2 * reach + 1)
    weights = np.exp(-(np.arange(-reach, reach + 1) ** 2) / (2 * deviation**2))
    expected = count * weights / weights.sum()
    common = expected > 10
    chi_squared = ((seen - expected)[common] ** 2 / expected[common]).sum()
    assert chi_squared < common.sum() + 4 * math.sqrt(2 * common.sum())
    assert seen[~common].sum() == pytest.approx(
        expected[~common].sum(), abs=5 * expected[~common].sum() ** 0.5
    )


@pytest.mark.parametrize("deviation", [2.0, 4.0, 31.25])
@pytest.mark.parametrize(("offset", "magnitude"), [(-2, 0), (2, 1)])
def test_a_draw_that_ties_in_64_bits_is_decided_by_the_next_64(monkeypatch, deviation, offset, magnitude):
    with localcontext(prec=60):
        chance_of_zero = 1 / sum(
            (-((value / Decimal(deviation)) ** 2) / 2).exp() for value in range(-500, 501)
        )
        leading, trailing = divmod(int(chance_of_zero * 2**128) + offset, 2**64)
    first, more = divmod(leading, 2**48)
    parts = iter(
        [first.to_bytes(2, "little"), (more << 16).to_bytes(8, "little"), trailing.to_bytes(8), b"0"]
    )
    monkeypatch.setattr(gaussian, "seeded", lambda _: lambda _: next(parts))
    assert abs(gaussian.sample(1, deviation, seeded(SEED))[0]) == magnitude


def test_noise_is_never_narrower_than_two_steps_or_charged_for_less_than_it_covers():
    noise = Noise(1, 1)
    assert noise.deviation(Measure(1, 1, 1, 1), adders=10_000) == 2
    with pytest.raises(EdgefedError, match="more than the charge"):
        noise.draw(dict.fromkeys("ab", Measure(1, 1, 1, 0.6)), seeded(SEED), adders=1)


SHAPES = {
    "normal": lambda random, size: random.standard_normal(size),
    "flat": lambda random, size: np.ones(size),
    "spike": lambda random, size: np.arange(size) == random.integers(size),
    "wild": lambda random, size: random.standard_cauchy(size).clip(-1e3, 1e3),
    "zero": lambda random, size: np.zeros(size),
}


@given(
    st.integers(1, 5000),
    st.sampled_from(list(SHAPES)),
    st.integers(-30, 30),
    st.integers(-12, 12),
    st.binary(min_size=32, max_size=32),
)
def test_rounding_never_exceeds_the_sensitivity_that_is_charged(size, shape, magnitude, clip, seed):
    values = np.float32(SHAPES[shape](np.random.default_rng(list(seed)), size) * 10.0**magnitude)
    clipping, entropy = Clipping(10.0**clip, seed), seeded(seed)
    for loss in (-1, 0.3, 1e30):
        counts = learning.training_counts(values, loss, clipping, entropy, adaptive=True)
        counts |= learning.evaluation_counts(loss, 1)
        measures = learning.training_measures(size, adaptive=True) | learning.EVALUATION_MEASURES
        assert counts.keys() == measures.keys()
        for name, integers in counts.items():
            assert integers.size == measures[name].size
            assert sum(value**2 for value in integers.tolist()) <= measures[name].sensitivity ** 2 + 1e-6


def test_a_rounding_that_would_exceed_the_bound_is_drawn_again():
    draws, entropy = [], seeded(SEED)
    halfway = np.float32([[2.5]] * 448 + [[1.5]] * 576)  # As long as the clip, and the worst to round.
    values = Rotation(1024, seeded(SEED)).undo(halfway, scale=64)
    lengths = [
        np.linalg.norm(Clipping(1, SEED).encode(values, lambda count: draws.append(count) or entropy(count)))
        for _ in range(400)
    ]
    assert len(draws) > 400
    assert 0.99 * sensitivity(1024) < max(lengths) <= sensitivity(1024)


@pytest.mark.parametrize("value", [np.inf, np.nan])
def test_what_isnt_finite_cant_be_clipped(value):
    with pytest.raises(SitOut) as refusal:
        Clipping(1, SEED).encode(np.float32([0, value]), seeded(SEED))
    assert refusal.value.reason == Reason.UPDATE_NOT_FINITE


@pytest.mark.parametrize("length", [0.5, 2, 2000])
def test_clipping_keeps_the_direction_and_shortens_only_what_is_too_long(length):
    direction = np.random.default_rng(0).standard_normal(3000)
    direction /= np.linalg.norm(direction)
    clipping, entropy = Clipping(2, SEED), seeded(SEED)
    total = sum(clipping.encode(np.float32(length * direction), entropy) for _ in range(100))
    assert np.linalg.norm(clipping.decode(total, 3000) / 100 - min(length, 2) * direction) < 0.05


def test_devices_without_scores_dont_pull_the_means_to_a_half():
    totals = 60 * learning.evaluation_counts(0.125, 0.875)[learning.SCORES]
    loss, _, accuracy, _ = learning.mean_shares(totals, 100, deviation=learning.HALF)
    assert (loss, accuracy) == (0.125, 0.875)


def test_neighbours_that_were_told_other_positions_confirm_nothing():
    """A coordinator that could shift positions could close a ring of far fewer devices than it claims."""
    cohort = Cohort(5)
    aggregator, first = cohort.aggregator, cohort.first
    cohort.through("upload")
    first._positions = {peer: (position + 1) % 5 for peer, position in first._positions.items()}
    signatures = {
        device: cohort.members[device].confirm(aggregator.survivors).signature for device in cohort.ids
    }
    cohort.members[cohort.ids[1]].release(Confirmations({peer: signatures[peer] for peer in cohort.ids[1:]}))
    with pytest.raises(BadMessage, match="bad signature"):
        first.release(Confirmations(signatures))
