import json
import queue
import signal

import numpy as np
import pytest
from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from edge_agent.core.protocol.publication import PUBLICATION_MARK
from edge_agent.transport.broker_url import BrokerUrl
from tests.end_to_end.site import PATIENCE, rounds_in
from tests.tasks import Regression, weights_in


def contributors(site, homes, rounds):
    histories = [json.loads(site.edge_agent(home, "history", "--json").stdout) for home in homes]
    done = [
        {entry["round"] for entry in history if entry["outcome"] == "contributed"} for history in histories
    ]
    return [[index for index, own in enumerate(done) if number in own] for number in range(1, rounds + 1)]


@pytest.mark.parametrize(("enrolled", "started", "killed"), [(10, 10, 2), (5, 4, 1)])
def test_training_finishes_with_agents_killed_in_mid_round(served, tmp_path, enrolled, started, killed):
    problem = Regression(tmp_path, [20] * enrolled)
    agents = served.start_agents(served.enrol(problem.devices)[:started])
    task = problem.task(rounds=30, gather_timeout=0.5, reply_timeout=5)
    submit = served.start("coordinator", "submit", task, "--wait")
    agents[0].wait_for("round 2: Taking part")
    for agent in agents[:killed]:
        agent.kill()
    assert submit.wait() == 0, submit.said
    assert "waiting for" in "".join(submit.said)
    run = served.results("line")
    rounds = rounds_in(run)
    assert [row["round"] for row in rounds] == list(range(1, 31))
    assert (rounds[0]["devices"], rounds[-1]["devices"]) == (started, started - killed)
    np.testing.assert_allclose(weights_in(run / "model.onnx")["weight"], problem.truth, atol=0.05)


def test_a_subscriber_to_everything_records_only_noise(served, tmp_path):
    problem = Regression(tmp_path, [20, 30, 40], features=400, outputs=100)
    url, heard = BrokerUrl.parse(served.broker), queue.SimpleQueue()
    spy = Client(CallbackAPIVersion.VERSION2)
    spy.on_subscribe = lambda *_: heard.put(b"")
    spy.on_message = lambda _, __, message: heard.put(message.payload)
    spy.connect(url.host, url.port)
    spy.subscribe("#")
    spy.loop_start()
    try:
        heard.get(timeout=PATIENCE)
        homes = served.enrol(problem.devices)
        served.start_agents(homes)
        served.edgefed("submit", problem.task(tables={"compression": {"name": "none"}}), "--wait")
        run = served.results("line")
    finally:
        spy.disconnect()
        spy.loop_stop()
    problem.assert_matches(weights_in(run / "model.onnx"), contributors(served, homes, 3))
    payloads = [heard.get() for _ in range(heard.qsize())]
    frames = [payload[13:] for payload in payloads if payload.startswith(b"\0")]
    published = [payload[13:] for payload in payloads if payload.startswith(PUBLICATION_MARK)]
    recording = np.frombuffer(b"".join(frames + published), np.uint8)
    assert sum(map(len, payloads)) - len(recording) < 30_000  # Handshakes and headers.
    up, down = (sum(row[key] for row in rounds_in(run)) for key in ("bytes_up", "bytes_down"))
    assert sum(map(len, frames)) + 3 * sum(map(len, published)) == pytest.approx(up + down, rel=0.05)
    assert sum(map(len, published)) == pytest.approx(down / 3, rel=0.1)  # One copy for the three devices.
    expected = len(recording) / 256
    assert ((np.bincount(recording) - expected) ** 2 / expected).sum() < 420  # chi-squared, one in a billion
    assert not any(word in b"".join(payloads) for word in (b"weight", b"points", problem.start.tobytes()[:8]))


def test_a_killed_coordinator_goes_on_where_it_stopped(served, tmp_path):
    problem = Regression(tmp_path, [20, 30, 40])
    served.start_agents(served.enrol(problem.devices))
    submit = served.start("coordinator", "submit", problem.task(rounds=40), "--wait")
    served.server.wait_for("round 3 of")
    served.server.kill()
    submit.wait_for("isn't running")
    served.serve()
    assert submit.wait() == 0
    problem.assert_matches(weights_in(served.results("line") / "model.onnx"), [range(3)] * 40)


def test_status_counts_devices_that_sit_out_and_their_own_log_has_the_details(site, tmp_path):
    problem = Regression(tmp_path, [20] * 4)
    np.savez(problem.devices[0] / "points.npz", x=np.zeros((4, 977)), y=np.zeros((4, 2)))
    site.init()
    site.serve()
    homes = site.enrol(problem.devices)
    agents = site.start_agents(homes)
    site.edgefed("submit", problem.task(gather_timeout=0), "--wait")
    assert "977" in agents[0].wait_for("wrong_shape")
    status = site.json("status")
    assert [status["devices"][key] for key in ("enrolled", "online", "eligible")] == [4, 4, 4]
    assert (status["tasks"][0]["state"], status["tasks"][0]["sat_out"]) == ("finished", {"wrong_shape": 1})
    assert "1 wrong_shape" in site.edgefed("status").stdout
    assert "(977" not in "".join(site.server.said)

    assert json.loads(site.edge_agent(homes[1], "check", "--json").stdout)["broker"]["ok"] is True
    own = json.loads(site.edge_agent(homes[1], "status", "--json").stdout)
    assert (own["running"], own["rounds"]) == (True, 3)
    assert "masked update" in site.edge_agent(homes[1], "history").stdout
    assert "Another agent is running" in site.edge_agent(homes[1], "run", check=False).stderr
    assert "already running" in site.edgefed("serve", check=False).stderr
    for process in (*agents, site.server):
        process.handle.send_signal(signal.SIGTERM)
        assert process.wait() == 0
        assert "Traceback" not in "".join(process.said)
