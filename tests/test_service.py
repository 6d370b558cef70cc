import os
import shutil
import subprocess
import sys

import pytest

from edge_agent.core.errors import EdgefedError
from edge_agent.service import install_service, uninstall_service
from tests.eligibility.phone import Phone
from tests.eligibility.stand_ins import StandIns

ANALYZE = shutil.which("systemd-analyze")
AWKWARD = 'it\'s "100%h" $HOME `id` \\n é'


@pytest.fixture(autouse=True)
def user_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "user"))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    monkeypatch.delenv("PREFIX", raising=False)
    return tmp_path / "user"


@pytest.fixture
def home(tmp_path):
    (tmp_path / AWKWARD).mkdir()
    return tmp_path / AWKWARD


@pytest.fixture
def awkward_python(home, monkeypatch):
    python = home / "python"
    python.write_text('#!/bin/sh\nprintf "%s\\n" "$EDGE_AGENT_HOME" "$*"\n')
    python.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(python))


@pytest.fixture
def systemd(tmp_path, monkeypatch):
    commands = StandIns(tmp_path / "bin")
    commands.script("systemctl", "")
    commands.script("loginctl", "")
    monkeypatch.setenv("PATH", str(commands.folder))
    monkeypatch.setattr(os, "geteuid", lambda: 0)
    return commands


@pytest.fixture
def unit(tmp_path):
    return tmp_path / "etc/systemd/system/edge-agent.service"


@pytest.fixture
def phone(tmp_path, monkeypatch):
    phone = Phone(tmp_path).adopt(monkeypatch)
    phone.script("sv", "")
    return phone


def output_of(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=20).stdout


def test_root_gets_a_system_unit_that_runs_as_the_homes_owner(systemd, home, tmp_path, unit):
    if os.getuid() == 0:
        os.chown(home, 1234, -1)
    message = install_service(home, root=tmp_path)
    lines = unit.read_text().splitlines()
    assert f"User={home.stat().st_uid}" in lines
    assert "WantedBy=multi-user.target" in lines
    assert f'ExecStart="{sys.executable}" -m edge_agent run' in lines
    assert systemd.calls() == ["systemctl enable edge-agent", "systemctl restart edge-agent"]
    assert str(unit) in message


def test_anyone_else_gets_a_user_unit_that_lingers(systemd, home, tmp_path, user_folder, monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    install_service(home, root=tmp_path)
    text = (user_folder / ".config/systemd/user/edge-agent.service").read_text()
    assert "WantedBy=default.target" in text
    assert "User=" not in text
    assert "Groups=" not in text
    assert systemd.calls()[1:] == ["systemctl --user restart edge-agent", "loginctl enable-linger"]


def test_awkward_paths_stay_text_in_a_unit(systemd, home, awkward_python, tmp_path, unit):
    install_service(home, root=tmp_path)
    escaped = rf"""{tmp_path}/it's \"100%%h\" $HOME `id` \\n é"""
    assert f'Environment="EDGE_AGENT_HOME={escaped}"' in unit.read_text()
    assert f'"{escaped.replace("$", "$$")}/python" -m edge_agent run' in unit.read_text()


@pytest.mark.skipif(ANALYZE is None, reason="needs systemd-analyze")
def test_systemd_accepts_the_unit(systemd, home, awkward_python, tmp_path, unit):
    install_service(home, root=tmp_path)
    verdict = subprocess.run([ANALYZE, "verify", "--man=no", unit], capture_output=True, text=True)
    assert "edge-agent" not in verdict.stderr


def test_a_failing_command_leaves_the_owner_the_rest(systemd, home, tmp_path):
    systemd.script("systemctl", "echo 'Failed to connect to bus' >&2; exit 1")
    message = install_service(home, root=tmp_path)
    assert "Failed to connect to bus" in message
    assert "  systemctl enable edge-agent\n  systemctl restart edge-agent" in message
    assert len(systemd.calls()) == 1


def test_the_files_can_be_written_without_starting(systemd, home, tmp_path, unit):
    assert "  systemctl enable edge-agent" in install_service(home, root=tmp_path, start=False)
    assert unit.exists()
    assert systemd.calls() == []


def test_uninstalling_stops_the_agent_and_keeps_its_home(systemd, home, tmp_path, unit):
    install_service(home, root=tmp_path)
    assert f"Removed {unit}" in uninstall_service(root=tmp_path)
    assert systemd.calls()[-1] == "systemctl disable --now edge-agent"
    assert home.exists()
    assert not unit.exists()
    assert "No service" in uninstall_service(root=tmp_path)


def test_what_cannot_work_is_refused_with_its_cure(systemd, home, tmp_path):
    with pytest.raises(EdgefedError, match="enroll"):
        install_service(tmp_path / "absent", root=tmp_path)
    (tmp_path / "two\nlines").mkdir()
    with pytest.raises(EdgefedError, match="control character"):
        install_service(tmp_path / "two\nlines", root=tmp_path)
    (tmp_path / "etc").touch()
    with pytest.raises(EdgefedError, match="Can't write"):
        install_service(home, root=tmp_path)
    systemd.remove("systemctl")
    with pytest.raises(EdgefedError, match="neither systemd nor Termux"):
        install_service(home, root=tmp_path)


def test_the_runit_service_takes_the_wake_lock_and_keeps_awkward_paths(phone, home, awkward_python):
    install_service(home)
    assert output_of(phone.prefix / "var/service/edge-agent/run") == f"{home}\n-m edge_agent run\n"
    assert phone.calls() == ["termux-wake-lock"]


def test_the_boot_script_takes_the_wake_lock_and_starts_runit(phone, home, user_folder):
    install_service(home)
    (phone.prefix / "etc/profile.d").mkdir(parents=True)
    (phone.prefix / "etc/profile.d/start-services.sh").write_text("echo started")
    assert output_of(user_folder / ".termux/boot/edge-agent") == "started\n"
    assert phone.calls() == ["termux-wake-lock"]


def test_logs_are_capped_and_only_a_failing_agent_waits_to_restart(phone, home):
    for command in ("svlogd", "sleep"):
        phone.script(command, "")
    install_service(home)
    service, logs = phone.prefix / "var/service/edge-agent", phone.prefix / "var/log/sv/edge-agent"
    output_of(service / "log/run")
    for status in ("-1", "0", "1"):
        output_of(service / "finish", status, "0")
    assert phone.calls() == [f"svlogd -tt {logs}", "sleep 30"]
    assert (logs / "config").read_text().split() == ["s262144", "n3"]


def test_a_supervised_service_is_restarted_on_reinstall_and_stopped_on_removal(phone, home, user_folder):
    service = phone.prefix / "var/service/edge-agent"
    install_service(home)
    (service / "supervise").mkdir()
    install_service(home)
    uninstall_service()
    assert phone.calls() == [f"sv {action} {service}" for action in ("term", "up", "-w 35 force-stop")]
    assert not service.exists()
    assert list((user_folder / ".termux/boot").iterdir()) == []


def test_termux_without_runit_is_told_the_package(phone, home, monkeypatch):
    phone.remove("sv")
    monkeypatch.setenv("PATH", str(phone.folder))
    with pytest.raises(EdgefedError, match="pkg install termux-services"):
        install_service(home)
