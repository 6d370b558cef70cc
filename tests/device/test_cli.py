import json
import subprocess
import sys

import pytest

from edge_agent.core.policy import Policy
from edge_agent.core.protocol.directions import BrokerAccess
from edge_agent.state.home import AgentHome, Enrolment
from tests.core.cohort import TRUST, certify
from tests.eligibility.phone import Phone


@pytest.fixture
def phone(tmp_path):
    return Phone(tmp_path / "phone")


@pytest.fixture
def home(tmp_path):
    return AgentHome(tmp_path / "home")


@pytest.fixture
def agent(phone, home):
    def run(*arguments):
        environment = phone.environment() | {"EDGE_AGENT_HOME": str(home.path)}
        return subprocess.run(
            [sys.executable, "-m", "edge_agent", *arguments],
            env=environment,
            capture_output=True,
            text=True,
            input="",
        )

    return run


def test_check_works_before_enrolment_and_makes_nothing(agent, phone, home):
    findings = json.loads(agent("check", "--json").stdout)
    assert findings["eligible"] is True
    assert {"charging", "battery", "idle", "network", "heat"} <= findings["conditions"].keys()
    assert findings["broker"]["ok"] is None
    phone.unplug()
    findings = json.loads(agent("check", "--json").stdout)
    assert (findings["eligible"], findings["conditions"]["charging"]["ok"]) == (False, False)
    assert findings["conditions"]["charging"]["cure"] in agent("check").stdout
    assert not home.path.exists()


def test_status_and_history_work_before_enrolment(agent):
    assert json.loads(agent("status", "--json").stdout)["enrolled"] is False
    assert json.loads(agent("history", "--json").stdout) == []


@pytest.mark.parametrize(
    ("arguments", "cure"),
    [(["run"], "edge-agent enroll"), (["enroll", "x"], "edgefed invite"), (["enroll"], "edgefed invite")],
)
def test_an_error_is_one_line_with_its_cure(agent, arguments, cure):
    result = agent(*arguments)
    assert result.returncode == 1
    assert cure in result.stderr
    assert len(result.stderr.splitlines()) == 1


def test_a_wrong_setting_names_the_file_and_the_key(agent, home):
    home.prepare()
    home.settings_file.write_text("[policy]\nmin_cohrt = 5\n")
    error = agent("check").stderr
    assert str(home.settings_file) in error
    assert "Did you mean 'min_cohort'?" in error


def test_the_owners_settings_win_over_the_fleets_key_by_key(home):
    home.save_enrolment(
        Enrolment(
            (BrokerAccess("mqtt://127.0.0.1:1"),),
            TRUST,
            certify(home.prepare()),
            (),
            Policy(min_cohort=9, datasets=("a",)),
        )
    )
    assert home.settings().policy == Policy(min_cohort=9, datasets=("a",))
    home.settings_file.write_bytes("# Zoë's\r\n[policy]\r\nmin_cohort = 3\r\n".encode("utf-8-sig"))
    assert home.settings().policy == Policy(min_cohort=3, datasets=("a",))


def test_keys_are_readable_by_the_owner_alone(home):
    home.prepare()
    assert (home.path / "identity.key").stat().st_mode & 0o077 == 0
    assert home.path.stat().st_mode & 0o077 == 0
