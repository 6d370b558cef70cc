import os
import signal

import numpy as np
import pytest
from distributed import LocalCluster

from coordinator import Population
from coordinator.cluster import ClusterPool
from coordinator.sharded_masks import ShardedMasks
from edge_agent.core.errors import EdgefedError
from edge_agent.core.masking.ring import Mask, apply_masks
from tests.rounds.memory_fleet import MemoryFleet
from tests.simulation.runs import run
from tests.simulation.test_population import rows_of
from tests.tasks import Regression


@pytest.fixture(scope="module")
def dask():
    """A worker that dies is started again."""
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        yield cluster


@pytest.fixture
def address(dask):
    dask.wait_for_workers(2)
    return dask.scheduler_address


@pytest.fixture
def pool(address):
    pool = ClusterPool(address, patience=0)
    yield pool
    pool.close()


def test_a_seeded_run_is_the_same_on_a_cluster_that_loses_a_worker(address, tmp_path, caplog):
    problem, fuse, own = Regression(tmp_path, [5] * 4), tmp_path / "fuse", os.getpid()
    fuse.touch()

    def build(device):
        """The worker that builds the tenth device's rows dies."""
        if os.getpid() != own:
            with fuse.open("ab") as file:
                file.write(b".")
                file.flush()
                if file.tell() == 10:
                    os.kill(os.getpid(), signal.SIGKILL)
        return rows_of(device)

    task = problem.task(rounds=4, tables={"strategy": {"name": "scaffold"}})
    local = run(problem, task, Population(12, build)).fingerprint
    assert run(problem, task, Population(12, build), cluster=address).fingerprint == local
    assert "A worker was lost" in caplog.text


def test_masks_summed_in_shards_are_those_summed_in_one_place_even_if_a_worker_dies(pool):
    masks = [Mask(bytes([seed]) * 32, (-1) ** seed) for seed in range(5)]
    expected, first, second = ([np.arange(1000, dtype="<u2"), np.ones(3, "<u8")] for _ in range(3))
    apply_masks(expected, masks)
    ShardedMasks(pool, worth_sending=0)(first, masks)
    os.kill(pool.workers[0].submit(os.getpid).result(), signal.SIGKILL)
    ShardedMasks(pool, worth_sending=0)(second, masks)
    np.testing.assert_equal([first, second], [expected, expected])


def test_rounds_are_unmasked_on_the_cluster_and_go_on_without_it(pool, tmp_path, caplog):
    problem = Regression(tmp_path, [5] * 4)
    with MemoryFleet(
        tmp_path / "home", problem.devices, problem.task(tables={"compression": {"name": "none"}})
    ) as fleet:
        fleet.restart_coordinator(masker=ShardedMasks(pool, worth_sending=0))
        fleet.run(lambda: fleet.task.round == 2)
        assert "removing masks itself" not in caplog.text
        pool.close()
        fleet.run()
        assert "removing masks itself" in caplog.text
        problem.assert_matches(fleet.weights, [range(4)] * 3)


def test_an_address_that_is_no_scheduler_is_named():
    with pytest.raises(EdgefedError, match="No Dask scheduler answers at nonsense://"):
        ClusterPool("nonsense://127.0.0.1:1", patience=0)
