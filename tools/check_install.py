"""edgefed works as people install it: from a wheel or a git URL, in a fresh venv outside the checkout."""

import json
import re
from pathlib import Path

from check_common import ROOT, attempt, build_wheel, check, expect, expect_absent, install, run

LEAST_ACCURACY = 95
CONDITIONS = {"charging", "battery", "idle", "network", "heat"}


def check_demo(requirement: str, scratch: Path) -> None:
    programs = install(scratch, requirement)
    expect_absent(programs / "python", "torch")
    output = run(programs / "edgefed", "demo", "--out", "run", folder=scratch)
    accuracy = re.search(r"^Accuracy .*: ([\d.]+)%$", output, re.MULTILINE)
    expect(
        accuracy and float(accuracy[1]) > LEAST_ACCURACY, f"The demo must pass {LEAST_ACCURACY}%:\n{output}"
    )
    print(accuracy[0])
    report = (scratch / "run/report.html").read_text()
    expect("uPlot" in report and "data-chart=" in report, "The demo's report.html has no charts.")
    opener = "import onnxruntime; onnxruntime.InferenceSession('run/model.onnx')"
    run("env", "ORT_DISABLE_TELEMETRY=1", programs / "python", "-c", opener, folder=scratch)


def check_agent_without_runtime(programs: Path, scratch: Path) -> None:
    agent = ("env", f"EDGE_AGENT_HOME={scratch / 'home'}", programs / "edge-agent")
    usage = run(*agent, "--help", folder=scratch)
    expect("enroll" in usage, f"`edge-agent --help` printed:\n{usage}")
    findings = json.loads(run(*agent, "check", "--json", folder=scratch))
    expect(findings["conditions"].keys() >= CONDITIONS, f"`check` leaves a condition out: {findings}")
    runtime = findings["runtime"]
    expect(runtime["ok"] is False and "not installed" in runtime["detail"], f"`check` says {runtime}")


def check_demo_names_its_extra(programs: Path, scratch: Path) -> None:
    result = attempt(programs / "edgefed", "demo", folder=scratch)
    lines = (result.stdout + result.stderr).splitlines()
    expect(
        result.returncode == 1 and len(lines) == 1 and "[coordinator]" in lines[0],
        f"`edgefed demo` must fail with one line that names the extra. It gave {result}",
    )
    print(lines[0])


def main() -> None:
    with check("An install with no extras") as scratch:
        programs = install(scratch, str(build_wheel(scratch)))
        check_agent_without_runtime(programs, scratch)
        check_demo_names_its_extra(programs, scratch)
    with check("The demo from a wheel") as scratch:
        check_demo(f"{build_wheel(scratch)}[coordinator]", scratch)
    with check("The demo from a git URL, at the last commit") as scratch:
        url = ROOT.as_uri().replace("file://", "file://localhost", 1)  # An older pip insists on a host.
        check_demo(f"edgefed[coordinator] @ git+{url}", scratch)


if __name__ == "__main__":
    main()
