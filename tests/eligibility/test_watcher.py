import queue
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from edge_agent.core.errors import Reason, SitOut
from edge_agent.eligibility import Watcher, commands
from edge_agent.eligibility import watcher as watcher_module
from tests.eligibility.phone import BATTERY_COMMAND, WIFI_COMMAND
from tests.eligibility.stand_ins import is_running, wait_until


@pytest.fixture
def cancelled():
    return threading.Event()


@pytest.fixture
def changes():
    return queue.SimpleQueue()


@pytest.fixture
def watch(phone, eligibility_with, changes):
    """Starts a watcher, and waits for its first reading."""
    started = []

    def start(**options):
        watcher = Watcher(eligibility_with(**options), lambda: changes.put(watcher.blockers))
        started.append(watcher)
        assert watcher.blockers
        watcher.start()
        changes.get(timeout=20)
        return watcher

    yield start
    for watcher in started:
        watcher.stop()


@pytest.fixture
def in_background(cancelled):
    with ThreadPoolExecutor() as pool:
        yield pool.submit
        cancelled.set()


def train(watcher, cancelled):
    with watcher.working():
        while not cancelled.wait(0.005):
            watcher.checkpoint(cancelled)


def test_only_changes_are_announced(phone, watch, changes):
    watch(poll_seconds=0.02)
    wait_until(lambda: phone.calls().count(BATTERY_COMMAND) > 3)
    assert changes.empty()
    phone.unplug()
    assert changes.get(timeout=20) == ("charging", "idle")
    phone.plug_in()
    assert changes.get(timeout=20) == ()


@pytest.mark.parametrize("hanging", [(), (WIFI_COMMAND,), (BATTERY_COMMAND, WIFI_COMMAND)])
def test_work_stops_within_five_seconds_of_unplugging(phone, watch, cancelled, hanging, monkeypatch):
    assert watcher_module.WORKING_POLL_SECONDS + commands.TIMEOUT_SECONDS <= watcher_module.LEASE_SECONDS < 5
    watcher = watch(poll_seconds=3600)
    monkeypatch.setattr(watcher_module, "WORKING_POLL_SECONDS", 0.1)
    monkeypatch.setattr(commands, "TIMEOUT_SECONDS", 0.3)
    for command in hanging:
        phone.hangs(command)
    if BATTERY_COMMAND not in hanging:
        phone.unplug()
    with pytest.raises(SitOut, match="charging: ") as caught:
        train(watcher, cancelled)
    assert caught.value.reason is Reason.NOT_ELIGIBLE
    wait_until(lambda: not any(map(is_running, phone.hung_processes())))


def test_heat_pauses_work_until_the_phone_has_cooled(phone, watch, changes, cancelled, in_background):
    phone.set_battery(temperature=43)
    watcher = watch(poll_seconds=0.02)
    paused = in_background(watcher.checkpoint, cancelled)
    phone.set_battery(temperature=39)
    wait_until(lambda: "39.0" in watcher.report.conditions["heat"].detail)
    assert watcher.blockers == ("heat",)
    assert not paused.done()
    phone.set_battery(temperature=36)
    paused.result(timeout=20)
    assert changes.get(timeout=20) == ()


def test_a_pause_ends_on_cancellation_or_another_blocker(phone, watch, cancelled, in_background):
    phone.set_battery(temperature=43)
    watcher = watch(poll_seconds=0.02)
    other = threading.Event()
    first, second = in_background(watcher.checkpoint, other), in_background(watcher.checkpoint, cancelled)
    other.set()
    first.result(timeout=20)
    assert not second.done()
    phone.set_battery(temperature=43, plugged="UNPLUGGED")
    assert isinstance(second.exception(timeout=20), SitOut)


def test_work_does_not_start_on_an_old_reading(phone, watch, cancelled, monkeypatch):
    watcher = watch(poll_seconds=3600)
    phone.unplug()
    monkeypatch.setattr(watcher_module, "monotonic", lambda: time.monotonic() + 60)
    with pytest.raises(SitOut, match="unplugged"):
        watcher.checkpoint(cancelled)


def test_work_stops_even_if_no_reading_ever_comes(watch, cancelled, monkeypatch):
    monkeypatch.setattr(watcher_module, "LEASE_SECONDS", 0.2)
    monkeypatch.setattr(watcher_module, "PATIENCE_SECONDS", 0.2)
    answering = threading.Event()
    answering.set()
    watcher = watch(poll_seconds=0.02, extra={"stuck": answering.wait})
    answering.clear()
    with pytest.raises(SitOut, match="too long to read"):
        train(watcher, cancelled)
    answering.set()


def test_stopping_during_a_hang_leaves_no_process(phone, watch, quick_timeout):
    watcher = watch(poll_seconds=0.02)
    phone.hangs(BATTERY_COMMAND)
    wait_until(phone.hung_processes)
    watcher.stop()
    assert not is_running(phone.hung_processes()[0])
    assert "eligibility" not in [thread.name for thread in threading.enumerate()]


def test_polling_survives_a_failing_reading_and_a_failing_callback(
    phone, eligibility_with, monkeypatch, changes
):
    def announce():
        changes.put(watcher.blockers)
        raise RuntimeError("the application's bug")

    eligibility = eligibility_with(poll_seconds=0.02)
    watcher = Watcher(eligibility, announce)
    watcher.start()
    try:
        assert changes.get(timeout=20) == ()
        with monkeypatch.context() as patch:
            patch.setattr(eligibility, "check", lambda working: 1 / 0)
            assert changes.get(timeout=20) == ("readings",)
        assert changes.get(timeout=20) == ()
    finally:
        watcher.stop()


@pytest.mark.parametrize(("cost", "rest"), [(0.001, 10), (0.05, 100), (2, 300)])
def test_costly_readings_are_taken_less_often(eligibility_with, cost, rest):
    assert Watcher(eligibility_with(), print)._rest_after(cost) == pytest.approx(rest)
