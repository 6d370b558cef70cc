"""A cluster that fails in any way costs time, and never a sum."""

from concurrent.futures import Future
from types import SimpleNamespace

import numpy as np
import pytest

from coordinator import cluster, sharded_masks
from coordinator.pool import LocalPool
from coordinator.sharded_masks import ShardedMasks
from edge_agent.core.masking.ring import Mask, apply_masks


def hanging(*_):
    return Future()


def out_of_memory(*_):
    (future := Future()).set_exception(MemoryError())
    return future


@pytest.mark.parametrize("fault", [hanging, out_of_memory])
@pytest.mark.parametrize("replacement_works", [True, False])
def test_each_mask_is_applied_once_whatever_the_workers_do(monkeypatch, caplog, fault, replacement_works):
    monkeypatch.setattr(sharded_masks, "LEAST_WAIT", 0)
    (sound,), faulty = LocalPool(1).workers, SimpleNamespace(submit=fault)
    workers = [faulty, sound, faulty]

    def replace(index):
        workers[index] = sound if replacement_works or index else faulty

    masks = [Mask(bytes([seed]) * 32, (-1) ** seed) for seed in range(7)]
    expected, sharded = [np.arange(100, dtype="<u4")], [np.arange(100, dtype="<u4")]
    apply_masks(expected, masks)
    ShardedMasks(SimpleNamespace(workers=workers, replace=replace), worth_sending=0)(sharded, masks)
    np.testing.assert_equal(sharded, expected)
    assert ("removing masks itself" in caplog.text) != replacement_works


def test_a_worker_that_hangs_is_replaced_by_another_though_it_is_still_listed(monkeypatch):
    def nthreads(*, callback_timeout):
        """A scheduler that hangs would block a call without it for ever."""
        return {"a": 1, "b": 1}

    client = SimpleNamespace(status="running", nthreads=nthreads, run=lambda *_, **__: {})
    monkeypatch.setattr(cluster, "Client", lambda *_, **__: client)
    pool = cluster.ClusterPool("tcp://127.0.0.1:1", patience=0)
    pool.replace(0)
    assert pool._places == ["b", "b"]
