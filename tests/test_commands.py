"""What each command loads, and what it makes of a new user's mistakes."""

import os
import subprocess
import sys

import numpy as np
import pytest
from click.testing import CliRunner

from coordinator.cli import cli as edgefed
from coordinator.home import Home
from coordinator.store.releases import release_settings
from coordinator.store.store import Store
from coordinator.store.tables import GateRow, RoundRow, State
from coordinator.submission import query_tables, read_submission
from edge_agent.cli import cli as edge_agent
from edge_agent.core.identity.keys import SigningKey
from edge_agent.core.protocol.token import Token
from edge_agent.core.randomness import seeded
from edge_agent.device.joining import Applicant
from edge_agent.host.files import exclusively
from edge_agent.host.tables import duration
from tests.tasks import Regression

RARELY_NEEDED = {"alembic", "amqtt", "fastapi", "onnxruntime", "paho", "sklearn", "torch", "uvicorn"}
NOT_FOR_THE_STORE = RARELY_NEEDED | {"numpy", "onnx", "rich", "jinja2", "cryptography.x509"}
NOT_FOR_HELP = NOT_FOR_THE_STORE | {"sqlalchemy", "cattrs", "cryptography", "psutil"}


class Operator:
    """With a fleet that is never served, and a task named "line" that has had one round."""

    def __init__(self, folder):
        self.folder, self.home = folder, Home(folder / "home")
        self.environment = {"EDGEFED_HOME": str(self.home.path), "EDGE_AGENT_HOME": str(folder / "device")}
        self("init", "--listen", "1")
        with Store(self.home.path) as store:
            self.task = read_submission(Regression(folder, [5] * 3).task()).store(store)
            figures = dict.fromkeys(
                ("finished", "devices", "seconds", "bytes_up", "bytes_down", "attempts"), 1
            )
            row = RoundRow(task=self.task, round=1, loss=1, **figures)
            store.tasks.commit_round(row, store.tasks.checkpoint(self.task)[1], keep_from=1)

    def __call__(self, *words, fails=False, program=edgefed):
        result = CliRunner().invoke(program, list(map(str, words)), env=self.environment)
        assert bool(result.exit_code) == fails, (result.output, result.exception)
        return result.output + str(result.exception or "")


@pytest.fixture
def operator(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Operator(tmp_path)


@pytest.fixture(scope="module")
def releasing(tmp_path_factory):
    operator = Operator(tmp_path_factory.mktemp("releasing"))
    operator("release", "line")
    with Store(operator.home.path) as store:
        (row,) = store.releases.all()
        store.releases.add_gate(GateRow(release=row.id, stage=0, devices=3, examples=3, sums=[0.0] * 5), [])
    return operator


@pytest.mark.parametrize(
    ("program", "lines", "unwanted"),
    [
        ("coordinator", ["--help", "query -h"], NOT_FOR_HELP),
        ("edge_agent", ["--help", "service -h"], NOT_FOR_HELP),
        ("edge_agent", ["status", "history"], RARELY_NEEDED | {"onnx", "rich", "sqlalchemy"}),
        (
            "coordinator",
            [
                *("status", "devices", "invitations", "releases", "retention", "extend line --rounds 1"),
                *("pause line --only task", "resume line", "cancel line", "promote line", "rollback line"),
            ],
            NOT_FOR_THE_STORE,
        ),
        ("coordinator", ["invite"], NOT_FOR_THE_STORE - {"cryptography.x509"}),
    ],
)
def test_a_command_loads_only_what_it_needs(releasing, program, lines, unwanted):
    script = (
        f"import sys; from {program}.cli import cli\n"
        f"for line in {lines}: cli(line.split(), standalone_mode=False)\n"
        "print(*sys.modules)"
    )
    said = subprocess.check_output([sys.executable, "-c", script], env=os.environ | releasing.environment)
    loaded = set(said.decode().splitlines()[-1].split())
    assert "click" in loaded
    assert not loaded & unwanted


@pytest.mark.parametrize("program", [edgefed, edge_agent])
def test_help_lists_every_command_in_full(program):
    listed = CliRunner().invoke(program, ["--help"], terminal_width=80).output
    assert all(f"\n  {name} " in listed for name in program.commands)
    assert "...\n" not in listed.partition("\n")[2]


def test_a_port_alone_is_never_taken_for_a_host(operator):
    assert operator.home.fleet().broker.address == "mqtt://127.0.0.1:1"
    for option in ("--address", "--broker"):
        assert "HOST:8883" in operator("move", option, "8883", fails=True)


def test_a_lifetime_needs_its_unit(operator):
    assert "7d" in operator("retention", "90", fails=True)
    assert "7d" in operator("invite", "--expires", "7", fails=True)
    assert "kept for 90 d." in operator("retention", "90 days")


def test_durations_are_worded():
    words = ["0 ms", "10 s", "1.5 min", "1 h", "12 h", "7 d"]
    assert list(map(duration, (0, 10, 90, 3600, 43_200, 604_800))) == words


def test_a_token_may_be_given_as_its_file(operator, monkeypatch):
    given = []
    monkeypatch.setattr("edge_agent.enrol.enroll", lambda token, **_: given.append(token.strip()))
    (operator.folder / "token.txt").write_text(token := operator("invite").strip())
    for argument in ("token.txt", token):
        operator("enroll", argument, program=edge_agent)
    assert given == [token, token]


def test_a_pytorch_file_is_told_how_to_be_exported(operator):
    (operator.folder / "model.pt").write_bytes(b"PK\3\4")
    assert "torch.onnx.export(module.train()" in operator("compile", "model.pt", fails=True)


def test_status_says_what_to_change_when_devices_sit_out(operator):
    with Store(operator.home.path) as store:
        detail = "waiting for devices: 0 of 3 eligible; 3 sat out (bad_labels)"
        store.tasks.change(operator.task, while_in=[State.RUNNING], detail=detail, sat_out={"bad_labels": 3})
    with exclusively(operator.home.lock, ""):
        assert "`classes` in [data]" in operator("status")


def test_results_have_a_default_folder_that_can_be_released(operator):
    assert "names a folder" in operator("results", "line", "--out", "trained.onnx", fails=True)
    operator("results", "line")
    assert "--name" in operator("release", "runs/line", fails=True)
    assert "Did you mean 'line'" in operator("release", "lines", fails=True)
    gate = ("--task", "line", "--classes", "no,yes", "--loss", "cross_entropy", "--ignored-label", "-1")
    assert "other version 1" in operator("release", "runs/line", "--name", "other", *gate)
    assert "edgefed rollback other" in operator("cancel", "other", fails=True)
    with Store(operator.home.path) as store:
        gate = release_settings(store.releases.all()[0]).gate
    assert (gate.data.name, gate.data.classes, gate.ignored_label) == ("points", ("no", "yes"), -1)


@pytest.mark.parametrize(
    ("words", "cure"),
    [
        ("histogram log.csv age", "such as --bins 20,40,60 or --categories a,b."),
        ("mean log age", "such as --range 0,120."),
        ("histogram log age --bins 2.5 --range 0,9", "With a --range of two numbers, --bins is how many"),
    ],
)
def test_a_query_is_corrected_in_its_own_options(words, cure):
    refusal = str(CliRunner().invoke(edgefed, ["query", *words.split()]).exception)
    assert cure in refusal
    assert "[" not in refusal


@pytest.mark.parametrize("bins", [10, (10.0,)])
def test_a_number_of_bins_and_a_range_give_numpys_edges(bins):
    query = query_tables("histogram", "log", "age", {"bins": bins, "range": (0, 1)})["query"]
    assert query["bins"] == pytest.approx(np.histogram([], 10, (0, 1))[1].tolist())
    assert query["bins"][3] == 0.3


def test_unanswered_applicants_ask_ever_less_often_and_not_together(operator):
    token, entropy = Token.parse(operator("invite")), seeded(bytes(32))

    def asking_times():
        applicant = Applicant(SigningKey(entropy(32)), token, entropy)
        return [now for now in range(600) if applicant.poll(now)]

    crowd = [asking_times() for _ in range(20)]
    assert all(times[0] == 0 and sum(now < 20 for now in times) <= 5 for times in crowd)
    assert max(max(np.diff(times)) for times in crowd) <= 60
    assert len(set(map(tuple, crowd))) == len(crowd)
