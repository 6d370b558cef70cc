"""A fleet in memory whose devices each hold log.csv, with one query submitted."""

import json
from dataclasses import replace

from coordinator.overview import summarise
from tests.rounds.memory_fleet import MemoryFleet

EXACT = {"epsilon": float("inf")}
AGES = {"kind": "histogram", "column": "age", "bins": [20, 40, 60]}


def ages(*values):
    """A device's file for each value."""
    return [f"age\n{value}\n" for value in values]


def write_devices(folder, files):
    devices = [folder / f"device-{index:03}" for index in range(len(files))]
    for device, text in zip(devices, files, strict=True):
        device.mkdir(parents=True)
        (device / "log.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return devices


def write_query(path, **keys):
    tables = {"data": {"name": "log"}, "privacy": {}, "query": keys}
    if "epsilon" in keys:
        tables["privacy"]["epsilon"] = keys.pop("epsilon")
    lines = ['name = "asked"']
    for table, values in tables.items():
        lines += [f"[{table}]", *(f"{key} = {json.dumps(value)}" for key, value in values.items())]
    path.write_text("\n".join(lines).replace("Infinity", "inf").replace("NaN", "nan"))
    return path


class QueryFleet(MemoryFleet):
    def __init__(self, folder, files, **keys):
        self.folders = write_devices(folder / "data", files)
        super().__init__(folder / "home", self.folders, write_query(folder / "query.toml", **keys))

    @property
    def result(self):
        return summarise(self.store, self.task_id)

    def set_policy(self, index, **rules):
        workshop = self.equipment[index].workshop
        workshop = replace(workshop, policy=replace(workshop.policy, **rules))
        self.equipment[index] = replace(self.equipment[index], workshop=workshop)
        self.restart(index)

    def only(self, indices):
        """Makes these devices eligible, and no others."""
        for index, conditions in enumerate(self.conditions):
            conditions.blockers = () if index in indices else ("charging",)
        for device in self.alive:
            self._crowd.wake(device)
        return self

    def answers(self):
        """How often each device has contributed, by its own account."""
        histories = map(self.history, range(len(self.devices)))
        return [sum(entry.outcome == "contributed" for entry in history) for history in histories]

    def charges(self):
        return [sum(entry.rho for entry in self.history(index)) for index in range(len(self.devices))]
