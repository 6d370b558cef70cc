import sys

import psutil
import pytest

from edge_agent.eligibility import idleness
from edge_agent.eligibility.termux import is_termux
from tests.eligibility.phone import BATTERY, BATTERY_COMMAND, WIFI_COMMAND
from tests.eligibility.stand_ins import is_running, wait_until


@pytest.fixture
def check(phone, eligibility_with):
    return lambda **settings: eligibility_with(**settings).check()


@pytest.mark.parametrize(
    ("platform", "prefix", "expected"),
    [("android", "", True), ("linux", "/data/data/com.termux/files/usr", True), ("linux", "/usr", False)],
)
def test_termux_is_recognised_by_platform_or_prefix(monkeypatch, platform, prefix, expected):
    monkeypatch.setenv("PREFIX", prefix)
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", platform)
        found = is_termux()
    assert found is expected


def test_a_charging_phone_on_wifi_is_eligible_and_says_what_it_cannot_read(check, monkeypatch):
    for forbidden in ("cpu_times", "cpu_percent", "sensors_battery", "boot_time"):
        monkeypatch.delattr(psutil, forbidden)
    report = check()
    assert report.eligible
    assert "can't tell whether it is metered" in report.conditions["network"].detail
    assert "stands in" in report.conditions["idle"].detail


@pytest.mark.parametrize(
    ("plugged", "ok"),
    [
        *((f"PLUGGED_{source}", True) for source in ("AC", "USB", "WIRELESS", "DOCK", "16")),
        ("UNPLUGGED", False),
        ("PLUGGED_-1", None),
        (None, None),
        ([], None),
    ],
)
def test_power_is_read_from_plugged(phone, check, plugged, ok):
    phone.set_battery(plugged=plugged)
    report = check()
    assert report.conditions["charging"].ok is ok
    assert report.eligible is bool(ok)


@pytest.mark.parametrize("status", ["CHARGING", "DISCHARGING", "FULL", "NOT_CHARGING", "UNKNOWN"])
def test_a_plugged_phone_is_on_power_whatever_its_status(phone, check, status):
    phone.set_battery(status=status)
    assert check().eligible


@pytest.mark.parametrize(
    ("keys", "ok"),
    [
        ({"percentage": 51}, True),
        ({"percentage": 50}, False),
        ({"percentage": 0}, False),
        ({"percentage": None, "level": 150, "scale": 255}, True),
        ({"percentage": None, "level": 100, "scale": 255}, False),
        ({"percentage": None, "level": -1, "scale": -1}, None),
        ({"percentage": None, "level": -1}, None),
        ({"percentage": None, "scale": 0}, None),
        ({"percentage": "full", "level": True}, None),
    ],
)
def test_the_level_falls_back_on_level_over_scale(phone, check, keys, ok):
    phone.set_battery(**keys)
    assert check().conditions["battery"].ok is ok


@pytest.mark.parametrize(
    ("keys", "ok"),
    [
        ({"temperature": 40}, True),
        ({"temperature": 40.1}, False),
        ({"temperature": "44.5"}, False),
        ({"temperature": -214748364.8}, None),
        ({"temperature": float("nan")}, None),
        ({"health": "OVERHEAT"}, False),
        ({"health": "OVER_VOLTAGE"}, False),
        *(({"health": health}, True) for health in ("COLD", "DEAD", "UNKNOWN", "UNSPECIFIED_FAILURE", "9")),
    ],
)
def test_heat_comes_from_the_battery_and_blocks_only_if_known(phone, check, keys, ok):
    phone.set_battery(**keys)
    report = check()
    assert report.conditions["heat"].ok is ok
    assert report.eligible is (ok is not False)


@pytest.mark.parametrize("key", sorted(BATTERY.keys() - {"plugged"}))
def test_any_other_key_may_be_missing(phone, check, key):
    phone.set_battery(**{key: None})
    assert check().eligible


def test_the_six_keys_of_the_old_app_are_enough(phone, check):
    phone.set_battery(present=None, technology=None, voltage=None, level=None, scale=None)
    assert check().eligible


def test_an_android_box_without_a_battery_is_on_mains(phone, check):
    phone.set_battery(present=False, percentage=0, plugged="UNPLUGGED")
    assert check().eligible


@pytest.mark.parametrize("state", ["DISCONNECTED", "UNINITIALIZED", "SCANNING"])
def test_off_wifi_needs_the_owner_to_allow_metered_links(phone, check, state):
    phone.set_wifi(supplicant_state=state, ip="0.0.0.0", rssi=-127, network_id=-1, ssid="<unknown ssid>")
    assert check().blockers == ["network"]
    assert check(allow_metered=True).eligible


@pytest.mark.parametrize(
    ("output", "ok"), [('{"API_ERROR": "No current connection"}', False), ('{"API_ERROR": "?"}', None)]
)
def test_an_api_error_is_no_wifi(phone, check, output, ok):
    phone.prints(WIFI_COMMAND, output)
    assert check().conditions["network"].ok is ok


def test_a_hidden_name_matters_only_with_a_list_of_networks(phone, check):
    assert check(networks=("Home",)).eligible
    assert check(networks=("Office",)).conditions["network"].ok is False
    phone.set_wifi(ssid="<unknown ssid>", bssid="02:00:00:00:00:00")
    assert check().eligible
    verdict = check(networks=("Home",)).conditions["network"]
    assert verdict.ok is None
    assert "location" in verdict.cure


@pytest.mark.parametrize(
    "body", ["", "echo {}", "echo '[1]'", "echo null", "echo '{\"plugged\":'", r"printf '\377\0'", "exit 1"]
)
def test_junk_is_unknown_and_the_cures_work(phone, check, body):
    phone.script(BATTERY_COMMAND, body)
    phone.script(WIFI_COMMAND, body)
    report = check()
    assert report.blockers == ["charging", "battery", "idle", "network"]
    assert all(report.conditions[name].ok is None for name in report.blockers)
    assert all(report.conditions[name].cure for name in report.blockers)
    waivers = {"require_charging": False, "min_battery_percent": 0, "allow_unknown_link": True}
    assert check(idle_proxy="none", **waivers).eligible
    assert check(idle_proxy="none", networks=("Home",), **waivers).blockers == ["network"]


def test_a_missing_command_names_its_package(phone, check, monkeypatch):
    phone.remove(BATTERY_COMMAND)
    monkeypatch.setenv("PATH", str(phone.folder))
    assert "pkg install termux-api" in check().conditions["charging"].cure


def test_without_the_app_one_command_hangs_once(phone, eligibility_with, quick_timeout):
    phone.hangs(BATTERY_COMMAND)
    phone.hangs(WIFI_COMMAND)
    eligibility = eligibility_with()
    for _ in range(3):
        conditions = eligibility.check().conditions
        assert conditions["charging"].ok is conditions["network"].ok is None
        assert "Termux:API app" in conditions["charging"].cure
    assert phone.calls() == [BATTERY_COMMAND]
    wait_until(lambda: not any(map(is_running, phone.hung_processes())))


def test_a_hung_wifi_command_does_not_hide_the_battery(phone, eligibility_with, quick_timeout):
    phone.hangs(WIFI_COMMAND)
    eligibility = eligibility_with()
    assert eligibility.check().blockers == eligibility.check().blockers == ["network"]


def test_time_on_the_charger_restarts_when_unplugged(phone, eligibility_with, monkeypatch, clock):
    monkeypatch.setattr(idleness, "monotonic", clock)
    eligibility = eligibility_with(charger_minutes=10)

    def idle_after(minutes):
        clock.advance(60 * minutes)
        return eligibility.check().conditions["idle"].ok

    assert [idle_after(0), idle_after(9), idle_after(1)] == [False, False, True]
    phone.set_battery(plugged=None)
    assert idle_after(1) is None
    phone.plug_in()
    assert idle_after(1) is True
    phone.unplug()
    assert idle_after(1) is False
    phone.plug_in()
    assert [idle_after(30), idle_after(10)] == [False, True]


@pytest.mark.parametrize(("answer", "ok"), [("false", True), ("true", False), ("Permission Denial", None)])
def test_the_screen_can_stand_in_for_idleness(phone, check, answer, ok):
    phone.prints("dumpsys", answer)
    assert check(idle_proxy="screen").conditions["idle"].ok is ok
    assert "dumpsys deviceidle get screen" in phone.calls()


@pytest.mark.parametrize(("command", "ok"), [("true", True), ("false", False), ("/no/such/hook", None)])
def test_the_owners_command_decides_idleness(check, command, ok):
    assert check(idle_command=(command,)).conditions["idle"].ok is ok
