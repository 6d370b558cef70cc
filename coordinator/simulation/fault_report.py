"""Checks a simulation's faults before it starts, and says afterwards who had them and what they achieved."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice

from coordinator.simulation.blueprints import Cast
from coordinator.simulation.faults import backdoor_success
from coordinator.simulation.traits import faulty_count
from coordinator.store.store import Store
from coordinator.store.tasks import settings_of
from coordinator.submission import TrainingSubmission
from coordinator.task import Task
from edge_agent.core.errors import SitOut
from edge_agent.core.settings import require
from edge_agent.data import Examples
from edge_agent.training.trainer import Trainer

MOST_NAMED, MOST_TRIED = 10_000, 20


def require_possible_faults(submission: TrainingSubmission, devices: int) -> None:
    settings, scoring = submission.task.simulation, submission.compiled.plan.scoring
    require(
        not settings.faulty or faulty_count(settings, devices) > 0,
        f"In [simulation], `faulty` is {settings.faulty}, which of {devices} devices is none. Raise it.",
    )
    if "backdoor" in settings.faults and scoring.loss != "mse":
        classes = scoring.classes if scoring.loss == "cross_entropy" else 2
        require(
            settings.backdoor_label < classes,
            f"In [simulation], `backdoor_label` must be below {classes}, the number of classes.",
        )


def describe_faults(cast: Cast, store: Store, task_id: str) -> dict[str, object]:
    """Keys for result.json."""
    if not cast.settings.faulty:
        return {}
    devices, facts = range(cast.population.devices), dict[str, object]()
    if len(devices) <= MOST_NAMED:
        facts["faulty"] = [cast.population.folder(index).name for index in filter(cast.is_faulty, devices)]
    if "backdoor" in cast.settings.faults and isinstance(task := settings_of(store.tasks.get(task_id)), Task):
        trainer = Trainer(store.tasks.plan(task_id))
        trainer.set_weights(store.tasks.weights(task_id)[1])
        samples = islice(_honest_examples(cast, task, trainer), MOST_TRIED)
        with suppress(SitOut):
            facts["backdoor_success"] = backdoor_success(trainer, samples, cast.settings.backdoor_label)
    return facts


def _honest_examples(cast: Cast, task: Task, trainer: Trainer) -> Iterator[Examples]:
    for index in range(min(cast.population.devices, MOST_NAMED)):
        if not cast.is_faulty(index):
            with suppress(SitOut):
                yield cast.population.datasets(index, cast.dataset).load(
                    task.data,
                    input_shape=trainer.plan.input_shape,
                    part="holdout" if task.data.holdout else "train",
                )
