"""What an orchestrator uses, read from /proc."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from hosts import Host, number


@dataclass
class Usage:
    pss_mib: float = 0
    anonymous_mib: float = 0
    cpu_s: float = 0
    written_kib: float = 0
    descriptors: int = 0
    threads: int = 0


def cpu_seconds(pid: int) -> float:
    """The process's CPU clock, which is finer than the ticks in /proc."""
    return time.clock_gettime((~pid << 3) | 2)


def anonymous_mib(pid: int) -> float:
    return number(f"/proc/{pid}/status", "RssAnon:") / 1024


def own_pids(host: Host) -> list[int]:
    """The orchestrator's processes: all of the host's, but for the workloads and what makes the host."""
    root, found = os.stat(f"/proc/{host.init}/root"), []
    for pid in host.pids():
        with suppress(OSError):
            name = Path(f"/proc/{pid}/comm").read_text().strip()
            contained = not os.path.samestat(os.stat(f"/proc/{pid}/root"), root)
            if not (name in ("sleep", "unshare", "nsenter") or (contained and name in ("busybox", "sh"))):
                found.append(pid)
    return found


def usage(host: Host) -> Usage:
    """Sums over the orchestrator's processes. A page that several share counts once."""
    host.check()
    total = Usage()
    for pid in own_pids(host):
        with suppress(OSError):
            total.pss_mib += number(f"/proc/{pid}/smaps_rollup", "Pss:") / 1024
            total.anonymous_mib += number(f"/proc/{pid}/smaps_rollup", "Pss_Anon:") / 1024
            total.written_kib += number(f"/proc/{pid}/io", "write_bytes:") / 1024
            total.cpu_s += cpu_seconds(pid)
            total.descriptors += len(os.listdir(f"/proc/{pid}/fd"))
            total.threads += number(f"/proc/{pid}/status", "Threads:")
    return total


def link_bytes(host: Host) -> int:
    """Received and sent on the host's cable."""
    counters = Path(f"/proc/{host.init}/root/sys/class/net/eth0/statistics")
    return sum(int((counters / name).read_text()) for name in ("rx_bytes", "tx_bytes"))


def mounts(host: Host) -> int:
    """In every mount namespace that the orchestrator has a process in."""
    counts = {}
    for pid in own_pids(host):
        with suppress(OSError):
            counts[os.readlink(f"/proc/{pid}/ns/mnt")] = Path(f"/proc/{pid}/mountinfo").read_text().count("\n")
    return sum(counts.values())


def folder_mib(top: Path) -> float:
    blocks = 0
    for folder, folders, files in os.walk(top):
        for name in folders + files:
            with suppress(FileNotFoundError):
                blocks += os.lstat(os.path.join(folder, name)).st_blocks
    return blocks * 512 / 2**20


@dataclass
class Peak:
    mib: float = 0


@contextmanager
def peak_memory(pid: Callable[[], int]) -> Iterator[Peak]:
    """Samples a process's anonymous memory every 20 ms, as the kernel's own peak includes mapped files."""
    peak, over = Peak(), threading.Event()

    def sample() -> None:
        with suppress(OSError):
            peak.mib = max(peak.mib, anonymous_mib(pid()))

    def keep_sampling() -> None:
        while not over.wait(0.02):
            sample()

    sampler = threading.Thread(target=keep_sampling, daemon=True)
    sampler.start()
    try:
        yield peak
    finally:
        over.set()
        sampler.join()
        sample()
