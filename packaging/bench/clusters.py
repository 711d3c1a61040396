"""A cluster on fresh test hosts, and how coracle starts there. n1 is the server, and also a node."""

import os
import re
import shutil
import signal
import ssl
import subprocess
import sys
import tempfile
from abc import ABC, abstractmethod
from base64 import b64decode
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Self

import images
from hosts import HUB_IP, REGISTRY, Host, wait_for
from rest import SERVER, SERVER_IP, Client, holds, path

INTERRUPTS = {signal.SIGINT, signal.SIGTERM, signal.SIGHUP}


class Cluster(ABC):
    """Entering boots the hosts and a registry. Leaving removes all of it, and after an error shows the logs' ends."""

    api: Client

    def __init__(self, nodes: int) -> None:
        # Not /tmp, which is often in memory, where a sync costs nothing and a write is not counted.
        parent = Path(os.environ.get("TMPDIR", "/var/tmp")).resolve()
        self.folder = Path(tempfile.mkdtemp(prefix=f"coracle-bench-{os.getpid()}-", dir=parent))
        self.hub, *self.hosts = (Host(self.folder, index) for index in range(nodes + 1))

    def __enter__(self) -> Self:
        with ExitStack() as undo:
            undo.push(self)
            self._make_certificates()
            for host in (self.hub, *self.hosts):
                host.power_on()
            images.serve(self.hub, self.folder)
            undo.pop_all()
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        with ExitStack() as steps:  # last to first, and each even if another fails
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, INTERRUPTS)
            steps.callback(signal.pthread_sigmask, signal.SIG_SETMASK, mask)
            steps.callback(shutil.rmtree, self.folder)
            for host in (self.hub, *self.hosts):
                steps.callback(host.power_off)
            if isinstance(error, Exception):
                self.show_logs()

    def show_logs(self) -> None:
        for log in sorted(self.folder.glob("*/*.log")):
            if lines := log.read_text(errors="replace").splitlines()[-8:]:
                print(f"The end of {log.relative_to(self.folder)}:", *(line[:300] for line in lines),
                      sep="\n  ", file=sys.stderr)

    def _make_certificates(self) -> None:
        def make(name: str, subject: str, *more: str) -> None:
            subprocess.run(
                ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes",
                 "-days", "30", "-subj", subject, "-keyout", f"{name}.key", "-out", f"{name}.crt", *more],
                cwd=self.folder, check=True, capture_output=True)

        names = f"DNS:{REGISTRY},DNS:kubernetes,DNS:kubernetes.default.svc"
        addresses = f"IP:{HUB_IP},IP:{SERVER_IP},IP:10.43.0.1,IP:127.0.0.1"
        signed = ["-CA", "ca.crt", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
        make("ca", "/CN=bench-ca", "-addext", "keyUsage=keyCertSign")
        make("tls", "/CN=bench", *signed, "-addext", f"subjectAltName={names},{addresses}")
        make("admin", "/O=system:masters/CN=admin", *signed)

    @abstractmethod
    def programs(self) -> list[Path]:
        """What must be installed to run it."""

    @abstractmethod
    def start(self, host: Host) -> None:
        """Starts a host's daemons, and does not wait until they are ready. On n1 it also sets `api`."""

    def connect(self, authority: Path, certificate: Path, key: Path) -> None:
        tls = ssl.create_default_context(cafile=authority)
        tls.load_cert_chain(certificate, key)
        self.api = Client(tls)

    def until_serving(self) -> None:
        def serves() -> bytes | None:
            self.hosts[0].check()
            return self.api.read(path("serviceaccounts", "default"))

        wait_for("the default ServiceAccount appears", serves, 120)

    def up(self) -> Client:
        """Starts every host, and waits until each takes pods."""
        def all_ready() -> bool:
            nodes = self.api.items("nodes")
            return sum(holds(node, "Ready") and not node["spec"].get("taints") for node in nodes) == len(self.hosts)

        for host in self.hosts:
            self.start(host)
        self.until_serving()
        wait_for("the nodes are Ready", all_ready, 120, every=0.2)
        return self.api


class Coracle(Cluster):
    """With `own_copy`, each host runs a copy of the binary, which shares no page with other hosts or other runs."""

    def __init__(self, binary: Path, nodes: int, own_copy: bool = True) -> None:
        super().__init__(nodes)
        self.binary, self.own_copy = binary, own_copy
        self.data = self.hosts[0].disk / "coracle"
        self.server_wrapper: Sequence[str] = ()

    def programs(self) -> list[Path]:
        return [self.binary]

    def program_on(self, host: Host) -> str:
        if not self.own_copy:
            return str(self.binary)
        copy = host.disk / "bin/coracle"
        if not copy.exists():
            copy.parent.mkdir()
            shutil.copyfile(self.binary, copy)
            copy.chmod(0o755)
            with open(copy, "rb") as file:  # Out of the cache, so that the host is charged for what it reads.
                os.fsync(file.fileno())
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        return "/var/lib/bin/coracle"

    def agent_command(self, host: Host) -> list[str]:
        wait_for("coracle writes its join token", (self.data / "join-token").exists, 30)
        if not (host.disk / "token").exists():
            shutil.copyfile(self.data / "join-token", host.disk / "token")
        return [self.program_on(host), "agent", "--server", SERVER, "--token-file", "/var/lib/token"]

    def start(self, host: Host) -> None:
        if host is not self.hosts[0]:
            host.spawn("coracle", self.agent_command(host))
            return
        host.spawn("coracle", [*self.server_wrapper, self.program_on(host), "server"])
        wait_for("coracle writes its kubeconfig", (self.data / "kubeconfig").exists, 30)
        fields = dict(re.findall(r"([a-z-]+)-data\W+([\w+/=]+)", (self.data / "kubeconfig").read_text()))
        files = [self.folder / name for name in ("certificate-authority", "client-certificate", "client-key")]
        for file in files:
            file.write_bytes(b64decode(fields[file.name]))
        self.connect(*files)
