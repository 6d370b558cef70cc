import numpy as np
import onnx
import pytest

from coordinator.overview import list_devices, list_installs, list_releases
from coordinator.release import Gate, ReleaseSettings
from coordinator.releases.publishing import choose_gate, publish
from coordinator.store.files import keep_only, put_file
from coordinator.store.tables import State
from edge_agent.core.data_spec import DataSpec
from edge_agent.core.errors import EdgefedError, Reason, SitOut
from edge_agent.core.protocol.blobs import PIECE_BYTES
from edge_agent.core.protocol.offers import Offer
from edge_agent.device import installer
from edge_agent.state import shelf
from tests.tasks import Regression, linear_model


class Shipping:
    """A fleet on which version 1 of "line" is out. `better` and `shuffled` could follow it."""

    def __init__(self, tmp_path, fleet_for, devices, **sizes):
        problem = self.problem = Regression(tmp_path, [20] * devices, **sizes)
        self.fleet = fleet_for(problem, problem.task(devices_per_round=3), submit=False).idle(1)
        self.releases = self.fleet.store.releases
        self.first, self.better = (
            linear_model(share * problem.truth).SerializeToString() for share in (0.8, 1)
        )
        self.shuffled = linear_model(np.roll(problem.truth, 1)).SerializeToString()
        self.release(self.first, stages=(100,), soak=0)
        assert self.finish().state == State.FINISHED

    def release(
        self, model, *, stages=(5, 25, 100), soak=5, labels=(), data="points", tolerance=0.05, timeout=3600
    ):
        settings = ReleaseSettings(stages, soak, labels, Gate(DataSpec(data), "mse", tolerance, timeout))
        self.release_as("line", model, settings)

    def release_as(self, name, model, settings):
        self._id = publish(self.fleet.store, name, model, settings).id

    @property
    def row(self):
        return self.releases.get(self._id)

    def finish(self):
        self.fleet.run(lambda: self.row.state != State.RUNNING, seconds=600).idle(1)
        return self.row

    def until_soaking(self, stage):
        self.fleet.run(lambda: (self.row.stage, self.row.detail[:7]) == (stage, "soaking"), seconds=600)

    def holders(self, model):
        paths = [equipment.shelf.path("line") for equipment in self.fleet.equipment]
        return {
            index
            for index, path in enumerate(paths)
            if (path.read_bytes() if path.exists() else None) == model
        }

    def history(self, kind):
        return [
            [entry for entry in self.fleet.history(index) if entry.kind == kind]
            for index in range(len(self.fleet.devices))
        ]


@pytest.fixture
def shipping(tmp_path, fleet_for):
    return lambda devices, **sizes: Shipping(tmp_path, fleet_for, devices, **sizes)


def test_a_good_model_reaches_100_devices_through_nested_stages(shipping):
    ship, stages = shipping(100), []
    ship.release(ship.better)
    for stage in range(3):
        ship.until_soaking(stage)
        stages.append(ship.holders(ship.better))
    assert [len(stage) for stage in stages] == [5, 25, 100]
    assert stages[0] < stages[1]
    assert ship.finish().state == State.FINISHED
    assert [gate.devices for gate in ship.releases.gates(ship.row.id)] == [5, 20, 50]
    assert max(map(len, ship.history("comparison"))) == 1
    assert sum(row["version"] == 2 for row in list_installs(ship.fleet.store, "line")) == 100


def test_a_shuffled_model_never_passes_the_first_stage_of_100_devices_and_is_rolled_back(shipping):
    ship = shipping(100)
    ship.release(ship.shuffled)
    row = ship.finish()
    assert (row.state, row.stage, len(ship.holders(ship.first))) == (State.ROLLED_BACK, 0, 100)
    assert "its loss is" in row.detail
    returned = [entries for entries in ship.history("install") if len(entries) > 1]
    assert [[entry.round for entry in entries] for entries in returned] == [[1, 2, 1]] * 5
    assert all(entries[-1].bytes_down == 0 for entries in returned)


@pytest.mark.parametrize(("model", "state"), [("better", State.FINISHED), ("shuffled", State.ROLLED_BACK)])
def test_a_fleet_of_three_borrows_two_devices_that_score_without_installing(shipping, model, state):
    ship = shipping(3)
    ship.release(getattr(ship, model))
    ship.fleet.run(lambda: ship.releases.gates(ship.row.id))
    assert sum(len(entries) > 1 for entries in ship.history("install")) == 1
    (gate,) = ship.releases.gates(ship.row.id)
    x, y = (np.concatenate(part) for part in zip(*ship.problem.examples, strict=True))
    assert gate.sums[0] / gate.examples == pytest.approx(
        np.mean((x @ (0.8 * ship.problem.truth).T - y) ** 2), rel=1e-4
    )
    assert ship.finish().state == state
    assert len(ship.holders(ship.better if model == "better" else ship.first)) == 3


def test_a_model_that_overflows_on_real_data_fails_the_gate(shipping):
    ship = shipping(3)
    ship.release(linear_model(np.full((2, 8), 1e25)).SerializeToString())
    assert "NaN or infinity" in ship.finish().detail


def test_a_gate_that_no_device_can_score_rolls_back_and_says_why(shipping):
    ship = shipping(3)
    ship.release(ship.better, data="absent")
    assert "no_dataset" in ship.finish().detail
    assert len(ship.holders(ship.first)) == 3


def test_a_gate_that_stays_short_of_devices_rolls_back_in_the_end(shipping):
    ship = shipping(3)
    ship.fleet.conditions[0].blockers = ("charging",)
    ship.release(ship.better, timeout=30)
    assert "on battery" in ship.finish().detail
    assert len(ship.holders(ship.first)) == 3


def test_the_gate_compares_with_what_the_chosen_devices_have(shipping):
    ship = shipping(6)
    for index, device in enumerate(ship.fleet.devices):
        ship.fleet.store.devices.relabel(device.id, add=["ab"[index // 3]], remove=[])
    poor, mediocre = (linear_model(share * ship.problem.truth).SerializeToString() for share in (-5, -1))
    ship.release(poor, labels=("a",), tolerance=1e6)
    assert ship.finish().state == State.FINISHED
    ship.release(mediocre, labels=("b",))
    assert ship.finish().state == State.ROLLED_BACK
    ship.release(ship.shuffled, stages=(100,), tolerance=1e6)
    ship.finish()
    ship.releases.roll_back(ship.row, "by hand")
    ship.fleet.idle(2).store.devices.relabel(ship.fleet.devices[5].id, add=["a"], remove=[])
    ship.fleet.idle(2)
    assert ship.holders(poor) == {0, 1, 2, 5}


def test_a_lost_model_or_a_damaged_receipt_is_made_good(shipping):
    ship = shipping(3)
    ship.fleet.equipment[0].shelf.path("line").unlink()
    (ship.fleet.home.path / "models-1/.shelf/line.receipt").write_bytes(b"")
    for index in (0, 1):
        ship.fleet.restart(index)
    ship.fleet.idle(2)
    assert [device["models"] for device in list_devices(ship.fleet.store)] == [{"line": 1}] * 3
    assert len(ship.holders(ship.first)) == 3


def test_a_missing_release_file_pauses_that_release_alone(shipping):
    ship = shipping(3)
    ship.release(ship.better)
    with ship.fleet.store.sessions.begin() as session:
        keep_only(session, ship.row.id, set())
    assert (ship.finish().state, "backup" in ship.row.detail) == (State.PAUSED, True)


def test_an_offline_device_catches_up_with_a_release_and_with_a_rollback(shipping):
    ship = shipping(5)
    ship.fleet.kill(0)
    ship.release(ship.better)
    assert ship.finish().state == State.FINISHED
    ship.fleet.restart(0)
    ship.fleet.idle(2)
    assert len(ship.holders(ship.better)) == 5
    ship.fleet.kill(0)
    ship.releases.roll_back(ship.row, "by hand")
    ship.fleet.idle(2)
    assert ship.holders(ship.better) == {0}
    ship.fleet.restart(0)
    ship.fleet.idle(2)
    assert len(ship.holders(ship.first)) == 5


def test_rolling_back_a_first_release_withdraws_it(shipping):
    ship = shipping(3)
    ship.releases.roll_back(ship.row, "by hand")
    ship.fleet.idle(2)
    assert len(ship.holders(None)) == 3


def test_a_paused_release_stays_put_until_it_is_promoted(shipping):
    ship = shipping(8)
    ship.release(ship.better, stages=(25, 100))
    ship.until_soaking(0)
    ship.releases.change(ship.row, state=State.PAUSED)
    ship.fleet.idle(60)
    assert len(ship.holders(ship.better)) == 2
    ship.releases.advance(ship.row)
    assert (ship.finish().state, len(ship.holders(ship.better))) == (State.FINISHED, 8)


def test_a_release_goes_only_to_its_labels(shipping):
    ship = shipping(6)
    for device in ship.fleet.devices[:3]:
        ship.fleet.store.devices.relabel(device.id, add=["north"], remove=[])
    ship.release(ship.better, labels=("north",))
    assert (ship.finish().state, ship.holders(ship.better)) == (State.FINISHED, {0, 1, 2})
    assert ship.history("comparison")[3:] == [[]] * 3


@pytest.mark.parametrize("model", ["better", "shuffled"])
def test_a_coordinator_restarted_again_and_again_carries_on(shipping, model):
    ship = shipping(8)
    ship.release(getattr(ship, model))
    for _ in range(12):
        ship.fleet.idle(3.6)
        ship.fleet.restart_coordinator()
    assert ship.finish().state == (State.FINISHED if model == "better" else State.ROLLED_BACK)
    ship.fleet.idle(5)
    assert len(ship.holders(ship.better if model == "better" else ship.first)) == 8


def test_a_download_waits_for_the_network_but_not_for_power_and_resumes_after_a_kill(shipping):
    ship = shipping(3, features=2000, outputs=400)
    ship.fleet.conditions[0].blockers, ship.fleet.conditions[1].blockers = ("network",), ("charging",)
    ship.release(ship.better, stages=(100,))
    ship.fleet.idle(10)
    assert ship.holders(ship.better) == {1, 2}
    ship.fleet.conditions[0].blockers = ()
    ship.fleet.run(lambda: ship.history("install")[0][-1].bytes_down >= 2 * PIECE_BYTES, seconds=100)
    ship.fleet.restart(0)
    ship.fleet.idle(5)
    assert ship.holders(ship.better) == {0, 1, 2}
    assert 0 < ship.history("install")[0][-1].bytes_down < len(ship.better) - 2 * PIECE_BYTES


class Killed(BaseException):
    pass


@pytest.mark.parametrize("after", [False, True])
@pytest.mark.parametrize("write", range(4))
def test_an_agent_killed_at_any_write_of_an_install_has_a_whole_model_and_goes_on(
    shipping, monkeypatch, write, after
):
    ship, writes, real = shipping(3), iter(range(99)), shelf.write_atomically

    def write_or_die(path, data):
        fatal = "models-0" in str(path) and next(writes) == write
        if after or not fatal:
            real(path, data)
        if fatal:
            raise Killed

    monkeypatch.setattr(shelf, "write_atomically", write_or_die)
    ship.release(ship.better, stages=(100,))
    with pytest.raises(Killed):
        ship.fleet.idle(10)
    assert ship.fleet.equipment[0].shelf.load("line")[0] in (ship.first, ship.better)
    ship.fleet.restart(0)
    assert (ship.finish().state, len(ship.holders(ship.better))) == (State.FINISHED, 3)
    ship.releases.roll_back(ship.row, "by hand")
    ship.fleet.idle(2)
    assert len(ship.holders(ship.first)) == 3


@pytest.mark.parametrize(
    "damage",
    [lambda data: data[:-9] + bytes(9), lambda data: data[: len(data) // 2]],
    ids=["tampered", "truncated"],
)
def test_a_damaged_release_leaves_devices_on_their_working_model(shipping, damage):
    ship = shipping(3)
    ship.release(ship.better, stages=(100,))
    store, file = ship.fleet.store, (ship.row.id, "model.onnx.zst")
    with store.sessions.begin() as session:
        put_file(session, *file, damage(store.files.read(*file)))
    ship.fleet.idle(30)
    assert len(ship.holders(ship.first)) == 3
    assert ship.row.state != State.FINISHED


def test_a_replayed_or_unsigned_offer_changes_nothing(shipping):
    ship = shipping(3)
    old = ship.row
    ship.release(ship.better, stages=(100,))
    ship.finish()
    coordinator = ship.fleet.network.coordinator
    edition = coordinator._distributor._versions["line"][0].edition
    for peer in coordinator._switchboard.peers.values():
        coordinator._switchboard.send(peer, coordinator._signatory.sign(Offer("line", old.sequence, edition)))
        coordinator._switchboard.send(peer, Offer("line", 2**60, edition))
    ship.fleet.idle(5)
    assert len(ship.holders(ship.better)) == 3


def test_a_model_that_fails_its_test_run_is_never_swapped_in_and_is_rolled_back(shipping, monkeypatch):
    def fail(_):
        raise SitOut(Reason.BAD_PLAN, "This runtime is too old.")

    ship = shipping(3)
    ship.release(ship.better)
    monkeypatch.setattr(installer.InferenceModel, "try_out", fail)
    assert "test run" in ship.finish().detail
    assert len(ship.holders(ship.first)) == 3


@pytest.mark.parametrize(
    ("name", "model", "cure"),
    [
        ("line", b"rubbish", "not a valid ONNX"),
        ("line", linear_model(np.ones((2, 9))).SerializeToString(), "--new-interface"),
        ("line", linear_model(np.ones((2, 8))).SerializeToString(), "--no-gate"),
        ("../line", b"", "A name must be"),
        ("#", b"", "A name must be"),
        ("LINE", b"", "can't tell"),
    ],
    ids=range(6),
)
def test_a_bad_release_is_refused_with_its_cure(shipping, name, model, cure):
    ship = shipping(3)
    with pytest.raises(EdgefedError, match=cure):
        publish(ship.fleet.store, name, model, ReleaseSettings((100,), 0))
    assert len(ship.releases.all()) == 1


def negative_loss(weight):
    """It takes the labels as a second input, and outputs its squared error less 1,000."""
    model = onnx.parser.parse_model(
        """<ir_version: 10, opset_import: ["": 21]>
        model (float[n, 8] x, float[n, 2] y) => (float[n, 2] loss) <float shift = {1000}>
        { z = Gemm<transB = 1>(x, w) d = Sub(z, y) squares = Mul(d, d) loss = Sub(squares, shift) }"""
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.float32(weight), "w"))
    return model.SerializeToString()


def test_a_model_that_outputs_its_own_loss_is_gated_by_it(shipping):
    ship, outcomes = shipping(3), []
    settings = ReleaseSettings((100,), 0, gate=Gate(DataSpec("points"), "model", 0.05, 3600))
    for share in (0.9, 1, 20):
        ship.release_as("own", negative_loss(share * ship.problem.truth), settings)
        outcomes.append(ship.finish().state)
    assert outcomes == [State.FINISHED, State.FINISHED, State.ROLLED_BACK]
    assert "its loss is" in ship.row.detail


def test_a_gate_takes_its_tasks_ignored_label(tmp_path, fleet_for):
    problem = Regression(tmp_path, [20] * 3)
    for folder, (x, y) in zip(problem.devices, problem.examples, strict=True):
        np.savez(folder / "points.npz", x=x, y=np.where(np.arange(20) % 2, y.argmax(axis=1), -1))
    model = {"file": "model.onnx", "loss": "cross_entropy"}
    fleet = fleet_for(problem, problem.task(rounds=1, ignored_label=-1, tables={"model": model})).run()
    unset = dict.fromkeys(("data", "loss", "features", "target", "classes", "ignored_label"))
    gate = choose_gate(fleet.store, task="line", tolerance=0.05, gate_timeout=60, **unset)
    for weight in (problem.truth, problem.truth):
        publish(
            fleet.store,
            "line",
            linear_model(weight).SerializeToString(),
            ReleaseSettings((100,), 0, gate=gate),
        )
        fleet.run(lambda: fleet.store.releases.all()[-1].state != State.RUNNING, seconds=600)
    assert list_releases(fleet.store)[-1]["gate"]["candidate_accuracy"] == 1
