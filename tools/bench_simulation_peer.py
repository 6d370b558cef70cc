"""The peers' side of bench_simulation.py: FedAvg in Flower's simulation runtime, or in pfl-research.

It runs in the peer's environment, on the folder that the benchmark prepares, and writes its outcome there.
Data stays in memory as tensors, with no DataLoader and no evaluation between rounds.
"""

import json
import sys
import time
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch.nn.functional import cross_entropy


def load_model(folder: Path) -> torch.nn.Module:
    return torch.load(folder / "module.pt", weights_only=False)


def load_rows(path: Path) -> tuple[torch.Tensor, torch.Tensor]:
    with np.load(path) as rows:
        return torch.from_numpy(rows["x"]), torch.from_numpy(rows["y"])


def devices_in(folder: Path) -> list[Path]:
    return sorted(folder.glob("devices/*/rows.npz"))


def finish(folder: Path, module: torch.nn.Module, finished: list[float]) -> None:
    x, y = load_rows(folder / "test.npz")
    with torch.no_grad():
        accuracy = (module(x).argmax(dim=1) == y).float().mean().item()
    (folder / "outcome.json").write_text(json.dumps({"finished": finished, "accuracy": accuracy}))


def run_pfl(folder: Path, settings: dict) -> None:
    from pfl.aggregate.simulate import SimulatedBackend
    from pfl.algorithm import FederatedAveraging, NNAlgorithmParams
    from pfl.callback.base import TrainingProcessCallback
    from pfl.data import FederatedDataset, get_user_sampler
    from pfl.data.dataset import Dataset
    from pfl.hyperparam import NNEvalHyperParams, NNTrainHyperParams
    from pfl.internal.ops import pytorch_ops
    from pfl.metrics import Metrics
    from pfl.model.pytorch import PyTorchModel

    module, rows, finished = load_model(folder), list(map(load_rows, devices_in(folder))), []
    module.loss = lambda x, y, eval=False: cross_entropy(module(x), y)
    module.metrics = lambda x, y, eval=False: {}

    def dataset(device: int) -> Dataset:
        order = torch.randperm(len(rows[device][1]))
        return Dataset([values[order] for values in rows[device]])

    class Timing(TrainingProcessCallback):
        def after_central_iteration(self, aggregate_metrics, model, *, central_iteration):
            finished.append(time.time())
            return False, Metrics()

    FederatedAveraging().run(
        NNAlgorithmParams(
            central_num_iterations=settings["rounds"],
            evaluation_frequency=10**9,
            train_cohort_size=settings["devices_per_round"],
            val_cohort_size=None,
        ),
        SimulatedBackend(FederatedDataset(dataset, get_user_sampler("random", list(range(len(rows))))), None),
        PyTorchModel(module, torch.optim.SGD, torch.optim.SGD(module.parameters(), lr=1)),
        NNTrainHyperParams(
            local_learning_rate=settings["learning_rate"],
            local_num_epochs=settings["epochs"],
            local_batch_size=settings["batch_size"],
        ),
        NNEvalHyperParams(local_batch_size=None),
        callbacks=[Timing()],
        send_metrics_to_platform=False,
    )
    if pytorch_ops.distributed.global_rank == 0:
        finish(folder, module, finished)
    torch.distributed.barrier()  # Gloo may abort in a process that exits before the others.
    torch.distributed.destroy_process_group()


cached_model, cached_rows, cached_devices = map(cache, (load_model, load_rows, devices_in))


def train_for_flower(folder: Path, settings: dict, device: int, parameters: list) -> tuple[list, int, dict]:
    module, (x, y) = cached_model(folder), cached_rows(cached_devices(folder)[device])
    set_parameters(module, parameters)
    optimizer = torch.optim.SGD(module.parameters(), lr=settings["learning_rate"])
    for _ in range(settings["epochs"]):
        for batch in torch.randperm(len(y)).split(settings["batch_size"]):
            optimizer.zero_grad()
            cross_entropy(module(x[batch]), y[batch]).backward()
            optimizer.step()
    return [tensor.numpy() for tensor in module.state_dict().values()], len(y), {}


def set_parameters(module: torch.nn.Module, arrays: list) -> None:
    for tensor, array in zip(module.state_dict().values(), arrays, strict=True):
        tensor.copy_(torch.from_numpy(array))


def run_flower(folder: Path, settings: dict) -> None:
    # Imported by name, so that each of Ray's actors keeps its caches from call to call.
    from bench_simulation_peer import train_for_flower
    from flwr.client import ClientApp, NumPyClient
    from flwr.common import ndarrays_to_parameters, parameters_to_ndarrays
    from flwr.server import ServerApp, ServerAppComponents, ServerConfig
    from flwr.server.strategy import FedAvg
    from flwr.simulation import run_simulation

    module, devices, finished = load_model(folder), len(devices_in(folder)), []

    class Client(NumPyClient):
        def __init__(self, device: int) -> None:
            self.device = device

        def fit(self, parameters, config):
            return train_for_flower(folder, settings, self.device, parameters)

    class Timing(FedAvg):
        def aggregate_fit(self, server_round, results, failures):
            assert len(results) == settings["devices_per_round"], failures
            parameters, metrics = super().aggregate_fit(server_round, results, failures)
            finished.append(time.time())
            if server_round == settings["rounds"]:
                set_parameters(module, parameters_to_ndarrays(parameters))
                finish(folder, module, finished)
            return parameters, metrics

    strategy = Timing(
        fraction_fit=0,
        fraction_evaluate=0,
        min_fit_clients=settings["devices_per_round"],
        min_available_clients=devices,
        initial_parameters=ndarrays_to_parameters(
            [tensor.numpy() for tensor in module.state_dict().values()]
        ),
    )
    components = ServerAppComponents(strategy=strategy, config=ServerConfig(settings["rounds"]))
    run_simulation(
        ServerApp(server_fn=lambda context: components),
        ClientApp(client_fn=lambda context: Client(context.node_config["partition-id"]).to_client()),
        devices,
        backend_config={
            "client_resources": {"num_cpus": 1, "num_gpus": 0},
            "init_args": {"num_cpus": settings["cores"]},
        },
    )


if __name__ == "__main__":
    peer, place = sys.argv[1], Path(sys.argv[2])
    {"pfl": run_pfl, "flower": run_flower}[peer](place, json.loads((place / "settings.json").read_text()))
