import json
import os
import signal

import numpy as np
import onnxruntime
import psutil
import pytest
from sklearn.datasets import load_digits

from tests.eligibility.stand_ins import is_running, wait_until
from tests.end_to_end.site import rounds_in
from tests.tasks import Regression, weights_in


def test_the_demo_leaves_a_model_that_reads_digits(site, tmp_path):
    output = site.edgefed("demo", "--out", tmp_path / "run").stdout
    x, y = load_digits(return_X_y=True)
    held_out = np.random.default_rng(0).permutation(len(y))[:360]
    (logits,) = onnxruntime.InferenceSession(tmp_path / "run/model.onnx").run(
        None, {"pixels": np.float32(x[held_out] / 16)}
    )
    accuracy = (logits.argmax(axis=1) == y[held_out]).mean()
    assert accuracy > 0.95
    assert f"{accuracy:.1%}" in output
    assert json.loads((tmp_path / "run/result.json").read_text())["epsilon"] is None
    assert 'id="accuracy"' in (tmp_path / "run/report.html").read_text()
    assert not site.home.exists()


def test_the_demo_takes_a_task_and_a_broker(site, tmp_path, mosquitto_url):
    problem = Regression(tmp_path, [3, 5, 8])
    site.edgefed(
        "demo", problem.task(), "--data", problem.data, "--broker", mosquitto_url, "--out", tmp_path / "run"
    )
    problem.assert_matches(weights_in(tmp_path / "run/model.onnx"), [range(3)] * 3)


@pytest.mark.parametrize("command", ["demo", "simulate"])
def test_ctrl_c_leaves_no_process_or_scratch_file_and_keeps_the_model(site, tmp_path, command):
    problem, scratch = Regression(tmp_path, [5] * 3), tmp_path / "scratch"
    scratch.mkdir()
    arguments = (command, problem.task(rounds=100_000), "--data", problem.data, "--out", tmp_path / "run")
    running = site.start("coordinator", *arguments, environment={"TMPDIR": str(scratch)})
    running.wait_for("2/100000")
    children = psutil.Process(running.handle.pid).children(recursive=True)
    os.killpg(running.handle.pid, signal.SIGINT)
    assert running.wait() != 0
    wait_until(lambda: not any(is_running(child.pid) for child in children))
    assert not list(scratch.iterdir())
    assert "Traceback" not in "".join(running.said)
    assert len(rounds_in(tmp_path / "run")) >= 2


def test_a_killed_demo_leaves_no_process(site, tmp_path):
    problem = Regression(tmp_path, [5] * 3)
    arguments = ("demo", problem.task(rounds=100_000), "--data", problem.data, "--out", tmp_path / "run")
    running = site.start("coordinator", *arguments, environment={"TMPDIR": str(tmp_path)})
    running.wait_for("1/100000")
    children = psutil.Process(running.handle.pid).children(recursive=True)
    assert len(children) >= 5
    running.kill()
    wait_until(lambda: not any(is_running(child.pid) for child in children))


@pytest.mark.parametrize("command", ["demo", "simulate"])
def test_data_that_fits_no_device_ends_the_run_with_the_cause(site, tmp_path, command):
    problem = Regression(tmp_path, [5] * 3)
    task = problem.task(tables={"data": {"name": "pionts"}})
    result = site.edgefed(command, task, "--data", problem.data, "--out", tmp_path / "run", check=False)
    assert result.returncode == 1
    assert "sat out (no_dataset)" in result.stderr
    assert "device-000" in result.stderr


def test_a_seed_repeats_a_simulation_exactly_on_any_number_of_cores(site, tmp_path):
    problem = Regression(tmp_path, [12] * 9, features=200, outputs=30)
    task = problem.task(rounds=5, devices_per_round=4, batch_size=5, learning_rate=0.1)

    def simulate(seed, workers):
        out = tmp_path / f"run-{seed}-{workers}"
        site.edgefed(
            "simulate", task, "--data", problem.data, "--out", out, "--seed", seed, "--workers", workers
        )
        return (out / "model.onnx").read_bytes(), [
            row | {"seconds": None, "phases": None} for row in rounds_in(out)
        ]

    alone = simulate(1, 1)
    assert simulate(1, 3) == alone
    assert simulate(2, 1)[0] != alone[0]


def test_compile_describes_a_model_and_saves_its_plan(site, tmp_path):
    Regression(tmp_path, [1], features=30, outputs=4)
    assert "124" in site.edgefed("compile", tmp_path / "model.onnx", "--out", tmp_path / "line.plan").stdout
    assert (tmp_path / "line.plan").exists()


@pytest.mark.parametrize(
    ("arguments", "cure"),
    [
        (["status"], "edgefed init"),
        (["serve"], "edgefed init"),
        (["compile", "absent.onnx"], "absent.onnx"),
        (["init", "--broker", "http://x"], "mqtt://"),
    ],
)
def test_an_error_is_one_line_with_its_cure(site, arguments, cure):
    result = site.edgefed(*arguments, check=False)
    assert result.returncode == 1
    assert cure in result.stderr
    assert len(result.stderr.splitlines()) == 1
