"""Hosts in network namespaces of their own, joined by a router that loses and delays their IP packets.

The router is a thread between TUN devices, so it needs root and iproute2, and no netem in the kernel.
"""

import ctypes
import fcntl
import os
import select
import socket
import struct
import subprocess
import threading
import time
from collections import Counter, deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from random import Random

_TUNSETIFF, _TUN_WITHOUT_HEADER, _CLONE_NEWNET = 0x400454CA, 0x1001, 0x40000000


class Namespaces:
    def __init__(self, hosts, *, loss, delay, seed):
        """Each packet from one host to another meets `loss` and `delay` once."""
        self.addresses = {host: f"10.77.0.{number}" for number, host in enumerate(hosts, 1)}
        self.packets = Counter()
        self._loss, self._delay, self._random = loss, delay, Random(seed)
        self._tunnels, self._flying = {}, deque()
        self._cut_off, self._healed_at, self._stopping = set(), 0, False

    def __enter__(self):
        with ExitStack() as stack:
            for host in self.addresses:
                self._make(host, stack)
            (router := threading.Thread(target=self._route)).start()
            stack.callback(router.join)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stopping = True
        self._stack.close()

    def prefix(self, host):
        """Of a command that is to run there."""
        return ["ip", "netns", "exec", _name(host)]

    def partition(self, hosts, seconds):
        self._cut_off = {socket.inet_aton(self.addresses[host]) for host in hosts}
        self._healed_at = time.monotonic() + seconds

    def _make(self, host, stack):
        name, address = _name(host), self.addresses[host]
        _ip("netns", "add", name)
        stack.callback(_ip, "netns", "delete", name)
        with ThreadPoolExecutor(1) as visitor:  # Only that thread enters the namespace.
            tunnel = self._tunnels[socket.inet_aton(address)] = visitor.submit(_open_tunnel, name).result()
        stack.callback(os.close, tunnel)
        _ip("-n", name, "address", "add", f"{address}/24", "dev", "tun0")
        for link in ("tun0", "lo"):
            _ip("-n", name, "link", "set", link, "up")

    def _route(self):
        while not self._stopping:
            wait = max(self._flying[0][0] - time.monotonic(), 0) if self._flying else 0.1
            for tunnel in select.select(list(self._tunnels.values()), [], [], wait)[0]:
                self._take(os.read(tunnel, 65_536), time.monotonic())
            while self._flying and self._flying[0][0] <= time.monotonic():
                os.write(*self._flying.popleft()[1:])

    def _take(self, packet, now):
        source, target = packet[12:16], packet[16:20]
        if packet[0] >> 4 != 4 or target not in self._tunnels:
            return
        if now < self._healed_at and (source in self._cut_off) != (target in self._cut_off):
            self.packets["partitioned"] += 1
        elif self._random.random() < self._loss:
            self.packets["lost"] += 1
        else:
            self.packets["delivered"] += 1
            self._flying.append((now + self._delay, self._tunnels[target], packet))


def _name(host):
    return f"edgefed-{os.getpid()}-{host}"


def _ip(*arguments):
    subprocess.run(["ip", *arguments], check=True)


def _open_tunnel(namespace):
    with Path("/run/netns", namespace).open() as handle:
        if ctypes.CDLL(None, use_errno=True).setns(handle.fileno(), _CLONE_NEWNET):
            raise OSError(ctypes.get_errno(), "setns")
    tunnel = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(tunnel, _TUNSETIFF, struct.pack("16sH22x", b"tun0", _TUN_WITHOUT_HEADER))
    return tunnel
