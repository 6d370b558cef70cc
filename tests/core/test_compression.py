import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edge_agent.core.compression.download import compress, decompress
from edge_agent.core.compression.exact import FixedPoint, WideRange
from edge_agent.core.compression.hadamard import Rotation
from edge_agent.core.compression.layout import Layout, Total
from edge_agent.core.compression.projections import Subsample
from edge_agent.core.compression.rotated import Rotated
from edge_agent.core.compression.single import Qsgd
from edge_agent.core.compression.snapshot import EXACT, Snapshot
from edge_agent.core.errors import BadMessage, BadSum
from edge_agent.core.masking.ring import Ring, RunningSum, pack_vector
from edge_agent.core.randomness import seeded
from edge_agent.core.records import pack, unpack

SEED = bytes(range(32))


def summed(codec, vectors):
    layout, entropy = unpack(pack(Layout({"x": codec})), Layout), seeded(bytes(32))
    running = RunningSum(layout.rings)
    for vector in vectors:
        running.add(pack_vector(layout.rings, layout.encode({"x": np.asarray(vector)}, entropy)))
    return Total(layout, layout.split(running.total), len(vectors)).decode("x")


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape).astype(np.float32)


@given(st.integers(2, 64), st.data())
def test_a_ring_packs_into_its_bits_and_centres(bits, data):
    values = data.draw(
        st.lists(st.integers(-(2 ** (bits - 1)), 2 ** (bits - 1) - 1), min_size=1, max_size=30)
    )
    ring = Ring(bits, len(values))
    packed = ring.pack(np.array(values).astype(ring.dtype))
    assert len(packed) < bits * len(values) / 8 + 7
    assert ring.centre(ring.unpack(packed)).tolist() == values


@given(st.integers(1, 9000))
def test_a_rotation_keeps_length_and_can_be_undone(size):
    rotation, values = Rotation(size, seeded(SEED)), normal(size)
    grid = rotation.apply(values, scale=3)
    assert np.linalg.norm(grid) == pytest.approx(3 * np.linalg.norm(values), rel=1e-4)
    np.testing.assert_allclose(rotation.undo(grid, scale=3), values, atol=1e-5)


def test_one_block_is_sylvesters_hadamard_matrix_with_signs():
    rotation, index = Rotation(1024, seeded(SEED)), np.arange(1024)
    matrix = np.hstack([rotation.apply(column, scale=32) for column in np.eye(1024, dtype=np.float32)])
    parity = sum((index[:, None] & index) >> bit & 1 for bit in range(10)) % 2
    assert (matrix * matrix[0] == 1 - 2 * parity).all()


def test_a_single_heavy_column_is_spread_over_all_blocks():
    matrix = np.zeros((1024, 16), np.float32)
    matrix[:, 3] = 1
    energies = np.square(Rotation(matrix.size, seeded(SEED)).apply(matrix.ravel(), scale=1)).sum(axis=0)
    assert energies.max() < 1.5 * energies.mean()


@pytest.mark.parametrize("bits", [8, 9, 13, 16, 24])
def test_a_rotated_sum_is_off_by_rounding_noise_alone(bits):
    vectors = normal(10, 20_000)
    scale = 2 ** (bits - 1) / 6 / math.sqrt(10)
    error = (summed(Rotated(20_000, scale, bits, SEED), vectors) - vectors.sum(axis=0, dtype=float)) * scale
    assert error.std() == pytest.approx(math.sqrt(10 / 6), rel=0.05 if bits < 24 else 0.4)


def test_rounding_has_no_bias():
    values = 0.1 * normal(1024)
    mean = summed(Rotated(1024, 1.0, 16, SEED), [values] * 2000) / 2000
    assert mean @ values / (values @ values) == pytest.approx(1, abs=0.02)


def test_devices_may_wrap_as_long_as_the_total_fits():
    large, small = 1000 * normal(2, 4096)[0], normal(2, 4096)[1]
    np.testing.assert_allclose(summed(Rotated(4096, 20.0, 8, SEED), [large, small - large]), small, atol=0.2)


@pytest.mark.parametrize("deviations", [3, 2, 1, 0.01])
def test_a_sum_that_wrapped_is_refused(deviations):
    with pytest.raises(BadSum):
        summed(Rotated(50_000, 128 / deviations, 8, SEED), normal(1, 50_000))


def test_a_spike_that_wraps_to_nothing_is_refused():
    spike = np.zeros(4096, np.float32)
    spike[7] = 256 * 32
    with pytest.raises(BadSum):
        summed(Rotated(4096, 1.0, 8, SEED), [spike])


@given(
    st.lists(
        st.floats(-1e70, 1e70).filter(lambda value: value == 0 or abs(value) > 1e-30), min_size=1, max_size=9
    )
)
def test_wide_range_sums_exactly(values):
    assert summed(WideRange(1), [[value] for value in values])[0] == math.fsum(values)


def test_fixed_point_keeps_float32_precision():
    vectors = normal(5, 100) * np.logspace(-3, 0, 100, dtype=np.float32)
    np.testing.assert_allclose(
        summed(FixedPoint(100, 2.0**40), vectors), vectors.sum(axis=0, dtype=float), atol=1e-11
    )


@given(st.sampled_from([EXACT, -30, -12, -9, 3]), st.sampled_from([EXACT, -30, -11, -9]))
def test_a_snapshot_is_the_same_bit_for_bit_whether_it_comes_whole_or_as_a_difference(before, after):
    old = {
        "a": 0.05 * normal(30, 100),
        "b": np.array([-0.0, 1e-45, 3e38], np.float32),
        "c": np.ones((), np.float32),
    }
    new, shapes = (
        old | {"a": old["a"] * np.float32(1.01)},
        {name: tensor.shape for name, tensor in old.items()},
    )
    base, snapshot = Snapshot.of(old, [before] * 3), Snapshot.of(new, [after] * 3)
    for held in (None, base):
        received = Snapshot.from_bytes(snapshot.to_bytes(held), held)
        assert received.digest == snapshot.digest
        (weights,) = received.models(shapes)
        assert np.abs(weights["a"] - new["a"]).max() <= 2.0 ** (after - 1)
        assert weights["b"].tobytes() == new["b"].tobytes()


@pytest.mark.parametrize("count", [1, 7, 60, 100])
def test_a_lifted_sample_has_no_bias(count):
    update, entropy = normal(100), seeded(SEED)
    samples = [Subsample((0,), (100,), (count,), entropy(32)) for _ in range(60_000 // (count + 9))]
    mean = np.mean([each.lift(each.apply(update), 100) for each in samples], axis=0)
    assert np.linalg.norm(mean - update) / np.linalg.norm(update) < 1.5 * math.sqrt(
        100 / count / len(samples)
    )


def test_qsgd_has_no_bias():
    codec, update, entropy = Qsgd(700, 2), normal(700), seeded(SEED)
    mean = np.mean([codec.decode(codec.encode(update, entropy), 1) for _ in range(1000)], axis=0)
    assert np.abs(mean - update).max() < 0.25


@pytest.mark.parametrize(
    "data", [compress(bytes(10**7)), compress(bytes(99)), b"rubbish", compress(bytes(100))[:-3]], ids=len
)
def test_a_download_of_another_size_than_promised_is_refused(data):
    with pytest.raises(BadMessage):
        decompress(data, 100)
