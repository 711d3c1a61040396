"""How Kubernetes starts on the test hosts: the stock programs, with etcd, containerd, kube-proxy and CoreDNS."""

import json
from base64 import b64encode
from pathlib import Path

from clusters import Cluster
from hosts import Host, wait_for
from images import PAUSE
from programs import find
from rest import PORT, SERVER, SERVER_IP, listens

# The kubelet would write these to the whole machine's kernel, so it is shown files that already hold them.
KERNEL_SETTINGS = {
    "vm/overcommit_memory": 1, "vm/panic_on_oom": 0, "kernel/panic": 10, "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1_000_000, "kernel/keys/root_maxbytes": 25_000_000,
}


def subnet(host: Host) -> str:
    return f"10.42.{host.index}.0/24"


class Kubernetes(Cluster):
    def programs(self) -> list[Path]:
        return [find(name) for name in ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler",
                                        "kubelet", "kube-proxy", "coredns", "containerd", "runc")]

    def start(self, host: Host) -> None:
        if host is self.hosts[0]:
            self._start_control_plane(host)
        self._start_worker(host)

    def _start_control_plane(self, host: Host) -> None:
        lab = self.folder
        files = [lab / name for name in ("ca.crt", "admin.crt", "admin.key")]
        authority, certificate, key = (b64encode(file.read_bytes()).decode() for file in files)
        (lab / "kubeconfig").write_text(json.dumps({
            "apiVersion": "v1", "kind": "Config", "current-context": "bench",
            "clusters": [{"name": "bench", "cluster": {"server": SERVER, "certificate-authority-data": authority}}],
            "users": [{"name": "admin", "user": {"client-certificate-data": certificate, "client-key-data": key}}],
            "contexts": [{"name": "bench", "context": {"cluster": "bench", "user": "admin"}}]}))
        host.spawn("etcd", ["etcd", "--data-dir=/var/lib/etcd", "--logger=zap", "--log-level=warn"])
        host.spawn("kube-apiserver", [
            "kube-apiserver", "--etcd-servers=http://127.0.0.1:2379", f"--advertise-address={host.ip}",
            f"--tls-cert-file={lab}/tls.crt", f"--tls-private-key-file={lab}/tls.key", f"--client-ca-file={lab}/ca.crt",
            "--authorization-mode=RBAC", "--allow-privileged",
            "--service-cluster-ip-range=10.43.0.0/16", "--kubelet-preferred-address-types=InternalIP",
            f"--service-account-key-file={lab}/tls.crt", f"--service-account-signing-key-file={lab}/tls.key",
            "--service-account-issuer=https://kubernetes.default.svc.cluster.local"])
        wait_for("kube-apiserver listens", lambda: listens(SERVER_IP, PORT))
        # No leader election and no client rate limit, so that the comparison is fair to Kubernetes.
        common = [f"--kubeconfig={lab}/kubeconfig", "--leader-elect=false", "--secure-port=0",
                  "--kube-api-qps=5000", "--kube-api-burst=5000"]
        host.spawn("kube-controller-manager", [
            "kube-controller-manager", *common, "--controllers=*", f"--root-ca-file={lab}/ca.crt",
            f"--service-account-private-key-file={lab}/tls.key"])
        host.spawn("kube-scheduler", ["kube-scheduler", *common])
        (lab / "Corefile").write_text(
            f".:53 {{\n bind {host.ip}\n kubernetes cluster.local in-addr.arpa {{\n"
            f"  kubeconfig {lab}/kubeconfig bench\n  ttl 1\n }}\n}}\n")
        host.spawn("coredns", ["coredns", "-conf", f"{lab}/Corefile"])
        self.connect(*files)

    def _start_worker(self, host: Host) -> None:
        etc, kubeconfig = host.folder / "etc", f"--kubeconfig={self.folder}/kubeconfig"
        (etc / "cni").mkdir()
        (etc / "cni/10-bench.conflist").write_text(json.dumps({"cniVersion": "1.0.0", "name": "bench", "plugins": [
            {"type": "bridge", "bridge": "cni0", "isDefaultGateway": True, "hairpinMode": True,
             "ipam": {"type": "host-local", "dataDir": "/run/cni", "ranges": [[{"subnet": subnet(host)}]]}},
            {"type": "portmap", "capabilities": {"portMappings": True}}]}))
        (etc / "containerd.toml").write_text(f"""version = 2
            [plugins."io.containerd.internal.v1.opt"]
            path = "/var/lib/containerd-opt"
            [plugins."io.containerd.grpc.v1.cri"]
            sandbox_image = "{PAUSE}"
            restrict_oom_score_adj = true
            [plugins."io.containerd.grpc.v1.cri".cni]
            bin_dir = "{find("host-local").parent}"
            conf_dir = "{etc}/cni"\n""")
        (etc / "kubelet.json").write_text(json.dumps({
            "apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration",
            "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
            "authorization": {"mode": "AlwaysAllow"}, "cgroupDriver": "cgroupfs", "oomScoreAdj": 0,
            "featureGates": {"KubeletInUserNamespace": True}, "evictionHard": {"memory.available": "100Mi"},
            "imageGCHighThresholdPercent": 100, "clusterDomain": "cluster.local", "clusterDNS": [SERVER_IP]}))
        routes = [f"ip route replace {subnet(other)} via {other.ip}" for other in self.hosts if other is not host]
        covers = [f"echo {value} > /run/{Path(key).name}; mount --bind /run/{Path(key).name} /proc/sys/{key}"
                  for key, value in KERNEL_SETTINGS.items() if Path("/proc/sys", key).exists()]
        host.sh("\n".join([*routes, *covers, "echo 1 > /proc/sys/net/ipv4/ip_forward"]))
        host.spawn("containerd", ["containerd", "--config", f"{etc}/containerd.toml"])
        host.sh("timeout 30 sh -c 'until ctr namespaces list >/dev/null 2>&1; do sleep 0.02; done'")
        host.spawn("kubelet", ["kubelet", f"--config={etc}/kubelet.json", kubeconfig, f"--node-ip={host.ip}",
                               "--volume-plugin-dir=/var/lib/kubelet/volume-plugins"])
        host.spawn("kube-proxy", [
            "kube-proxy", kubeconfig, "--cluster-cidr=10.42.0.0/16", "--oom-score-adj=0", "--conntrack-max-per-core=0",
            "--conntrack-tcp-timeout-established=0", "--conntrack-tcp-timeout-close-wait=0"])
