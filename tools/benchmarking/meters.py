"""What Linux knows about other processes."""

import re
import time
from collections.abc import Iterable
from pathlib import Path

import psutil

from benchmarking.examples import run


def cpu_seconds(processes: Iterable[int]) -> float:
    """User and system time of all their threads, and of the children that they have waited for."""
    total = 0.0
    for process in processes:
        times = psutil.Process(process).cpu_times()
        # This is clock_getcpuclockid(3), which counts nanoseconds where /proc counts hundredths.
        total += time.clock_gettime(~process << 3 | 2) + times.children_user + times.children_system
    return total


def event_loop_threads(process: int) -> list[Path]:
    """Found by where they sleep, since Python doesn't tell the kernel its threads' names."""
    found = set()
    for _ in range(10):
        threads = Path(f"/proc/{process}/task").iterdir()
        found |= {thread for thread in threads if re.search("e(p_)?poll", (thread / "wchan").read_text())}
        time.sleep(0.01)
    return sorted(found)


def thread_cpu_seconds(threads: Iterable[Path]) -> float:
    return sum(int((thread / "schedstat").read_text().split()[0]) for thread in threads) / 1e9


def tcp_bytes(processes: Iterable[int]) -> tuple[int, int]:
    """The payload sent and received so far on their open connections."""
    connections = [each for process in processes for each in psutil.Process(process).net_connections("tcp")]
    ends = " or ".join(
        f"( sport = :{each.laddr.port} and dport = :{each.raddr.port} )" for each in connections
    )
    listing = run("ss", "--tcp", "--info", ends)
    sent, received = (re.findall(rf"bytes_{way}:(\d+)", listing) for way in ("acked", "received"))
    return sum(map(int, sent)), sum(map(int, received))


def resident_mib(process: int, *, peak: bool = False) -> float:
    """Shared libraries count in full. The peak is the kernel's own record, so no moment is missed."""
    status = Path(f"/proc/{process}/status").read_text()
    return int(re.search(rf"{'VmHWM' if peak else 'VmRSS'}:\s*(\d+)", status)[1]) / 1024
