"""The onnxruntime-training side of bench_step.py: for each line read, trains one pass and prints its cost."""

import json
import logging
import os
import sys
import time
from pathlib import Path

import numpy as np
import onnx


def main(folder: Path, batch_size: int, learning_rate: float) -> None:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    os.chdir(folder)  # It writes temporary files where it runs.
    import onnxruntime
    from onnxruntime.training import api, artifacts

    logging.disable(logging.WARNING)
    onnxruntime.set_default_logger_severity(3)
    model = onnx.load("model.onnx")
    artifacts.generate_artifacts(
        model,
        requires_grad=[tensor.name for tensor in model.graph.initializer],
        loss=artifacts.LossType.CrossEntropyLoss,
        optimizer=artifacts.OptimType.SGD,
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    state = api.CheckpointState.load_checkpoint("checkpoint")
    module = api.Module("training_model.onnx", state, session_options=options)
    optimizer = api.Optimizer("optimizer_model.onnx", module)
    optimizer.set_learning_rate(learning_rate)
    module.train()

    def step(features: np.ndarray, labels: np.ndarray) -> float:
        loss = module(features, labels)
        optimizer.step()
        module.lazy_reset_grad()
        return float(loss)

    data = np.load("data.npz")
    batches = list(zip(*(np.split(data[name], len(data["y"]) // batch_size) for name in "xy"), strict=True))
    for _ in sys.stdin:
        start = time.process_time()
        loss = sum(step(*batch) for batch in batches) / len(batches)
        print(json.dumps([time.process_time() - start, loss]), flush=True)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3]))
