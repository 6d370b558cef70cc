import numpy as np
import onnx
import pytest

from coordinator.compression.channels import Automatic, Precise
from edge_agent.core.compression.layout import Layout
from edge_agent.core.protocol.publication import PUBLICATION_MARK
from edge_agent.core.protocol.topics import EVERYONE
from edge_agent.core.randomness import seeded
from tests.tasks import Regression, linear_model

CODECS = {
    "auto": {},
    "none": {},
    "quantize": {"bits": 9},
    "subsample": {"fraction": 0.25},
    "low_rank": {"rank": 4},
    "top_k": {"fraction": 0.1},
    "qsgd": {"bits": 4},
}


def coded(problem, name, **training):
    tables = {
        "compression": {"name": name} | CODECS[name],
        "privacy": {"masking": name not in ("top_k", "qsgd")},
    }
    return problem.task(tables=tables, **training)


@pytest.mark.parametrize(
    ("name", "saving"), [("quantize", 3), ("subsample", 9), ("low_rank", 10), ("top_k", 6), ("qsgd", 7)]
)
def test_each_codec_learns_from_fewer_bytes(tmp_path, fleet_for, name, saving):
    problem = Regression(tmp_path, [400] * 4, features=200, outputs=150)
    problem.rate *= 2
    fleet = fleet_for(problem, coded(problem, name, rounds=12)).run()
    first, *_, last = problem.fedavg([range(4)] * 12)[1]
    assert first - fleet.rounds[-1].loss > (0.95 if name in ("quantize", "qsgd") else 0.5) * (first - last)
    assert fleet.rounds[-1].bytes_up < 4 * 4 * 30_150 / saving
    assert {row.attempts for row in fleet.rounds} == {1}


def test_top_k_carries_over_what_it_didnt_send(tmp_path, fleet_for):
    problem = Regression(tmp_path, [50] * 3, features=100, outputs=10)
    problem.rate /= 1000
    fleet = fleet_for(problem, coded(problem, "top_k", rounds=30)).run()
    expected = problem.fedavg([range(3)] * 30)[0]["weight"] - problem.start
    assert np.linalg.norm(fleet.weights["weight"] - problem.start - expected) < 0.25 * np.linalg.norm(
        expected
    )


@pytest.mark.parametrize("name", [*CODECS, "noised"])
@pytest.mark.parametrize("case", ["zero update", "one row each", "rows 1000 apart", "weights 1000 apart"])
def test_awkward_input_gives_a_finite_model_with_no_round_lost(tmp_path, fleet_for, name, case):
    rows = {"one row each": [1] * 3, "rows 1000 apart": [1, 1, 1000]}.get(case, [10] * 3)
    problem = Regression(tmp_path, rows, features=100, outputs=50)
    problem.rate /= 10
    if case == "zero update":
        for device in problem.devices:
            np.savez(device / "points.npz", x=np.zeros((5, 100), np.float32), y=np.zeros((5, 50), np.float32))
    if case == "weights 1000 apart":
        problem.start[0] *= 1000
        onnx.save(linear_model(problem.start), tmp_path / "model.onnx")
    noised = {"privacy": {"epsilon": 5}}
    task = problem.task(rounds=4, tables=noised) if name == "noised" else coded(problem, name, rounds=4)
    fleet = fleet_for(problem, task).run()
    assert [row.attempts for row in fleet.rounds] == [1] * 4
    assert all(np.isfinite(tensor).all() for tensor in fleet.weights.values())
    if name != "noised" and case == "zero update":
        np.testing.assert_allclose(fleet.weights["weight"], problem.start, atol=1e-12)
    elif name != "noised":
        assert fleet.rounds[-1].loss < fleet.rounds[0].loss


@pytest.mark.parametrize("budget", [8000, 20_000])
def test_no_device_uploads_more_than_the_budget(tmp_path, fleet_for, budget):
    problem = Regression(tmp_path, [300] * 5, features=400, outputs=100)
    fleet = fleet_for(
        problem, problem.task(rounds=8, tables={"compression": {"bytes_per_round": budget}})
    ).run()
    assert budget / 2 < max(entry.bytes_up for index in range(5) for entry in fleet.history(index)) <= budget
    losses = [row.loss for row in fleet.rounds]
    assert losses == sorted(losses, reverse=True)


def test_the_default_thins_an_update_of_low_rank_but_not_one_of_full_rank(tmp_path, fleet_for):
    problem = Regression(tmp_path, [300] * 3, features=300, outputs=200)
    problem.rate /= 100
    fleet = fleet_for(problem, problem.task(rounds=16))

    def teach(targets, rounds):
        for device, (x, _) in zip(problem.devices, problem.examples, strict=True):
            np.savez(device / "points.npz", x=x, y=np.float32(targets(x)))
        return fleet.run(lambda: fleet.task.round == rounds).rounds[-1].bytes_up / 3

    assert teach(lambda x: np.outer(x.sum(axis=1) / 17, np.ones(200)), 8) < 60_000 / 5
    assert teach(lambda x: x @ problem.truth.T, 16) > 60_000


def test_all_devices_of_a_round_hold_the_same_model_however_it_reached_them(tmp_path, fleet_for):
    problem = Regression(tmp_path, [100] * 9, features=400, outputs=100)
    fleet = fleet_for(problem, problem.task(rounds=14, devices_per_round=3, over_selection=1))
    for equipment in fleet.equipment:
        vars(equipment.workshop)["bench"] = type(equipment.workshop.bench)()
    for number in range(1, 15):
        held = fleet.weights["weight"]
        cohort = fleet.run(lambda number=number: fleet.task.round == number).cohorts()[-1]
        models = [fleet.equipment[index].workshop.held_model(fleet.task_id) for index in cohort]
        first, *others = (
            model.models({"weight": (100, 400), "bias": (100,)})[0]["weight"] for model in models
        )
        assert [other.tobytes() for other in others] == [first.tobytes()] * 2
        assert 0 < np.linalg.norm(first - held) < 0.03 * np.linalg.norm(held)
    assert len(np.unique(fleet.weights["weight"])) > 39_000


def test_a_returning_device_downloads_less_than_a_newcomer(tmp_path, fleet_for):
    problem = Regression(tmp_path, [100] * 3, features=1000, outputs=200)
    problem.rate /= 200
    fleet = fleet_for(problem, problem.task(rounds=6)).run()
    first, *_, last = (4 * 200_200 / entry.bytes_down for entry in fleet.history(0))
    assert first > 3.5
    assert last > 1.5 * first


@pytest.mark.parametrize("lost", [False, True])
def test_a_model_is_published_once_and_a_device_that_misses_it_asks_again(tmp_path, fleet_for, lost):
    problem = Regression(tmp_path, [10] * 5, features=1000, outputs=300)
    fleet = fleet_for(problem, problem.task(rounds=1, tables={"compression": {"name": "none"}}))
    published = []

    def watch(packets):
        shared = [each for each in packets if each[0].startswith(f"{EVERYONE}/")]
        published.extend(packet for _, packet in shared)
        return [each for each in packets if not (lost and each in shared[:1])]

    fleet.tamper = watch
    problem.assert_matches(fleet.run().weights, [range(5)])
    assert fleet.rounds[0].bytes_up < 5 * 6.1 * 300_300
    assert all(packet.startswith(PUBLICATION_MARK) for packet in published)
    assert 1_000_000 < sum(map(len, published)) < 1_250_000
    assert fleet.rounds[0].bytes_down == pytest.approx(
        sum(fleet.history(each)[0].bytes_down for each in range(5)), rel=0.05
    )
    assert (fleet.rounds[0].bytes_down > 5 * 1_500_000) == lost


@pytest.mark.parametrize("rounds", [3, 10])
def test_trying_a_sample_does_no_harm_to_a_regression_of_low_rank(tmp_path, fleet_for, rounds):
    problem = Regression(tmp_path, [1500] * 3, features=195, outputs=100)  # A little over 19 blocks.
    problem.rate *= 4
    problem.examples = [
        (x, np.outer(x.sum(axis=1) / 14, np.ones(100, np.float32))) for x, _ in problem.examples
    ]
    for device, (x, y) in zip(problem.devices, problem.examples, strict=True):
        np.savez(device / "points.npz", x=x, y=y)
    fleet = fleet_for(problem, problem.task(rounds=rounds)).run()
    assert [row.loss for row in fleet.rounds] == pytest.approx(
        problem.fedavg([range(3)] * rounds)[1], rel=0.03
    )
    assert (fleet.rounds[1].bytes_up < fleet.rounds[0].bytes_up / 2) == (rounds == 10)


@pytest.mark.parametrize(("rank", "pace"), [(1, 0.4), (8, 0.4), (1, 0.8)])
def test_a_regression_that_converges_fast_doesnt_fall_behind_for_the_sample(rank, pace):
    """Each round closes a share of the gap that differs by direction, as many local steps do."""
    random, entropy = np.random.default_rng(0), seeded(bytes(32))
    x = random.standard_normal((600, 300))
    curvatures, axes = np.linalg.eigh(x.T @ x / len(x))
    closes = axes * (1 - (1 - pace) ** curvatures) @ axes.T
    plain = gap = random.standard_normal((200, rank)) @ random.standard_normal((rank, 300))
    channel, sent = Automatic(0, gap.shape), []
    for _ in range(10):
        projection = channel.projection(entropy)
        sent.append(projection.apply(np.float32(gap @ closes).ravel()))
        gap, plain = gap - channel.lift(projection, sent[-1]).reshape(gap.shape), plain - plain @ closes
    assert sent[1].size < gap.size / 3
    assert np.square(gap).sum() == pytest.approx(np.square(plain).sum(), rel=0.03)


@pytest.mark.parametrize(("size", "devices", "width"), [(5000, 3, 6), (200_000, 16, 6), (5000, 400, 7)])
def test_none_sums_more_precisely_than_a_float32_holds(size, devices, width):
    updates = np.random.default_rng(0).standard_normal((devices, size), np.float32)
    bound = np.sqrt(devices * np.square(updates, dtype=float).sum())
    layout = Layout({"u": Precise([0], size).codec(size, devices, bound, seeded(bytes(32)))})
    total = sum(layout.encode({"u": update}, seeded(bytes(32)))[0] for update in updates)
    found, exact = layout.codecs["u"].decode(layout.split([total])["u"], devices), updates.sum(0, float)
    assert np.linalg.norm(found - exact) < np.linalg.norm(np.float32(exact) - exact)
    assert layout.packed_bytes == width * size
