"""A fleet that has trained, answered queries and had a release, with markup wherever text can enter."""

import base64
import http.client
import json
from dataclasses import dataclass
from urllib.parse import urlsplit

import numpy as np

from coordinator.release import Gate, ReleaseSettings
from coordinator.releases.publishing import publish, result_of
from coordinator.submission import query_tables, read_submission, submission_from
from edge_agent.core.data_spec import DataSpec
from tests.rounds.memory_fleet import MemoryFleet
from tests.tasks import Regression, linear_model

MARKUP = "<img src=x onerror=alert(1)>'\""
WORDS = ["<script>a()</script>", "'><b>&amp;", "\u202eplain"]
DEVICES, ROUNDS = 8, 6


class LivedIn(MemoryFleet):
    def __init__(self, folder):
        problem = self.problem = Regression(folder, [40] * DEVICES)
        for index, device in enumerate(problem.devices):
            (device / "log.csv").write_text("age,word\n" + "".join(f"{20 + 5 * index},{w}\n" for w in WORDS))
        tables = {"data": {"holdout": 0.25}, "evaluation": {"every": 2}}
        task = problem.task(rounds=ROUNDS, devices_per_round=4, tables=tables)
        super().__init__(folder / "home", problem.devices, task)
        self.run()
        self._run(read_submission(problem.task("private", tables=tables | {"privacy": {"epsilon": 4}})))
        self._ask("ages", "histogram", "age", bins=[20, 40, 60], unit="row")
        self._ask("fine", "histogram", "age", bins=list(range(120)), unit="row")
        self._ask("words", "heavy_hitters", "word", epsilon=np.inf, every=10, repeats=2)
        self._release(linear_model(problem.start).SerializeToString(), ReleaseSettings((100,), 0))
        gate = Gate(DataSpec("points"), "mse", 0.05, 3600)
        self._release(result_of(self.store, "line"), ReleaseSettings((50, 100), 0, gate=gate))
        self.task_id = read_submission(problem.task("waiting", labels=[MARKUP])).store(self.store)
        self.idle(1)
        self.ids = [device.id for device in self.devices]
        self.store.devices.relabel(self.ids[0], add=[MARKUP], remove=[])
        self.store.devices.update(
            [
                {"id": self.ids[0], "blockers": ["charging", MARKUP], "platform": MARKUP, "version": MARKUP},
                {"id": self.ids[1], "blockers": ["charging"], "models": {"line": 1, MARKUP: 1}},
                {"id": self.ids[2], "online": False},
            ]
        )

    def _run(self, submission):
        self.task_id = submission.store(self.store)
        assert self.run().task.state == "finished"

    def _ask(self, name, kind, column, **keys):
        tables = query_tables(kind, "log", column, keys | {"name": name})
        self._run(submission_from(tables, self.home.path, source=name))

    def _release(self, model, settings):
        release = publish(self.store, "line", model, settings).id
        self.run(lambda: self.store.releases.get(release).state != "running").idle(1)


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def text(self):
        return self.body.decode()

    @property
    def json(self):
        assert self.headers["Content-Type"] == "application/json"
        return json.loads(self.body)


@dataclass
class Visitor:
    url: str
    tls: object = None

    def __call__(self, path, method="GET", **headers):
        address = urlsplit(self.url).netloc
        connection = (
            http.client.HTTPSConnection(address, context=self.tls, timeout=60)
            if self.tls
            else http.client.HTTPConnection(address, timeout=60)
        )
        try:
            connection.request(method, path, headers=headers)
            response = connection.getresponse()
            return Reply(response.status, response.headers, response.read())
        finally:
            connection.close()


def basic(password):
    return f"Basic {base64.b64encode(f'anyone:{password}'.encode()).decode()}"
