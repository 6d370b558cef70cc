import socket
import sys
from ipaddress import ip_network

import pytest

from edge_agent.eligibility.linux import Linux
from tests.eligibility.stand_ins import StandIns


class Board(StandIns):
    """A sysfs and /proc/net in a folder, with the default route over Ethernet."""

    def __init__(self, root):
        super().__init__(root / "bin")
        self.root = root
        self.put("net/eth0", type=1, uevent="INTERFACE=eth0", **{"device/vendor": 1})
        self.put("net/wlan0", type=1, uevent="DEVTYPE=wlan\nINTERFACE=wlan0", **{"device/vendor": 1})
        self.put("net/wwan0", type=1, uevent="DEVTYPE=wwan", **{"device/vendor": 1})
        self.put("net/tun0", type=65534, uevent="INTERFACE=tun0")
        self.put("net/veth0", type=1, uevent="INTERFACE=veth0")
        (root / "proc/net").mkdir(parents=True)
        self.route(("0.0.0.0/0", "eth0", 100))

    def put(self, folder, **files):
        for name, value in files.items():
            path = self.root / "sys/class" / folder / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"{value}\n")

    def route(self, *routes):
        four = ["Iface\tDestination\tGateway \tFlags\tRefCnt\tUse\tMetric\tMask\t\tMTU\tWindow\tIRTT"]
        six = [f"{0:032x} 00 {0:032x} 00 {0:032x} ffffffff 00000001 00000000 00200200       lo"]
        for text, interface, metric in routes:
            network = ip_network(text)
            first, mask = network.network_address.packed, network.netmask.packed
            if network.version == 4:
                first, mask = (f"{int.from_bytes(part, sys.byteorder):08X}" for part in (first, mask))
                four.append(f"{interface}\t{first}\t00000000\t0001\t0\t0\t{metric}\t{mask}\t0\t0\t0")
            else:
                source = f"{0:032x} 00 {0:032x}"
                six.append(
                    f"{first.hex()} {network.prefixlen:02x} {source} {metric:08x} 1 0 00000001 {interface}"
                )
        (self.root / "proc/net/route").write_text("\n".join(four) + "\n")
        (self.root / "proc/net/ipv6_route").write_text("\n".join(six) + "\n")

    def firmware(self, celsius, flags):
        self.script(
            "vcgencmd", f'[ $1 = measure_temp ] && echo "temp={celsius}\'C" || echo throttled={flags}'
        )


@pytest.fixture
def board(tmp_path, monkeypatch):
    board = Board(tmp_path)
    monkeypatch.setenv("PATH", str(board.folder))
    monkeypatch.setattr(socket, "socket", None)
    monkeypatch.setattr(socket, "getaddrinfo", None)
    return board


@pytest.fixture
def check(board, eligibility_with):
    def conditions(broker=None, **settings):
        platform = Linux(broker, needs_ssid="networks" in settings, root=board.root)
        board.script("idle", "")
        return eligibility_with(platform=platform, idle_command=("idle",), **settings).check().conditions

    return conditions


def test_a_bare_board_on_ethernet_is_eligible(check):
    assert {name: verdict.ok for name, verdict in check().items() if not verdict.ok} == {"heat": None}


def test_a_wireless_keyboards_battery_is_not_the_machines(board, check):
    board.put(
        "power_supply/hidpp_battery_0", type="Battery", scope="Device", status="Discharging", capacity=5
    )
    assert check()["charging"].detail == "on mains power"


@pytest.mark.parametrize(
    ("status", "online", "ok"),
    [
        ("Charging", None, True),
        ("Not charging", None, True),
        ("Discharging", None, False),
        ("Unknown", None, None),
        ("Unknown", 1, True),
        ("Full", 0, False),
    ],
)
def test_the_charger_decides_and_failing_that_the_battery(board, check, status, online, ok):
    board.put("power_supply/ups", type="Battery", status=status, capacity=80)
    if online is not None:
        board.put("power_supply/ADP1", type="Mains", online=online)
    assert check()["charging"].ok is ok


@pytest.mark.parametrize(
    ("files", "ok"),
    [
        ({"capacity": 80}, True),
        ({"capacity": 20}, False),
        ({"energy_now": 30, "energy_full": 40}, True),
        ({"charge_now": 10, "charge_full": 40}, False),
        ({"charge_now": 10, "charge_full": 0}, None),
        ({"capacity": 0, "present": 0}, True),
    ],
)
def test_the_level_is_read_in_any_unit(board, check, files, ok):
    board.put("power_supply/BAT0", type="Battery", status="Charging", **files)
    assert check()["battery"].ok is ok


def test_the_firmwares_temperature_is_preferred_to_the_thermal_zone(board, check):
    board.put("thermal/thermal_zone0", temp=76500)
    board.script("vcgencmd", "echo 'VCHI initialization failed'; exit 255")
    assert (check()["heat"].ok, "76.5" in check()["heat"].detail) == (False, True)
    board.firmware(61.3, "0x0")
    assert (check()["heat"].ok, "61.3" in check()["heat"].detail) == (True, True)


@pytest.mark.parametrize(
    ("flags", "alarm"),
    [
        ("0x50001", "undervoltage"),
        ("0x2", "capped"),
        ("0x4", "throttled"),
        ("0x8", "soft"),
        ("0xf0000", None),
    ],
)
def test_only_present_throttling_counts(board, check, flags, alarm):
    board.firmware(50.0, flags)
    verdict = check()["heat"]
    assert verdict.ok is (alarm is None)
    assert (alarm or "50.0") in verdict.detail


def test_undervoltage_shows_without_vcgencmd(board, check):
    board.put("hwmon/hwmon0", name="other", in0_lcrit_alarm=1)
    board.put("hwmon/hwmon1", name="rpi_volt", in0_lcrit_alarm=0)
    assert check()["heat"].ok is None
    board.put("hwmon/hwmon1", in0_lcrit_alarm=1)
    assert "power supply" in check()["heat"].cure


@pytest.mark.parametrize(
    ("broker", "expected"),
    [
        (None, "eth0"),
        ("broker.example", "eth0"),
        ("203.0.113.9", "eth0"),
        ("192.168.1.9", "wlan0"),
        ("10.8.0.1", "tun0"),
        ("2001:db8::1", "wwan0"),
        ("localhost", "this device"),
        ("[::1]", "this device"),
    ],
)
def test_the_link_is_the_one_that_leads_to_the_broker(board, check, broker, expected):
    board.route(
        ("0.0.0.0/0", "wlan0", 600),
        ("0.0.0.0/0", "eth0", 100),
        ("192.168.1.0/24", "wlan0", 600),
        ("10.8.0.0/24", "tun0", 0),
        ("::/0", "wwan0", 1),
    )
    assert expected in check(broker)["network"].detail


def test_a_network_without_a_gateway_counts_but_a_bare_interface_does_not(board, check):
    board.route(("fe80::/64", "eth0", 256), ("ff00::/8", "eth0", 256))
    assert check("server.local")["network"].ok is False
    board.route(("192.168.1.0/24", "eth0", 0))
    assert check("server.local")["network"].ok is True
    assert check("203.0.113.9")["network"].ok is False


@pytest.mark.parametrize(
    ("answer", "ok"),
    [("yes", False), ("yes (guessed)", False), ("no", True), ("no (guessed)", True), ("unknown", True)],
)
def test_networkmanager_says_what_is_metered(board, check, monkeypatch, answer, ok):
    monkeypatch.setenv("LC_ALL", "de_DE.UTF-8")
    board.route(("0.0.0.0/0", "wlan0", 600))
    board.script("nmcli", f"[ $LC_ALL = C ] && echo '{answer}' || echo unbekannt")
    verdict = check()["network"]
    assert verdict.ok is ok
    assert ("can't tell" in verdict.detail) is (answer == "unknown")
    assert "nmcli -g GENERAL.METERED device show wlan0" in board.calls()
    assert check(allow_metered=True)["network"].ok


def test_a_modem_is_metered_until_the_owner_says_otherwise(board, check):
    board.route(("0.0.0.0/0", "wwan0", 700))
    assert check()["network"].ok is False
    board.prints("nmcli", "no")
    assert check()["network"].ok is True


def test_a_phone_tethered_by_usb_is_mobile_data(board, check):
    (board.root / "sys/class/net/eth0/device/driver").symlink_to("../../bus/usb/drivers/rndis_host")
    board.prints("nmcli", "no (guessed)")
    assert check()["network"].ok is False


@pytest.mark.parametrize(("lower", "ok"), [("eth0", True), ("wwan0", False), ("veth0", None)])
def test_a_bridge_is_the_link_under_it(board, check, lower, ok):
    board.put("net/br0", type=1, uevent="DEVTYPE=bridge")
    (board.root / f"sys/class/net/br0/lower_{lower}").symlink_to(f"../{lower}")
    board.route(("0.0.0.0/0", "br0", 0))
    assert check()["network"].ok is ok


@pytest.mark.parametrize("interface", ["tun0", "veth0", None])
def test_an_unknown_link_blocks_until_the_owner_allows_it(board, check, interface):
    board.route(("0.0.0.0/0", interface, 0))
    if interface is None:
        (board.root / "proc/net/route").unlink()
    verdict = check()["network"]
    assert verdict.ok is None
    assert "allow_unknown_link = true" in verdict.cure
    assert check(allow_unknown_link=True)["network"].ok


@pytest.mark.parametrize(("allowed", "ok"), [("Flat: 2", True), ("wlan0", True), ("Next door", False)])
def test_allowed_networks_are_wifi_names_or_interfaces(board, check, allowed, ok):
    board.route(("0.0.0.0/0", "wlan0", 600))
    board.script("nmcli", r"[ $2 = GENERAL.METERED ] && echo no || printf 'no:Next door\nyes:Flat: 2\n'")
    assert check(networks=(allowed,))["network"].ok is ok
