"""The programs that the benchmark runs, and where to get them."""

import os
import shutil
from pathlib import Path

from hosts import Failure

# Each remedy, with the programs that it brings.
COMMON = {
    "install util-linux": "nsenter setpriv unshare",
    "install iproute2": "ip",
    "install openssl": "openssl",
    "install busybox-static": "busybox",
    "install docker-registry": "docker-registry",
}
PEER = {
    "install etcd-server": "etcd",
    "install containerd": "containerd containerd-shim-runc-v2 ctr",
    "install runc": "runc",
    "install iptables": "iptables",
    "install containernetworking-plugins": "host-local",
    "put Kubernetes 1.34's server programs on PATH":
        "kube-apiserver kube-controller-manager kube-scheduler kubelet kube-proxy",
    "put CoreDNS on PATH": "coredns",
}
CNI_FOLDERS = ["/usr/lib/cni", "/usr/libexec/cni", "/opt/cni/bin"]


def find(name: str) -> Path:
    found = shutil.which(name, path=os.pathsep.join([os.environ["PATH"], *CNI_FOLDERS]))
    if not found:
        raise FileNotFoundError(name)
    return Path(found)


def require(with_peer: bool) -> None:
    """Names all that is missing at once."""
    problems = []
    for remedy, names in (COMMON | PEER if with_peer else COMMON).items():
        for name in names.split():
            try:
                program = find(name)
            except FileNotFoundError:
                problems.append(f"{name} is not on PATH: {remedy}")
                continue
            if name == "busybox" and b"/ld-" in program.read_bytes()[:4096]:
                problems.append(f"{program} needs shared libraries, which the test image lacks: {remedy}")
    if problems:
        raise Failure("\n  ".join(["programs are missing (the packages' names are Debian's):", *problems]))
