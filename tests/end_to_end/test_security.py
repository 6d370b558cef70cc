import json
import os
import queue
import socket
import subprocess
import time
from datetime import timedelta

import pytest
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from coordinator import serve
from coordinator.fleet.broker import EmbeddedBroker
from coordinator.fleet.signatory import Signatory
from coordinator.home import Home, pki
from coordinator.simulation.processes import free_port
from edge_agent import EdgefedError, enroll
from edge_agent.core.protocol.directions import Credential
from edge_agent.core.protocol.token import Token
from edge_agent.core.protocol.topics import COORDINATOR, Topics
from edge_agent.state.home import AgentHome
from edge_agent.transport.broker_url import BrokerUrl
from edge_agent.transport.mqtt import MqttTransport
from edge_agent.transport.tls import client_context
from tests.end_to_end.site import PATIENCE, rounds_in
from tests.mosquitto import running_mosquitto
from tests.tasks import Regression, weights_in


@pytest.fixture(params=["amqtt", "mosquitto"])
def secured(request, site, stack):
    url = f"mqtts://127.0.0.1:{free_port()}"
    if request.param == "amqtt":
        site.edgefed("init", "--listen", url)
    else:
        request.getfixturevalue("needs_mosquitto")
        site.edgefed("init", "--broker", url)
        stack.enter_context(running_mosquitto(site.edgefed("broker-config").stdout.strip()))
    site.serve()
    return site


@pytest.fixture
def impatient(monkeypatch):
    """Has `enroll` give up at its first failure to connect, which it would otherwise wait out."""
    drive = MqttTransport.drive

    def until_failure(transport, endpoint, *, until, timeout):
        return drive(transport, endpoint, until=lambda: until() or transport.failed, timeout=timeout)

    monkeypatch.setattr(MqttTransport, "drive", until_failure)


class Visitor:
    """A plain MQTT client at the fleet's broker."""

    def __init__(self, stack, fleet, credential, *, will=None):
        self.heard, self._events = queue.SimpleQueue(), queue.SimpleQueue()
        self.client = client = Client(CallbackAPIVersion.VERSION2, reconnect_on_failure=False)
        client.on_connect = lambda _, __, ___, code, ____: self._events.put(not code.is_failure)
        client.on_disconnect = lambda *_: self._events.put(False)
        client.on_subscribe = lambda *_: self._events.put(True)
        client.on_message = lambda _, __, message: self.heard.put((message.topic, message.payload))
        client.tls_set_context(client_context(fleet.brokers[0], credential))
        if will:
            client.will_set(will, b"forged")
        url = BrokerUrl.parse(fleet.broker.address)
        try:
            client.connect(url.host, url.port)
        except OSError:
            self._events.put(False)
        client.loop_start()
        stack.callback(client.loop_stop)
        stack.callback(client.disconnect)
        self.admitted = self._events.get(timeout=PATIENCE)

    def listen(self, *topics):
        for topic in topics:
            self.client.subscribe(topic)
            self._events.get(timeout=PATIENCE)

    def messages(self):
        return [self.heard.get() for _ in range(self.heard.qsize())]


def test_strangers_the_revoked_and_impostors_get_nothing_and_rounds_go_on(secured, tmp_path, stack):
    problem, home = Regression(tmp_path, [20] * 5), Home(secured.home)
    fleet, homes = home.fleet(), [AgentHome(path) for path in secured.enrol(problem.devices)]
    topics, (victim, *_, impostor_id, revoked_id) = (
        Topics(fleet.trust.fleet),
        [each.identity().id for each in homes],
    )
    others = ["#", f"edgefed/{topics.fleet}/#", topics.down("+"), topics.down(victim), topics.up(victim)]
    agents = secured.start_agents([each.path for each in (*homes[:3], homes[4])])
    revoked = Visitor(stack, fleet, homes[4].credential())
    revoked.listen(*others)
    secured.edgefed("revoke", revoked_id)
    agents[3].wait_for("revoked")

    foreign = Home(tmp_path / "foreign")
    foreign.create(fleet.broker, os.urandom)
    assert not Visitor(stack, fleet, None).admitted
    assert not Visitor(stack, fleet, Signatory.of(foreign).client_credential(COORDINATOR)).admitted
    token = Token.parse(secured.invite())
    applicant = Visitor(stack, fleet, Credential(token.secret, token.tls_chain))
    impostor = Visitor(stack, fleet, homes[3].credential(), will=topics.up(victim))
    observers = [
        Visitor(stack, fleet, credential)
        for credential in (Signatory.of(home).client_credential(COORDINATOR), homes[0].credential())
    ]
    observers[0].listen(topics.up("#"))
    observers[1].listen(topics.down(victim), topics.down("all"))
    for visitor in (applicant, impostor):
        visitor.listen(*others)

    submit = secured.start("coordinator", "submit", problem.task(rounds=30, devices_per_round=3), "--wait")
    agents[0].wait_for("round 2")
    for visitor in (applicant, impostor, revoked):
        for topic in (topics.up(victim), topics.down(victim), topics.down("all")):
            visitor.client.publish(topic, b"forged")
    impostor.client.publish(topics.up(impostor_id), b"own").wait_for_publish(PATIENCE)
    impostor.client.socket().shutdown(socket.SHUT_RDWR)
    assert submit.wait() == 0

    run = secured.results("line")
    problem.assert_matches(weights_in(run / "model.onnx"), [range(3)] * 30)
    assert {row["attempts"] for row in rounds_in(run)} == {1}
    seen = [payload for observer in observers for _, payload in observer.messages()]
    assert (b"own" in seen, b"forged" in seen) == (True, False)
    overheard = {topic for visitor in (applicant, impostor, revoked) for topic, _ in visitor.messages()}
    assert overheard <= {topics.down(revoked_id)}  # Its own refusal.
    assert json.loads(secured.edge_agent(homes[4].path, "check", "--json").stdout)["broker"]["ok"] is False


def test_a_machine_with_only_fleet_toml_and_the_authority_key_can_invite(site, tmp_path):
    site.init()
    site.serve()
    (away := tmp_path / "away").mkdir()
    (away / "fleet.toml").write_bytes((site.home / "fleet.toml").read_bytes())
    key = (site.home / "authority.key").rename(tmp_path / "away.key")
    token = site.edgefed("invite", "--authority", key, environment={"EDGEFED_HOME": str(away)}).stdout
    assert [path.name for path in away.iterdir()] == ["fleet.toml"]
    enroll(token, home=tmp_path / "device")
    assert [row["state"] for row in site.json("invitations")] == ["used up"]


def test_a_bad_token_is_refused_with_its_reason_and_none_is_stored(site, tmp_path, impatient):
    site.edgefed("init", "--listen", f"mqtts://127.0.0.1:{free_port()}", "--authority", tmp_path / "away.key")
    site.serve()
    assert "--authority" in site.edgefed("invite", check=False).stderr
    once, expired, closed = (
        site.invite("--authority", tmp_path / "away.key", *flags) for flags in ([], ["--expires", "0s"], [])
    )
    site.edgefed("revoke", Token.parse(closed).invitation.id)
    site.edge_agent(tmp_path / "a", "enroll", input=once)
    site.edge_agent(tmp_path / "a", "enroll", environment={"EDGE_AGENT_TOKEN": once})  # The same one again.
    for token, reason in ((once, "used up"), (expired, "expired"), (closed, "revoked")):
        with pytest.raises(EdgefedError, match=reason):
            enroll(token, home=tmp_path / "b")
    stored = b"".join(
        path.read_bytes()
        for folder in (site.home, tmp_path / "a")
        for path in folder.rglob("*")
        if path.is_file()
    )
    assert Token.parse(once).secret not in stored
    assert sorted(row["state"] for row in site.json("invitations")) == ["expired", "revoked", "used up"]

    other = {"EDGEFED_HOME": str(tmp_path / "other")}
    site.edgefed("init", "--listen", Home(site.home).fleet().broker.listen, environment=other)
    foreign = site.edgefed("invite", environment=other).stdout
    with pytest.raises(EdgefedError, match="another fleet"):
        enroll(foreign, home=tmp_path / "a")
    with pytest.raises(EdgefedError, match="certificate"):
        enroll(foreign, home=tmp_path / "b", timeout=PATIENCE)


def test_a_failed_connection_names_its_step(site, tmp_path, monkeypatch, impatient):
    site.edgefed("init", "--listen", f"mqtts://127.0.0.1:{free_port()}")
    token, home = site.invite(), Home(site.home)
    fleet, signatory = home.fleet(), Signatory.of(home)

    def failure():
        with pytest.raises(EdgefedError) as error:
            enroll(token, home=tmp_path / "device", timeout=PATIENCE)
        return str(error.value)

    assert "Nothing answers on port" in failure()
    with EmbeddedBroker(
        BrokerUrl.parse(fleet.broker.listen), Topics(fleet.trust.fleet), fleet.root
    ) as broker:
        broker.present(signatory.broker_credential(["elsewhere.invalid"]))
        assert "certificate" in failure()
        with monkeypatch.context() as patch:
            patch.setattr(pki, "BROKER_LIFETIME", timedelta(days=-1))
            broker.present(signatory.broker_credential(fleet.broker.hosts))
        assert "clock" in failure()
        serve.BrokerUpkeep(signatory, broker).run(
            fleet, frozenset({Token.parse(token).invitation.id}), time.time()
        )
        assert "credentials" in failure()

    def no_such_name(*_):
        raise socket.gaierror

    monkeypatch.setattr(socket, "getaddrinfo", no_such_name)
    assert "name" in failure()


def test_mosquitto_gets_a_new_certificate_each_day_without_a_restart(site, needs_mosquitto, stack):
    site.edgefed("init", "--broker", f"mqtts://127.0.0.1:{free_port()}")
    stack.enter_context(running_mosquitto(site.edgefed("broker-config").stdout.strip()))
    home = Home(site.home)
    fleet, signatory = home.fleet(), Signatory.of(home)
    context, url = (
        client_context(fleet.brokers[0], signatory.client_credential("x")),
        BrokerUrl.parse(fleet.broker.address),
    )

    def presented():
        with context.wrap_socket(
            socket.create_connection((url.host, url.port)), server_hostname=url.host
        ) as tls:
            return tls.getpeercert(binary_form=True)

    upkeep, seen = serve.BrokerUpkeep(signatory, None), [presented()]
    for day in range(2):
        upkeep.run(fleet, frozenset(), day * 86_400)
        while (certificate := presented()) == seen[-1]:
            pass
        seen.append(certificate)
    assert len(set(seen)) == 3


def test_a_managed_broker_works_by_url_over_secure_websockets(site, tmp_path, needs_mosquitto, stack):
    vendor, port = Home(tmp_path / "vendor"), free_port()
    site.edgefed(
        "init", "--broker", f"wss://127.0.0.1:{port}", environment={"EDGEFED_HOME": str(vendor.path)}
    )
    site.edgefed(
        "broker-config", "--out", tmp_path / "broker", environment={"EDGEFED_HOME": str(vendor.path)}
    )
    config, passwords = tmp_path / "broker/mosquitto.conf", tmp_path / "broker/passwords"
    subprocess.run(["mosquitto_passwd", "-b", "-c", passwords, "fleet", "p@ss/word"], check=True)
    kept = [
        line
        for line in config.read_text().splitlines()
        if not line.startswith(("acl", "require", "use_", "cafile"))
    ]
    config.write_text(
        "\n".join([*kept, f"password_file {passwords}", f"listener {free_port()} 127.0.0.1", ""])
    )
    stack.enter_context(running_mosquitto(config))
    site.edgefed(
        "init",
        "--broker",
        f"wss://fleet:p%40ss%2Fword@127.0.0.1:{port}/mqtt",
        "--ca",
        tmp_path / "broker/authority.pem",
    )
    site.serve()
    problem = Regression(tmp_path, [5] * 3)
    site.start_agents(site.enrol(problem.devices))
    site.edgefed("submit", problem.task(), "--wait")
    assert "ss%2F" not in site.edgefed("status").stdout + "".join(site.server.said)


def test_the_fleet_moves_to_a_new_address_and_to_tls(site, tmp_path):
    site.init()
    site.serve()
    problem = Regression(tmp_path, [5] * 3)
    homes = site.enrol(problem.devices)
    agents = site.start_agents(homes[:2])
    address = f"wss://127.0.0.1:{free_port()}"
    site.edgefed("move", "--listen", address)
    assert "haven't heard" in site.edgefed("move", "--finish", check=False).stderr
    agents += site.start_agents(homes[2:])
    while site.json("status")["move"]["untold"]:
        pass
    agents.pop().kill()
    site.edgefed("move", "--finish")
    site.start_agents(homes[2:])
    site.edgefed("submit", problem.task(), "--wait")
    assert [[broker.url for broker in AgentHome(home).enrolment().brokers] for home in homes] == [
        [address]
    ] * 3
