"""Measures Kubernetes and coracle on the same work, one after the other, and holds the ratios to their targets.

Each scenario gets a fresh cluster. Memory is the sum of Pss over all of the orchestrator's processes on a host,
without the workloads. Latencies run from the request to the watch event. Run it on a quiet machine, and with no other
process of the same programs, which would share their pages and so lower their Pss.
"""

import math
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median

from clusters import Cluster, Coracle
from hosts import Failure, wait_for
from peer import Kubernetes
from rest import Client, holds, name_of, path
from table import Table, cell
from usage import link_bytes, usage
from wire import post_all
from workloads import Rolling, config_maps, pod, run_job, shell

KINDS = ("kubernetes", "coracle")
# What is measured, how many times lower coracle's figure must be, and the figure.
Figures = list[tuple[str, int, float]]


def timed(action: Callable[[], object]) -> float:
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def run_pod(api: Client, name: str, **fields: object) -> None:
    api.until("pods", api.create("pods", name, spec=pod(**fields)), lambda seen: holds(seen, "Ready"))


def start(cluster: Cluster) -> Figures:
    """From an empty disk to a finished Job, with the image's pull."""
    def first_job() -> None:
        cluster.start(cluster.hosts[0])
        cluster.until_serving()
        run_job(cluster.api, "first")

    return [("Programs on disk, MiB", 20, sum(program.stat().st_size for program in cluster.programs()) / 2**20),
            ("Empty disk to the first finished Job, s", 15, timed(first_job))]


def footprint(cluster: Cluster) -> Figures:
    """One node with one sleeping pod, after 90 s. It runs alone, as a second host would share its programs' pages."""
    run_pod(cluster.up(), "one")
    time.sleep(90)
    return [("Idle server with a pod, MiB", 35, usage(cluster.hosts[0]).pss_mib)]


def idle(cluster: Cluster) -> Figures:
    """Two nodes with one sleeping pod each, over a minute, after 45 s to settle."""
    api, (server, agent) = cluster.up(), cluster.hosts
    for host in cluster.hosts:
        run_pod(api, host.name, nodeName=host.name)
    api.close()
    time.sleep(45)
    before, sent = usage(server), link_bytes(agent)
    time.sleep(60)
    after, sent = usage(server), link_bytes(agent) - sent
    server.unplug()
    server.power_off()  # so that the agent alone is charged for its programs' pages
    return [("Idle agent with a pod, MiB", 15, usage(agent).pss_mib),
            ("Idle CPU of the server, ms/s", 100, (after.cpu_s - before.cpu_s) * 1000 / 60),
            ("Idle disk writes of the server, KiB/min", 1000, after.written_kib - before.written_kib),
            ("Idle traffic on the agent's link, KiB/min", 4, sent / 1024)]


def pods(cluster: Cluster) -> Figures:
    """Jobs and pods whose image is already there; then 50 idle pods over 30 s, after 20 s to settle."""
    api = cluster.up()
    run_job(api, "pull")
    turnarounds = [timed(partial(run_job, api, f"job-{i}")) for i in range(10)]
    batch = timed(lambda: run_job(api, "batch", completions=100, parallelism=10))
    for job in api.items("jobs"):
        api.delete("jobs", name_of(job), "Foreground")
    wait_for("the Jobs are deleted", lambda: not api.items("jobs"), 180, every=0.2)
    starts = [timed(partial(run_pod, api, f"p{i}")) for i in range(50)]
    time.sleep(20)
    before = usage(cluster.hosts[0])
    time.sleep(30)
    after = usage(cluster.hosts[0])
    return [("Pod created to Ready, median of 50, ms", 20, median(starts) * 1000),
            ("Job created to Complete, median of 10, ms", 40, median(turnarounds) * 1000),
            ("Job of 100 pods, 10 at a time, s", 15, batch),
            ("Memory with 50 pods, MiB", 25, after.pss_mib),
            ("Idle CPU with 50 pods, ms/s", 100, (after.cpu_s - before.cpu_s) * 1000 / 30)]


def rollout(cluster: Cluster) -> Figures:
    """A DaemonSet's template changes on three nodes, one node at a time."""
    daemons, times = Rolling(cluster.up(), "daemonsets", "d", 3), []
    for i in range(5):
        time.sleep(1)
        times.append(timed(partial(daemons.roll, i)))
    return [("DaemonSet rollout on 3 nodes, median of 5, s", 12, median(times))]


def objects(cluster: Cluster) -> Figures:
    """Durable creates of 1 KiB ConfigMaps, from one client and then from 32, and uncompressed lists of them."""
    api = cluster.up()
    single, many = post_all(api.tls, "configmaps", config_maps("a", 500), 1), config_maps("b", 10_000)
    bulk = timed(lambda: post_all(api.tls, "configmaps", many, 32))
    cached = path("configmaps", resourceVersion=0)  # Kubernetes' fast path
    lists = [timed(lambda: api.send("GET", cached).read()) for _ in range(7)]
    if len(api.items("configmaps")) < 10_500:
        raise Failure("the list lacks some of the ConfigMaps")
    time.sleep(10)
    return [("One durable write, median of 500, ms", 4, median(single) * 1000),
            ("10,000 writes from 32 clients, s", 6, bulk),
            ("List 10,000 objects, median of 7, ms", 4, median(lists) * 1000),
            ("Memory with 10,000 objects, MiB", 25, usage(cluster.hosts[0]).pss_mib)]


def scheduler(cluster: Cluster) -> Figures:
    """2,000 pods onto 50 Node objects that have no agent, from the first create to the last bind."""
    api, pool = cluster.up(), {"pool": "paper"}
    room = {"cpu": "8", "memory": "16Gi", "pods": "110"}
    for i in range(50):
        api.create("nodes", f"paper-{i}", pool, status={
            "capacity": room, "allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]})
    spec = {"nodeSelector": pool, "tolerations": [{"operator": "Exists"}], "automountServiceAccountToken": False,
            "containers": [shell() | {"resources": {"requests": {"cpu": "100m", "memory": "64Mi"}}}]}
    bodies = [{"metadata": {"name": f"p{i}"}, "spec": spec} for i in range(2000)]

    def place() -> None:
        post_all(api.tls, "pods", bodies, 8)
        wait_for("all pods are bound", lambda: not api.items("pods", fieldSelector="spec.nodeName=", limit=1), 300, 0.2)

    seconds = timed(place)
    if sum("nodeName" in each["spec"] for each in api.items("pods")) != len(bodies):
        raise Failure("some pods are not bound")
    return [("Create and schedule 2,000 pods, s", 8, seconds)]


# Each with its number of nodes.
SCENARIOS = {
    "start": (start, 1), "footprint": (footprint, 1), "idle": (idle, 2), "pods": (pods, 1), "rollout": (rollout, 3),
    "api": (objects, 1), "scheduler": (scheduler, 1),
}


def measure(binary: Path, name: str, kind: str) -> Figures:
    scenario, nodes = SCENARIOS[name]
    with Coracle(binary, nodes, own_copy=False) if kind == "coracle" else Kubernetes(nodes) as cluster:
        return scenario(cluster)


def run(binary: Path, only: list[str], kinds: list[str]) -> bool:
    both = len(kinds) == len(KINDS)
    table = Table("", *kinds, *(["Ratio", "Target", ""] if both else []))
    for name in only:
        for row in zip(*(measure(binary, name, kind) for kind in kinds), strict=True):
            (title, target, _), figures = row[0], {kind: figure[2] for kind, figure in zip(kinds, row, strict=True)}
            if both:
                ratio = figures["kubernetes"] / figures["coracle"] if figures["coracle"] else math.inf
                table.judge(title, *figures.values(), f"{cell(ratio)}x" if figures["coracle"] else "",
                            f"{target}x", ok=ratio >= target)
            else:
                table.row(title, *figures.values())
    return table.passed
