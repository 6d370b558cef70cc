"""What Linux knows about other processes."""

import re
import time
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import click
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


class Traffic(NamedTuple):
    """TCP payload, TLS included, and packets both ways, bare acknowledgements included."""

    bytes_up: int
    bytes_down: int
    packets: int
    connections: frozenset[tuple[int, int]]


def tcp_traffic(processes: Iterable[int]) -> Traffic:
    """The kernel's counts so far, on the connections that they have open."""
    sockets = [each for process in processes for each in psutil.Process(process).net_connections("tcp")]
    pairs = {(each.laddr.port, each.raddr.port) for each in sockets if each.raddr}
    # Paho wakes its thread through a connection to itself, which never leaves the device.
    ports = frozenset(pair for pair in pairs if pair[::-1] not in pairs)
    if not ports:
        raise click.ClickException("A device has no connection, so its traffic can't be counted.")
    wanted = " or ".join(f"( sport = :{near} and dport = :{far} )" for near, far in ports)
    listing = run("ss", "--tcp", "--info", wanted)

    def total(counter: str) -> int:
        return sum(map(int, re.findall(rf"\b{counter}:(\d+)", listing)))

    return Traffic(total("bytes_acked"), total("bytes_received"), total("segs_(?:in|out)"), ports)


def resident_mib(process: int, *, peak: bool = False) -> float:
    """Shared libraries count in full. The peak is the kernel's own record, so no moment is missed."""
    status = Path(f"/proc/{process}/status").read_text()
    return int(re.search(rf"{'VmHWM' if peak else 'VmRSS'}:\s*(\d+)", status)[1]) / 1024
