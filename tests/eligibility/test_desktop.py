import socket
from types import SimpleNamespace

import psutil
import pytest

from edge_agent.eligibility.desktop import Desktop
from edge_agent.eligibility.readings import MAINS, Medium, Power, Unreadable


@pytest.mark.parametrize(
    ("addresses", "medium"),
    [
        ({"lo0": "127.0.0.1", "utun0": "10.8.0.2", "en0": "192.168.1.4"}, Medium.WIFI_OR_ETHERNET),
        ({"Ethernet": "169.254.3.4", "Wi-Fi": "192.168.1.4"}, Medium.WIFI),
        ({"Ethernet down": "192.168.1.4", "Cellular": "10.1.1.1"}, Medium.MOBILE),
        ({"utun0": "10.8.0.2"}, Medium.UNKNOWN),
        ({"lo0": "127.0.0.1"}, Medium.OFFLINE),
    ],
)
def test_the_link_is_told_from_the_connected_interfaces_names(monkeypatch, addresses, medium):
    entries = {name: [SimpleNamespace(family=socket.AF_INET, address=addresses[name])] for name in addresses}
    states = {name: SimpleNamespace(isup="down" not in name) for name in addresses}
    monkeypatch.setattr(psutil, "net_if_addrs", lambda: entries)
    monkeypatch.setattr(psutil, "net_if_stats", lambda: states)
    assert Desktop("broker.example").read().link.medium is medium


def test_power_is_psutils(monkeypatch):
    monkeypatch.setattr(psutil, "sensors_battery", lambda: None)
    assert Desktop("localhost").read().power == MAINS
    monkeypatch.setattr(psutil, "sensors_battery", lambda: SimpleNamespace(power_plugged=None, percent=70))
    assert Desktop("localhost").read().power == Power(plugged=None, percent=70)
    monkeypatch.delattr(psutil, "sensors_battery")
    assert isinstance(Desktop("localhost").read().power, Unreadable)
