"""A device, its conditions and a broker, put together for the command line and for applications."""

import logging
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any, Self

from numpy.typing import ArrayLike, NDArray

from edge_agent.core.settings import require
from edge_agent.data import Datasets, Provider
from edge_agent.data.events import EventLog
from edge_agent.device.conditions import Always, Conditions
from edge_agent.device.device import Device
from edge_agent.device.equipment import Equipment
from edge_agent.device.events import Event
from edge_agent.device.workshop import Bench, Workshop
from edge_agent.eligibility import Verdict
from edge_agent.host.command import printable
from edge_agent.host.files import exclusively
from edge_agent.profile import this_device
from edge_agent.runtime_probe import probe_runtime
from edge_agent.state.home import AgentHome
from edge_agent.state.keepsakes import Keepsakes
from edge_agent.state.ledger import Ledger
from edge_agent.state.predictions import Predictions
from edge_agent.state.shelf import Shelf
from edge_agent.state.task_models import TaskModels
from edge_agent.surroundings import Surroundings, eligibility_of
from edge_agent.uplink import Uplink
from edge_agent.worker import Worker

log = logging.getLogger(__name__)

REST_AFTER_SECONDS = 60
"""After a whole such period with no round, the agent saves its models and gives memory back."""


class Agent:
    """An enrolled device.

    `datasets` are called afresh for each round, on a worker thread, and return `(x, y)`. They win over files
    of the same name. `conditions` must hold, beside the built-in ones, for the device to work; `always` skips
    them all. `on_event` is called on the agent's own threads, and should return quickly.
    """

    def __init__(
        self,
        home: str | Path | None = None,
        *,
        datasets: Mapping[str, Provider] | None = None,
        conditions: Mapping[str, Callable[[], bool | Verdict]] | None = None,
        on_event: Callable[[Event], None] | None = None,
        always: bool = False,
    ) -> None:
        require(not (always and conditions), "`always` skips every condition. Leave out it or `conditions`.")
        self._home = AgentHome(home)
        self._enrolment = self._home.enrolment()
        self._settings = self._home.settings()
        self._identity = self._home.identity()
        self._datasets = Datasets(self._home.data, datasets or {})
        self._extra_conditions, self._always, self._on_event = conditions or {}, always, on_event
        self._models = TaskModels(self._home.tasks)
        self._shelf = Shelf(self._home.models)
        self._predictions = Predictions(self._shelf, self._models)
        self._uplink = Uplink(self._home)
        self._events = EventLog(self._home.data, **vars(self._settings.events))
        self._thread: threading.Thread | None = None

    @property
    def id(self) -> str:
        return self._identity.id

    def run(self, *, until_rest: bool = False) -> None:
        """Works until `stop` is called or the program is interrupted.

        With `until_rest`, it also returns once it has used ONNX Runtime and then had no work for a while.
        """
        self._uplink.stopping = False
        with self._assembled() as serve:
            serve(until_rest)

    def start(self) -> None:
        """Works on a background thread. What prevents a start is raised here."""
        require(self._thread is None, "This agent is already started.")
        self._uplink.stopping = False
        resources = ExitStack()
        serve = resources.enter_context(self._assembled())

        def serve_and_close() -> None:
            with resources:
                serve(False)

        self._thread = threading.Thread(target=serve_and_close, name="edge-agent", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._uplink.stopping = True
        self._uplink.wake()
        thread, self._thread = self._thread, None
        if thread and not threading.current_thread().name.startswith(("edge-agent", "eligibility")):
            thread.join()

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def record(self, dataset: str, /, **columns: object) -> None:
        """Logs an event as a row of the dataset, with its `time`, for queries and tasks to use."""
        self._events.record(dataset, **columns)

    def predict(self, name: str, x: ArrayLike) -> NDArray[Any]:
        """From the released model `name` or else this device's latest model of the task `name`."""
        return self._predictions.predict(name, x)

    @contextmanager
    def _assembled(self) -> Iterator[Callable[[bool], None]]:
        home, trust = self._home, self._enrolment.trust
        with ExitStack() as stack:
            stack.enter_context(
                exclusively(home.lock, f"Another agent is running in {home.path}. Stop it first.")
            )
            runtime = probe_runtime()
            if runtime.ok is False:
                log.warning("%s. %s", runtime.detail.capitalize(), runtime.cure)
            require(
                home.ledger.exists(),
                f"{home.ledger} is missing, so this device can't tell what it has already given away. "
                "Restore it, or run `edge-agent enroll --new-identity`.",
            )
            ledger = stack.enter_context(closing(Ledger(home.ledger)))
            conditions = stack.enter_context(self._conditions(ledger))
            keepsakes, personal = Keepsakes(home.tasks), Keepsakes(home.personal, kept=256)
            stack.callback(self._save, keepsakes, personal)
            worker = stack.enter_context(
                Worker(self._uplink.wake, low_priority=self._settings.training.low_priority)
            )
            bench = Bench(threads=self._settings.training.threads)
            workshop = Workshop(
                home.data,
                self._datasets,
                self._settings.policy,
                conditions,
                bench,
                worker.run,
                keepsakes,
                self._models.remember,
                personal,
            )
            equipment = Equipment(
                self._identity, trust, workshop, ledger, os.urandom, self._notify, self._shelf
            )
            device = Device(
                equipment, this_device(can_train=runtime.ok is not False), self._home.enrolment().brokers
            )
            yield lambda until_rest: self._serve(device, workshop, until_rest=until_rest)

    def _serve(self, device: Device, workshop: Workshop, *, until_rest: bool) -> None:
        rounds_before = 0
        for _ in self._uplink.drive(device, pause_every=REST_AFTER_SECONDS):
            if device.rounds_joined == rounds_before and device.idle:
                workshop.bench.clear()
                device.drop_downloads(time.monotonic())
                self._save(workshop.keepsakes, workshop.personal)
                self._uplink.stopping |= until_rest and "onnxruntime" in sys.modules
            elif workshop.personal.changed:
                self._save(workshop.personal)
            self._expire_events()
            rounds_before = device.rounds_joined

    def _expire_events(self) -> None:
        with suppress(OSError):
            self._events.expire()

    def _save(self, *keepsakes: Keepsakes) -> None:
        try:
            for each in keepsakes:
                each.save()
            self._models.save()
        except OSError as error:
            log.warning("The latest models can't be saved: %s", error)

    @contextmanager
    def _conditions(self, ledger: Ledger) -> Iterator[Conditions]:
        if self._always:
            yield Always()
            return

        def changed() -> None:
            self._uplink.wake()
            self._notify(Event("eligibility", surroundings.summary()))

        eligibility = eligibility_of(self._home, ledger, extra=self._extra_conditions)
        surroundings = Surroundings(eligibility, changed)
        surroundings.start()
        try:
            yield surroundings
        finally:
            surroundings.stop()

    def _notify(self, event: Event) -> None:
        place = (
            f"{event.task}, round {event.round}: " if event.round else f"{event.task}: " if event.task else ""
        )
        level = (
            logging.WARNING
            if event.kind in ("sat_out", "refused", "reset", "install_failed")
            else logging.INFO
        )
        log.log(
            level, "%s", printable(f"{place}{event.message}" + (f" [{event.reason}]" if event.reason else ""))
        )
        if self._on_event:
            try:
                self._on_event(event)
            except Exception:  # An application's fault mustn't stop the agent.
                log.exception("The event callback failed.")
