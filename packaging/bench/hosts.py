"""Test hosts: each has its own network, mounts, PIDs, hostname, cgroup root, /var/lib and /run.

They hang off one bridge on a hub that has no uplink. This process moves into the hub's network, so neither the
hosts' packets nor its own reach anything else.
"""

import ctypes
import os
import signal
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

HUB_IP = "10.99.0.1"
REGISTRY = "registry.test"
CGROUP = Path("/sys/fs/cgroup")
CGROUP_V2 = (CGROUP / "cgroup.controllers").exists()
T = TypeVar("T")


class Failure(Exception):
    """The measurement cannot go on."""


def wait_for(what: str, check: Callable[[], T | None], seconds: float = 60, every: float = 0.01) -> T:
    """Returns the first true value of `check`."""
    deadline = time.monotonic() + seconds
    while not (value := check()):
        if time.monotonic() > deadline:
            raise Failure(f"not within {seconds:g} s: {what}")
        time.sleep(every)
    return value


def number(path: Path | str, key: str) -> int:
    """The number after `key` in one of the kernel's files."""
    words = Path(path).read_text().split()
    if key not in words:
        raise ProcessLookupError(f"{path} has no {key}")  # as with a process that has just ended
    return int(words[words.index(key) + 1])


def hierarchies() -> list[Path]:
    if CGROUP_V2:
        return [CGROUP]
    return [path for path in sorted(CGROUP.iterdir()) if not path.is_symlink() and (path / "cgroup.procs").exists()]


class Host:
    """Number 0 is the hub. All processes of a host die with this one, however it ends."""

    def __init__(self, lab: Path, index: int) -> None:
        self.index = index
        self.name = f"n{index}" if index else "hub"
        self.ip = f"10.99.0.{10 + index}" if index else HUB_IP
        self.folder = lab / self.name
        self.disk = self.folder / "var/lib"
        self.cgroups = [root / f"coracle-bench-{os.getpid()}-{self.name}" for root in hierarchies()]
        self.init = 0
        self.daemons: dict[str, subprocess.Popen[bytes]] = {}
        self._env = {"PATH": os.environ["PATH"], "HOME": "/root", "SSL_CERT_FILE": str(lab / "ca.crt")}
        self._env |= {name: value for name, value in os.environ.items() if name.startswith(("RUST_", "CORACLE_"))}

    def pids(self) -> list[int]:
        found: set[int] = set()
        for folder, _, _ in os.walk(self.cgroups[0]):
            with suppress(OSError):
                found.update(map(int, Path(folder, "cgroup.procs").read_text().split()))
        return sorted(found)

    def pid_of(self, daemon: str) -> int:
        """The daemon itself, as this machine numbers it. `daemons` holds its parent, which only waits for it."""
        def child() -> int | None:
            self.check()
            for pid in reversed(self.pids()):
                with suppress(OSError):
                    if number(f"/proc/{pid}/status", "PPid:") == self.daemons[daemon].pid:
                        return pid
            return None

        return wait_for(f"{daemon} starts on {self.name}", child)

    def _in_cgroups(self, argv: list[str]) -> list[str]:
        leaves = [cgroup / "system" if CGROUP_V2 and self.init else cgroup for cgroup in self.cgroups]
        joins = "".join(f"echo 0 > {leaf}/cgroup.procs; " for leaf in leaves)
        return ["sh", "-ec", joins + 'exec "$@"', "sh", *argv]

    def _inside(self, argv: list[str]) -> list[str]:
        return self._in_cgroups(["nsenter", "-t", str(self.init), "-m", "-u", "-i", "-n", "-p", "-C", *argv])

    def _launch(self, name: str, argv: list[str]) -> None:
        with open(self.folder / f"{name}.log", "ab") as log:
            self.daemons[name] = subprocess.Popen(
                argv, env=self._env, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True)

    def sh(self, script: str) -> None:
        if subprocess.call(self._inside(["sh", "-ec", script]), env=self._env, stdin=subprocess.DEVNULL):
            raise Failure(f"failed on {self.name}: {script}")

    def spawn(self, daemon: str, argv: list[str]) -> None:
        self._launch(daemon, self._inside(argv))

    def kill(self, daemon: str) -> None:
        """SIGKILL for the daemon alone, not for what it started."""
        os.kill(self.pid_of(daemon), signal.SIGKILL)
        self.daemons.pop(daemon).wait()

    def check(self) -> None:
        for name, process in self.daemons.items():
            if process.poll() is not None:
                raise Failure(f"{name} on {self.name} ended with status {process.returncode}")

    def power_on(self) -> None:
        for folder in ("var/lib", "var/log", "etc"):
            (self.folder / folder).mkdir(parents=True)
        (self.folder / "etc/hosts").write_text(f"127.0.0.1 localhost\n{self.ip} {self.name}\n{HUB_IP} {REGISTRY}\n")
        (self.folder / "etc/resolv.conf").write_text(f"nameserver {HUB_IP}\n")
        for cgroup in self.cgroups:
            cgroup.mkdir(exist_ok=True)
            if cgroup.parent.name == "cpuset":
                for inherited in ("cpuset.cpus", "cpuset.mems"):
                    (cgroup / inherited).write_text((cgroup.parent / inherited).read_text())
        self._launch("init", self._in_cgroups([
            "setpriv", "--pdeathsig=KILL", "unshare", "-m", "-u", "-i", "-n", "-p", "-C", "--kill-child",
            "--mount-proc", "env", "--ignore-signal=CHLD", "sleep", "infinity"]))
        init = self.pid_of("init")
        wait_for(f"{self.name} boots", lambda: Path(f"/proc/{init}/comm").read_text() == "sleep\n")
        self.init = init
        if CGROUP_V2:  # which allows no process in a cgroup that delegates
            (self.cgroups[0] / "system").mkdir()
            for pid in self.pids():
                (self.cgroups[0] / "system/cgroup.procs").write_text(str(pid))
        self._mount()
        self._plug_in()

    def _mount(self) -> None:
        cgroups = f"mount -t {'cgroup2' if CGROUP_V2 else 'tmpfs'} none {CGROUP}"
        for name in [] if CGROUP_V2 else [cgroup.parent.name for cgroup in self.cgroups]:
            kind = {"unified": "cgroup2", "systemd": "cgroup -o none,name=systemd"}.get(name, f"cgroup -o {name}")
            cgroups += f"\nmkdir {CGROUP}/{name}; mount -t {kind} cgroup {CGROUP}/{name}"
        self.sh(f"""echo {self.name} > /proc/sys/kernel/hostname
            umount -l /sys; mount -t sysfs sysfs /sys
            {cgroups}
            resolver=$(readlink -m /etc/resolv.conf)
            mount -t tmpfs none /run
            case $resolver in /run/*) mkdir -p "${{resolver%/*}}"; touch "$resolver";; esac
            for path in var/lib var/log etc/hosts etc/resolv.conf; do mount --bind '{self.folder}'/$path /$path; done
            [ ! -d /etc/coracle ] || mount -t tmpfs none /etc/coracle
            mount --make-rshared /
            ip link set lo up""")

    def _plug_in(self) -> None:
        if self.index:
            subprocess.run(["ip", "link", "add", self.name, "master", "br0", "up", "type", "veth",
                            "peer", "name", "eth0", "netns", str(self.init)], check=True)
            self.sh(f"ip addr add {self.ip}/24 dev eth0; ip link set eth0 up; ip route add default via {HUB_IP}")
            return
        self.sh(f"ip link add br0 type bridge; ip addr add {HUB_IP}/24 dev br0; ip link set br0 up")
        with open(f"/proc/{self.init}/ns/net", "rb") as network:
            if ctypes.CDLL(None, use_errno=True).setns(network.fileno(), 0):
                raise Failure(f"cannot enter the hub's network: {os.strerror(ctypes.get_errno())}")

    def unplug(self) -> None:
        subprocess.run(["ip", "link", "del", self.name], check=True)

    def power_off(self) -> None:
        """Kills every process of the host and removes its cgroups. It is safe at any stage of a boot, and twice."""
        def all_dead() -> bool:
            pids = self.pids()
            for pid in pids:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            return not pids

        def cgroups_removed() -> bool:
            for root in self.cgroups:
                for folder, _, _ in os.walk(root, topdown=False):
                    with suppress(OSError):
                        os.rmdir(folder)
            return not any(root.exists() for root in self.cgroups)

        # First the daemons, so that their parents reap them: a PID namespace cannot end while it holds a zombie.
        parents = {process.pid for process in self.daemons.values()}
        for pid in set(self.pids()) - parents:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        while self.daemons:
            _, process = self.daemons.popitem()
            with suppress(subprocess.TimeoutExpired):
                process.wait(5)
            process.kill()
            process.wait()
        wait_for(f"{self.name} powers off", all_dead)
        wait_for(f"the cgroups of {self.name} go", cgroups_removed)
