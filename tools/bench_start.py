"""Times how long the commands take to answer, in the homes that $EDGEFED_HOME and $EDGE_AGENT_HOME name."""

import compileall
import statistics
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parents[1]
REPEATS = 9
PROGRAMS = {"edgefed": "coordinator", "edge-agent": "edge_agent"}


def milliseconds(package: str, argument: str) -> float:
    began = time.perf_counter()
    subprocess.run([sys.executable, "-m", package, argument], stdout=subprocess.DEVNULL, check=True)
    return 1000 * (time.perf_counter() - began)


if __name__ == "__main__":
    for program, package in PROGRAMS.items():
        compileall.compile_dir(ROOT / package, quiet=1)
        for argument in ("--help", "status"):
            times = [milliseconds(package, argument) for _ in range(REPEATS)]
            print(f"{program} {argument}: median {statistics.median(times):.0f} ms, slowest {max(times):.0f}")
