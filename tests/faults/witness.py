"""Watches every party from inside, and holds what they do against the invariants."""

import logging
from collections import Counter, defaultdict
from unittest.mock import patch

import numpy as np

from coordinator.overview import summarise
from coordinator.rounds.sums import Sums
from coordinator.store.queries import Queries
from coordinator.store.tables import BatchRow
from coordinator.store.tasks import Tasks
from edge_agent.core.errors import Reason
from edge_agent.core.masking import shamir
from edge_agent.core.masking.exchange import Release, Upload
from edge_agent.core.privacy.accounting import epsilon_for
from edge_agent.core.segments import LOSS
from edge_agent.device.contributor import Contributor
from tests.faults.oracle import Oracle


def after(owner, name, observe):
    """Calls `observe(result, *arguments)` each time that the function returns."""
    original = getattr(owner, name)

    def observed(*arguments, **options):
        observe(result := original(*arguments, **options), *arguments)
        return result

    return patch.object(owner, name, observed)


class Witness(logging.Handler):
    def __init__(self, world):
        super().__init__(logging.WARNING)
        self.broken = []
        """Noted and not raised, since the code under test would catch an exception."""
        self.tally = Counter()
        self._world, self._stage = world, world.stage
        self._oracle = None if self._stage.scenario.is_query else Oracle(self._stage)
        self._vectors, self._unstored = {}, []
        self._seed, self._shares, self._kinds_given = None, {}, defaultdict(set)
        self._uploads, self._answers, self._counted = Counter(), Counter(), Counter()
        self._noise = None

    def hooks(self):
        total = Sums.total

        def watched_total(sums, layout, **options):
            self._check_sum(result := (yield from total(sums, layout, **options)), sums)
            return result

        return [
            patch.object(Sums, "total", watched_total),
            after(Contributor, "_vector", self._note_vector),
            after(Contributor, "answer", self._note_answer),
            after(shamir, "split", self._note_shares),
            after(Tasks, "commit_round", self._check_round),
            after(Queries, "save", self._check_batch),
        ]

    def require(self, condition, invariant):
        if not condition:
            self.broken.append(invariant)

    def emit(self, record):
        self._world.tell(record.getMessage())
        self.require(record.levelno < logging.ERROR, f"nothing raises: {self.format(record)}")

    def note_event(self, agent, event):
        if event.kind == "sat_out":
            self._world.tell(f"{agent.name} sits out ({event.reason}): {event.message}")
            faults = (Reason.DEVICE_ERROR, Reason.UNSAFE_REQUEST)
            self.require(
                event.reason not in faults, f"no device finds a fault in the protocol: {event.message}"
            )
        if event.kind == "refused":
            self.require(agent.mischief, f"no honest device is turned away: {event.message}")

    def forget_unstored(self):
        self._unstored = []

    def check_the_end(self):
        store, task_id = self._stage.store, self._stage.task_id
        task = store.tasks.get(task_id)
        if self._oracle:
            self._check_model(task)
        else:
            self._check_result(task)

    def _note_vector(self, vector, contributor):
        self._vectors[self._world.acting.id, contributor._terms.digest()] = [ring.copy() for ring in vector]

    def _note_shares(self, shares, secret):
        """A device splits its self-mask seed, and then its mask key. The seed stands for both."""
        self._shares |= dict.fromkeys(shares, (self._seed, "key") if self._seed else (secret, "seed"))
        self._seed = None if self._seed else secret

    def _note_answer(self, reply, contributor, _request):
        device, terms = self._world.acting.id, contributor._terms
        if isinstance(reply, Upload) and terms.noise:
            self._noise = terms.noise
            self._uploads[device] += 1
            within = self._uploads[device] * terms.noise.rho <= terms.noise.task_rho * (1 + 1e-9)
            self.require(within, "no device exceeds its budget")
        if isinstance(reply, Release):
            for dealing, kind in map(self._shares.get, reply.shares.values()):
                self._kinds_given[dealing].add(kind)
                self.require(len(self._kinds_given[dealing]) == 1, "no one's shares are given in both kinds")
            if terms.work.single_answer and not terms.noise:
                self._answers[device] += 1
                self.require(self._answers[device] == 1, "no device answers an exact query twice")

    def _check_sum(self, total, sums):
        self.tally.update({"sums": 1, "sums with dropouts": len(sums.contributors) < sums.cohort_size})
        digest, contributors = sums.terms.digest(), list(sums.contributors)
        vectors = [self._vectors[device, digest] for device in contributors]
        expected = total.layout.split(
            [np.sum(rings, 0, rings[0].dtype) for rings in zip(*vectors, strict=True)]
        )
        exact = all(
            np.array_equal(found, wanted)
            for name in expected
            for found, wanted in zip(total.integers[name], expected[name], strict=True)
        )
        self.require(exact and total.devices == len(contributors) >= 3, "a sum is exactly the survivors'")
        if sums.terms.noise or LOSS in expected:
            self._unstored.append((sums.terms.round - 1, contributors))

    def _check_round(self, committed, tasks, row, _checkpoint):
        groups, self._unstored = self._unstored, []
        groups = groups[-1:] if self._stage.scenario.strategy == "fedavg" else groups
        devices = [device for _, group in groups for device in group]
        self._world.tell(f"round {row.round} is stored, from {len(devices)} devices")
        self.require(committed and row.round == self._oracle.version + 1, "each round is applied once")
        self.require(len(set(devices)) == len(devices) == row.devices, "no device contributes twice")
        self._oracle.step(
            [(base, [self._world.agents[each].index for each in group]) for base, group in groups]
        )
        if self._noise:
            spent = epsilon_for(max(self._uploads.values()) * self._noise.rho, 1e-6)
            self.require(row.epsilon >= spent * (1 - 1e-9), "the recorded epsilon covers what devices gave")

    def _check_batch(self, _, _queries, row):
        if isinstance(row, BatchRow):
            self._counted.update(self._world.agents[device].index for device in row.devices)
            self.require(max(self._counted.values()) == 1, "no device contributes twice")

    def _check_model(self, task):
        tasks = self._stage.store.tasks
        numbers = [row.round for row in tasks.rounds(task.id)]
        self.require(numbers == list(range(1, self._oracle.version + 1)), "each round is recorded once")
        complete = task.round == task.rounds or (self._noise and "no privacy budget left" in task.detail)
        self.require(task.state == "finished" and complete, f"the task finishes: {task.state}, {task.detail}")
        if not self._noise:
            self.require(
                self._oracle.matches(tasks.weights(task.id)[1]), "the model is that of the sums applied"
            )

    def _check_result(self, task):
        """A device answers once. So a query may end with no result, if answers were lost in a sum."""
        if not self._counted:
            gave = len(self._answers or self._uploads)
            excused = gave or self._world.was_disturbed
            self.require(task.state == "failed" and excused, f"the query has a result: {task.detail}")
            return
        result = summarise(self._stage.store, task.id)
        self.require(result["devices"] == len(self._counted), "the result holds every stored sum")
        if not self._noise:
            counts = [self._counted[index] for index in range(len(self._world.agents))]
            self.require(result["counts"] == counts, "the result is exactly that of the devices counted")
