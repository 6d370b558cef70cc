"""Whom the dashboard answers, and how it starts and ends with `serve`."""

import json
import signal
import socket
import ssl
import subprocess
import sys

import psutil
import pytest

from coordinator.dashboard.access import TOKEN_VARIABLE, choose_access
from coordinator.simulation.processes import free_port
from edge_agent.core.errors import EdgefedError
from tests.dashboard.lived_in import Visitor, basic
from tests.eligibility.stand_ins import is_running, wait_until
from tests.programs import needs

TOKEN = "0123456789abcdef"


@pytest.fixture
def home(site, edgefed):
    edgefed(site.home, "init", "--listen", f"127.0.0.1:{free_port()}")


@pytest.fixture
def pem(tmp_path):
    needs("openssl")
    files = {"certificate": tmp_path / "cert.pem", "key": tmp_path / "key.pem"}
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    names = "subjectAltName=DNS:fleet.example,DNS:*.fleet.example,IP:127.0.0.1"
    arguments = ["-addext", names, "-out", files["certificate"], "-keyout", files["key"]]
    subprocess.run([*request.split(), *arguments], check=True, capture_output=True)
    return files


@pytest.mark.parametrize(
    ("address", "host"), [("8080", "127.0.0.1"), (":8080", "127.0.0.1"), ("[::1]:8080", "::1")]
)
def test_it_listens_on_loopback_unless_told_otherwise(address, host):
    access = choose_access(address)
    assert (access.host, access.port) == (host, 8080)


@pytest.mark.parametrize("address", ["", "localhost", "localhost:99999", "a b:1", "::1:80", "localhost:-1"])
def test_an_address_that_is_not_one_is_refused(address):
    with pytest.raises(EdgefedError, match="--dashboard takes HOST:PORT"):
        choose_access(address)


@pytest.mark.parametrize("address", ["0.0.0.0:8443", "[::]:8443", "fleet.example:8443"])
def test_beyond_loopback_it_needs_both_a_token_and_tls(address, pem):
    with pytest.raises(EdgefedError, match=f"{TOKEN_VARIABLE} and TLS"):
        choose_access(address)
    with pytest.raises(EdgefedError, match="needs TLS from --dashboard-cert"):
        choose_access(address, token=TOKEN)
    with pytest.raises(EdgefedError, match="needs a token"):
        choose_access(address, **pem)
    with pytest.raises(EdgefedError, match="at least 16"):
        choose_access(address, token="short", **pem)
    assert choose_access(address, token=TOKEN, **pem).url(8443) == "https://fleet.example:8443/"


def test_a_certificate_without_its_key_is_refused(pem):
    with pytest.raises(EdgefedError, match="aren't a certificate and its key"):
        choose_access("8443", certificate=pem["certificate"])


@pytest.mark.parametrize(
    ("host", "status"),
    [
        *((host, 200) for host in ("localhost:9", "LOCALHOST", "[::1]:9", "127.0.0.1")),
        *(
            (host, 400)
            for host in ("other.example", "localhost.example", "127.0.0.1.example", "a@localhost", "")
        ),
    ],
)
def test_it_answers_only_to_its_own_names(get, host, status):
    assert get("/api/v1/tasks", Host=host).status == status


@pytest.mark.parametrize("path", ["/", "/api/v1/status", "/nowhere", "/static/icon.svg"])
def test_every_answer_has_a_content_security_policy(get, path):
    policy = get(path).headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy
    assert "unsafe" not in policy


@pytest.mark.parametrize("method", ["POST", "PUT", "PATCH", "DELETE"])
def test_it_is_read_only(get, method):
    paths = [path.replace("{name}", "line") for path in get("/api/v1/openapi.json").json["paths"]]
    assert {get(path, method).status for path in ["/", *paths]} == {405}


def test_a_busy_port_is_named_with_the_flag_that_changes_it(site, home):

    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        result = site.edgefed("serve", "--dashboard", port, check=False)
    assert (result.returncode, len(result.stderr.splitlines())) == (1, 1)
    assert f"port {port} is in use" in result.stderr
    assert "--dashboard" in result.stderr


def test_serve_guards_it_keeps_it_going_and_takes_it_along_when_killed(site, home, pem):
    flags = ["--dashboard-cert", pem["certificate"], "--dashboard-key", pem["key"], "--json-logs"]
    server = site.start("coordinator", "serve", "--dashboard", 0, *flags, environment={TOKEN_VARIABLE: TOKEN})
    url = json.loads(server.wait_for("Dashboard"))["message"].split()[-1]
    get, bearer = Visitor(url, ssl.create_default_context(cafile=pem["certificate"])), f"Bearer {TOKEN}"

    for wrong in ("", "Bearer", f"{bearer}0", basic("é"), "Basic ~", "Basic /w=="):
        assert {get(path, Authorization=wrong).status for path in ("/", "/metrics", "/nowhere")} == {401}
    assert "edgefed invite" in get("/", Authorization=basic(TOKEN)).text
    for path, command in {"/devices": "invite", "/tasks": "submit", "/releases": "release"}.items():
        assert f"edgefed {command}" in get(path, Authorization=bearer).text
    hosts = {"fleet.example": 200, "eu.fleet.example:1": 200, "other.example": 400}
    assert {host: get("/metrics", Authorization=bearer, Host=host).status for host in hosts} == hosts

    (first,) = psutil.Process(server.handle.pid).children()
    first.kill()
    server.wait_for("starting again")
    assert get("/api/v1/status", Authorization=bearer).json["serving"]

    (second,) = psutil.Process(server.handle.pid).children()
    server.handle.send_signal(signal.SIGKILL)
    wait_until(lambda: not is_running(second.pid))
    assert all(json.loads(line).keys() >= {"time", "level", "message"} for line in server.said)
    assert TOKEN not in "".join(server.said)


def test_the_command_line_loads_no_web_framework():
    script = "import sys, coordinator.cli, coordinator.results; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout
    assert not {"fastapi", "uvicorn", "youplot"} & {*loaded.split()}
