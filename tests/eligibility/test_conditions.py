import os
import shutil
import sys
import threading
from datetime import datetime
from types import SimpleNamespace

import psutil
import pytest

from edge_agent.core.errors import EdgefedError, Reason, SitOut
from edge_agent.core.settings import parse_settings
from edge_agent.eligibility import EligibilitySettings, Verdict, heat, idleness, lower_priority
from edge_agent.eligibility.conditions import BUILT_IN, judge_hours
from edge_agent.eligibility.readings import MAINS, Heat
from edge_agent.eligibility.room import MIB


def parse(text):
    return parse_settings(text.encode(), EligibilitySettings, source="settings.toml")


def test_settings_are_read_from_toml():
    settings = parse('hours = ["22:00-6:00"]\nmin_battery_percent = 80\npoll_seconds = 2')
    assert (settings.hours, settings.min_battery_percent, settings.poll_seconds) == (("22:00-6:00",), 80, 2)


@pytest.mark.parametrize(
    "line",
    [
        "min_battery_percent = 100",
        "max_cpu_percent = nan",
        "max_battery_celsius = 104",
        "poll_seconds = 0",
        'hours = ["night"]',
        'hours = ["22:00-24:30"]',
        'hours = ["06:00-06:00"]',
        'networks = [""]',
        'networks = "Home"',
        'idle_proxy = "scren"',
    ],
)
def test_a_bad_setting_is_named(line):
    with pytest.raises(EdgefedError, match=f"settings.toml.*`{line.split()[0]}`"):
        parse(line)


@pytest.mark.parametrize(
    ("windows", "allowed"),
    [
        (["22:00-06:00"], {22, 23, 0, 1, 2, 3, 4, 5}),
        (["01:00-03:00", "12:30 - 14:01"], {1, 2, 13, 14}),
        (["22:00-24:00"], {22, 23}),
        (["22:00-00:00"], {22, 23}),
        (["00:00-24:00"], set(range(24))),
    ],
)
def test_hours_include_their_start_and_may_cross_midnight(windows, allowed):
    assert {hour for hour in range(24) if judge_hours(datetime(2027, 1, 1, hour), windows).ok} == allowed


def test_extra_conditions_block_unless_met_and_a_raising_one_is_shown(phone, eligibility_with):
    extra = {
        "met": lambda: True,
        "unmet": lambda: False,
        "unsure": lambda: Verdict(None, "no sensor"),
        "broken": lambda: 1 / 0,
    }
    report = eligibility_with(extra=extra).check()
    assert list(report.conditions) == [*BUILT_IN, *extra]
    assert report.blockers == ["unmet", "unsure", "broken"]
    assert "ZeroDivisionError" in report.conditions["broken"].detail


def test_an_extra_condition_cannot_replace_a_built_in_one(eligibility_with):
    with pytest.raises(EdgefedError, match="built in"):
        eligibility_with(extra={"heat": lambda: True})


def test_heat_lags_on_the_way_down():
    thermostat = heat.Thermostat(EligibilitySettings())
    verdicts = [thermostat.judge(Heat(celsius)).ok for celsius in (74, 76, 74, 72.5, 72, 74)]
    assert verdicts == [True, False, False, False, True, True]


def test_an_alarm_is_held_for_a_while(monkeypatch, clock):
    monkeypatch.setattr(heat, "monotonic", clock)
    thermostat = heat.Thermostat(EligibilitySettings())
    assert thermostat.judge(Heat(50, alarms=("undervoltage",))).ok is False
    clock.advance(9)
    assert thermostat.judge(Heat(50)).ok is False
    clock.advance(1)
    assert thermostat.judge(Heat(50)).ok is True


@pytest.fixture
def idle_after(monkeypatch, clock):
    """Runs a four-core machine for some seconds, with so many cores busy, and asks whether it is idle."""
    used = SimpleNamespace(user=0.0, own=0.0, steal=0.0)
    monkeypatch.setattr(idleness, "monotonic", clock)
    monkeypatch.setattr(idleness, "sleep", clock.advance)
    monkeypatch.setattr(idleness, "process_time", lambda: used.own)
    monkeypatch.setattr(psutil, "cpu_times", lambda: used)
    monkeypatch.setattr(os, "cpu_count", lambda: 4)
    condition = idleness.Idleness(EligibilitySettings(), load_is_hidden=False)
    condition.judge(MAINS)

    def run(seconds, *, own=0, others=0):
        clock.advance(seconds)
        used.own += own * seconds
        used.user += (own + others) * seconds
        return condition.judge(MAINS).ok

    return run


def test_the_agents_own_load_never_counts(idle_after):
    assert idle_after(10, own=4) is True
    assert idle_after(10, own=3, others=1) is True
    assert idle_after(10, own=2, others=2) is False


def test_a_blip_passes_but_lasting_load_shows_by_the_second_quick_poll(idle_after):
    assert [idle_after(1.5, others=cores) for cores in (0, 0, 3, 0, 0)] == [True] * 5
    assert [idle_after(1.5, others=cores) for cores in (2, 2, 0, 0)] == [True, False, True, True]


def test_the_proxy_stands_in_wherever_load_is_forbidden(monkeypatch):
    def forbidden():
        raise PermissionError("/proc/stat")

    monkeypatch.setattr(psutil, "cpu_times", forbidden)
    verdict = idleness.Idleness(EligibilitySettings(), load_is_hidden=False).judge(MAINS)
    assert verdict.ok
    assert "stands in" in verdict.detail


@pytest.fixture
def machine(monkeypatch):
    machine = SimpleNamespace(available=200 * MIB, rss=50 * MIB, free=1000 * MIB)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: machine)
    monkeypatch.setattr(psutil.Process, "memory_info", lambda _: machine)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: machine)
    return machine


def test_the_works_own_memory_does_not_count_but_another_programs_does(phone, machine, eligibility_with):
    eligibility = eligibility_with()
    machine.available -= 160 * MIB
    machine.rss += 160 * MIB
    assert eligibility.check(working=True).eligible
    assert eligibility.check().blockers == ["memory"]
    assert eligibility.check(working=True).blockers == ["memory"]


@pytest.mark.parametrize(("memory", "disk", "short"), [(137, 0, "memory"), (0, 801, "disk")])
def test_a_task_must_fit_on_top_of_the_reserves(machine, eligibility_with, memory, disk, short):
    eligibility = eligibility_with()
    eligibility.require_room(memory_bytes=136 * MIB, disk_bytes=800 * MIB)
    with pytest.raises(SitOut, match=f"min_free_{short}_mib") as caught:
        eligibility.require_room(memory_bytes=memory * MIB, disk_bytes=disk * MIB)
    assert caught.value.reason is Reason.NO_RESOURCES


def test_disk_is_measured_before_the_home_exists(phone, eligibility_with):
    assert eligibility_with(min_free_disk_mib=2**30).check().blockers == ["disk"]


@pytest.mark.skipif(sys.platform != "linux", reason="reads a thread's nice value")
def test_only_the_calling_thread_is_lowered():
    def niceness():
        return os.getpriority(os.PRIO_PROCESS, threading.get_native_id())

    before, lowered = niceness(), []
    worker = threading.Thread(target=lambda: (lower_priority(), lowered.append(niceness())))
    worker.start()
    worker.join()
    assert (lowered, niceness()) == ([19], before)


def test_a_system_that_forbids_lowering_is_no_error(monkeypatch):
    def forbidden(*_):
        raise PermissionError

    monkeypatch.setattr(os, "setpriority", forbidden)
    lower_priority()
