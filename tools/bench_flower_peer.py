"""Flower's side of the benchmarks: a FedAvg server or a torch client over gRPC, with no evaluation.

It runs in Flower's environment, and reports to the benchmark in lines of JSON.
"""

import json
import runpy
import sys
import time
from pathlib import Path

import numpy as np


def report(**facts: float) -> None:
    print(json.dumps(facts), flush=True)


def size(parameters) -> int:
    return sum(map(len, parameters.tensors))


def serve(port: str, folder: str, devices: str, rounds: str) -> None:
    from flwr.common import ndarrays_to_parameters
    from flwr.server import ServerConfig, start_server
    from flwr.server.strategy import FedAvg

    initial = dict(np.load(Path(folder, "initial.npz")))

    class Reporting(FedAvg):
        def initialize_parameters(self, client_manager):
            report()
            input()
            return ndarrays_to_parameters([initial[name] for name in sorted(initial)])

        def configure_fit(self, server_round, parameters, client_manager):
            self.bytes_down = size(parameters) * int(devices)
            return super().configure_fit(server_round, parameters, client_manager)

        def aggregate_fit(self, server_round, results, failures):
            if failures:
                sys.exit(f"Clients failed: {failures}")
            parameters, metrics = super().aggregate_fit(server_round, results, failures)
            bytes_up = sum(size(result.parameters) for _, result in results)
            report(finished=time.time(), devices=len(results), bytes_up=bytes_up, bytes_down=self.bytes_down)
            if server_round == int(rounds):
                save_and_stay(parameters, sorted(initial), Path(folder, "final.npz"))
            return parameters, metrics

    strategy = Reporting(
        fraction_evaluate=0, min_fit_clients=int(devices), min_available_clients=int(devices)
    )
    start_server(server_address=f"127.0.0.1:{port}", config=ServerConfig(int(rounds)), strategy=strategy)


def save_and_stay(parameters, names: list[str], path: Path) -> None:
    """The clients stay connected, so that they can still be measured."""
    from flwr.common import parameters_to_ndarrays

    np.savez(path, **dict(zip(names, parameters_to_ndarrays(parameters), strict=True)))
    report()
    input()


def take_part(port: str, model: str, data: str, epochs: str, batch_size: str, learning_rate: str) -> None:
    import torch
    from flwr.client import NumPyClient, start_client

    torch.set_num_threads(1)
    module = runpy.run_path(model)["build"]()
    tensors = [tensor for _, tensor in sorted(module.state_dict().items())]
    optimizer = torch.optim.SGD(module.parameters(), lr=float(learning_rate))
    with np.load(data) as rows:
        x, y = torch.from_numpy(rows["x"]), torch.from_numpy(rows["y"])

    class Client(NumPyClient):
        """The model, optimizer and data stay in memory, and there is no DataLoader to slow it."""

        def fit(self, parameters, config):
            for tensor, array in zip(tensors, parameters, strict=True):
                tensor.copy_(torch.from_numpy(array))
            for _ in range(int(epochs)):
                for batch in torch.randperm(len(y)).split(int(batch_size)):
                    optimizer.zero_grad()
                    torch.nn.functional.cross_entropy(module(x[batch]), y[batch]).backward()
                    optimizer.step()
            return [tensor.numpy() for tensor in tensors], len(y), {}

    report()
    start_client(server_address=f"127.0.0.1:{port}", client=Client().to_client(), insecure=True)


if __name__ == "__main__":
    {"server": serve, "client": take_part}[sys.argv[1]](*sys.argv[2:])
