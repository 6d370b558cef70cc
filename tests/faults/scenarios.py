"""The tasks that the simulation runs, each set up once and put back as it was for every seed."""

import sqlite3
from contextlib import closing
from dataclasses import dataclass, field

from tests.queries.fleets import EXACT, QueryFleet, ages
from tests.rounds.memory_fleet import MemoryFleet
from tests.tasks import Regression

ROUNDS = 2
TIMEOUTS = {"gather_timeout": 3, "reply_timeout": 9}
WORK_TIMEOUTS = {"train_timeout": 60, "upload_timeout": 30}


@dataclass(frozen=True)
class Scenario:
    name: str
    devices: int
    keys: dict = field(default_factory=dict)
    tables: dict = field(default_factory=dict)

    @property
    def is_query(self):
        return "query" in self.name

    @property
    def strategy(self):
        return self.tables.get("strategy", {}).get("name", "fedavg")


SCENARIOS = [
    Scenario("training", 6, tables={"privacy": {"dropout": 0.34}}),
    Scenario("training with none to spare", 4, tables={"privacy": {"dropout": 0}}),
    Scenario(
        "noised training", 6, {"devices_per_round": 5}, {"privacy": {"epsilon": 8, "participations": 3}}
    ),
    Scenario("query", 6, EXACT),
    Scenario("noised query", 6, {"epsilon": 8, "unit": "row"}),
    Scenario("fedbuff", 7, {"devices_per_round": 6, "rounds": 3}, {"strategy": {"name": "fedbuff"}}),
    Scenario("median_of_means", 10, {"devices_per_round": 9}, {"strategy": {"name": "median_of_means"}}),
]


class Stage:
    """An enrolled fleet and a real store, with the scenario's task submitted."""

    def __init__(self, scenario, folder):
        self.scenario = scenario
        if scenario.is_query:  # Each device has a bin of its own, so the result shows who was counted.
            bins = list(range(scenario.devices + 1))
            keys = {"kind": "histogram", "column": "age", "bins": bins} | TIMEOUTS | scenario.keys
            self.fleet = QueryFleet(folder, ages(*bins[:-1]), **keys)
        else:
            self.problem = Regression(folder, range(12, 12 + scenario.devices), features=4)
            keys = {"rounds": ROUNDS} | TIMEOUTS | WORK_TIMEOUTS | scenario.keys
            task = self.problem.task(tables=scenario.tables | {"compression": {"name": "none"}}, **keys)
            self.fleet = MemoryFleet(folder / "home", self.problem.devices, task)
        self.store, self.task_id = self.fleet.store, self.fleet.task_id
        self._saved = sqlite3.connect(":memory:")
        with closing(self.store.engine.raw_connection()) as connection:
            connection.backup(self._saved)

    def reset(self):
        with closing(self.store.engine.raw_connection()) as connection:
            self._saved.backup(connection.dbapi_connection)

    def close(self):
        self._saved.close()
        self.fleet.__exit__()
