"""Flower's side of bench_masking.py: the CPU seconds of one SecAgg+ client, without training or transport.

It runs in Flower's environment. The settings are the defaults of Flower's SecAggPlusWorkflow.
"""

import sys
import time
from importlib import import_module

import numpy as np
from flwr.common import ndarrays_to_parameters
from flwr.common.secure_aggregation.secaggplus_constants import Key

secagg = import_module("flwr.client.mod.secure_aggregation.secaggplus_mod")


def client_seconds(values: int, shares: int, threshold: int) -> float:
    settings = {
        Key.SAMPLE_NUMBER: 100,
        Key.SHARE_NUMBER: shares,
        Key.THRESHOLD: threshold,
        Key.CLIPPING_RANGE: 8.0,
        Key.TARGET_RANGE: 2**22,
        Key.MOD_RANGE: 2**32,
        Key.MAX_WEIGHT: 1000.0,
    }
    spent = 0.0

    def timed(stage, *arguments):
        nonlocal spent
        began = time.process_time()
        result = stage(state, *arguments)
        spent += time.process_time() - began
        return result

    state, peers = secagg.SecAggPlusState(nid=0), list(range(1, shares))
    keys = {"0": list(timed(secagg._setup, settings).values())}
    keys |= {str(peer): list(secagg._setup(secagg.SecAggPlusState(), settings).values()) for peer in peers}
    timed(secagg._share_keys, keys)
    # The peers' shares stand in as copies of the client's own, which cost the same to open.
    own = (state.rd_seed_share_dict[0], state.sk1_share_dict[0])
    sealed = [
        secagg.encrypt(state.ss2_dict[peer], secagg.share_keys_plaintext_concat(peer, 0, *own))
        for peer in peers
    ]
    update = ndarrays_to_parameters([np.random.default_rng(0).standard_normal(values, np.float32)])
    timed(secagg._collect_masked_vectors, {Key.CIPHERTEXT_LIST: sealed, Key.SOURCE_LIST: peers}, 600, update)
    gone = shares // 10
    timed(secagg._unmask, {Key.ACTIVE_NODE_ID_LIST: [0, *peers[gone:]], Key.DEAD_NODE_ID_LIST: peers[:gone]})
    return spent


if __name__ == "__main__":
    print(min(client_seconds(*map(int, sys.argv[1:])) for _ in range(3)))
