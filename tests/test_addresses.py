import pytest

from coordinator.home.addresses import choose_broker
from edge_agent.core.errors import EdgefedError


@pytest.mark.parametrize(
    ("options", "address", "connect", "authority"),
    [
        ({}, "mqtt://127.0.0.1:1883", "mqtt://127.0.0.1:1883", "fleet"),
        (
            {"listen": "0.0.0.0:9000", "address": "fleet.example"},
            "mqtts://fleet.example:9000",
            "mqtts://127.0.0.1:9000",
            "fleet",
        ),
        ({"listen": "mqtt://192.0.2.1"}, "mqtts://192.0.2.1:8883", "mqtts://192.0.2.1:8883", "fleet"),
        (
            {"listen": "[::1]:9000", "address": "fleet.example:443"},
            "mqtts://fleet.example:443",
            "mqtts://[::1]:9000",
            "fleet",
        ),
        (
            {"broker": "wss://me:a%40b@broker.example/mqtt"},
            "wss://me:a%40b@broker.example:443/mqtt",
            None,
            "system",
        ),
        (
            {"broker": "mqtts://localhost", "address": "fleet.example"},
            "mqtts://fleet.example:8883",
            "mqtts://localhost:8883",
            "fleet",
        ),
    ],
)
def test_beyond_loopback_the_embedded_broker_has_tls(options, address, connect, authority):
    settings = choose_broker(**options)
    assert (settings.address, settings.connect, settings.authority) == (
        address,
        connect or address,
        authority,
    )


@pytest.mark.parametrize(
    ("options", "cure"),
    [
        ({"listen": "0.0.0.0:8883"}, "--address"),
        ({"listen": "127.0.0.1:99999"}, "HOST:PORT"),
        ({"listen": "a", "broker": "b"}, "Give one"),
        ({"broker": "http://broker.example"}, "mqtt://"),
        ({"broker": "mqtts://a b"}, "mqtt://"),
        ({"ca": "system"}, "goes with --broker"),
    ],
)
def test_bad_addresses(options, cure):
    with pytest.raises(EdgefedError, match=cure):
        choose_broker(**options)
