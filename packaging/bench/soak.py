"""Checks that memory, descriptors, threads, mounts and disk use stay flat under a light, steady load.

A server and an agent run a Job every 3 s, and a Deployment and a DaemonSet rollout every 20 s. Every 3 s a watch
opens, and an older one ends: by its timeout, by a close, or by a reset. Each minute, between two Jobs, all of
coracle's processes on each host are sampled.

The median of the last sixth of the samples may exceed that of the sixth after the first third by 5% and 0.5 MiB for
memory and disk, and by 2 for what is counted. The first third is left out because the Events, the watch history and
the database's log take about 20 minutes to reach their bounds: expect a run of less than an hour to miss.
"""

import socket
import struct
import time
from collections import deque
from http.client import HTTPResponse
from pathlib import Path
from statistics import median

from clusters import Coracle
from hosts import Host
from rest import Client, path
from table import Table
from usage import folder_mib, mounts, usage
from workloads import Rolling, run_job

TICK_S, TICKS_PER_MINUTE = 3, 20
ROLLOUT_TICKS = (0, 7, 13)
WATCHED = ("pods", "jobs", "events", "deployments", "nodes")
OPEN_WATCHES = 4
# The growth that is tolerated, as a share and an amount on top.
TOLERANCES = {
    "Anonymous, MiB": (0.05, 0.5), "Pss, MiB": (0.05, 0.5), "Descriptors": (0, 2), "Threads": (0, 2), "Mounts": (0, 2),
    "Data folder, MiB": (0.05, 0.5),
}
# Judged as the sum of both hosts, since a rollout may leave the Deployment's odd pod on either.
MOVE_WITH_PODS = ("Descriptors", "Mounts")


class Load:
    def __init__(self, api: Client) -> None:
        self.api = api
        self.rolling = [Rolling(api, "deployments", "front", 3), Rolling(api, "daemonsets", "daemon", 2)]
        self.watches: deque[tuple[int, Client, HTTPResponse]] = deque()

    def step(self, tick: int) -> None:
        if tick % 2:
            run_job(self.api, f"job-{tick}", ttlSecondsAfterFinished=10)
        else:
            run_job(self.api, f"job-{tick}")
            self.api.delete("jobs", f"job-{tick}", "Foreground" if tick % 4 else "Background")
        if tick % TICKS_PER_MINUTE in ROLLOUT_TICKS:
            for workload in self.rolling:
                workload.roll(tick)
        self._open_watch(tick)
        if len(self.watches) > OPEN_WATCHES:
            self._end_watch(*self.watches.popleft())

    def _open_watch(self, tick: int) -> None:
        client, resource = Client(self.api.tls), WATCHED[tick % len(WATCHED)]
        now = client.call("GET", path(resource, limit=1))["metadata"]["resourceVersion"]
        url = path(resource, watch="true", resourceVersion=now, timeoutSeconds=600 if tick % 3 else 2 * TICK_S)
        self.watches.append((tick, client, client.send("GET", url)))

    def _end_watch(self, tick: int, client: Client, answer: HTTPResponse) -> None:
        if tick % 3 == 0:
            answer.read()
        elif tick % 3 == 1:
            client.connection.sock.shutdown(socket.SHUT_WR)
        else:
            client.connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        client.close()


def sample(host: Host) -> list[float]:
    """In the order of TOLERANCES."""
    used = usage(host)
    return [used.anonymous_mib, used.pss_mib, used.descriptors, used.threads, mounts(host),
            folder_mib(host.disk / "coracle")]


def run(binary: Path, minutes: int) -> bool:
    with Coracle(binary, nodes=2) as cluster:
        load = Load(cluster.up())
        hosts = dict(zip(("server", "agent"), cluster.hosts, strict=True))
        samples: dict[str, list[list[float]]] = {role: [] for role in hosts}
        progress = Table("Minute", "Host", *TOLERANCES)
        for minute in range(minutes):
            for tick in range(minute * TICKS_PER_MINUTE, (minute + 1) * TICKS_PER_MINUTE):
                due = time.monotonic() + TICK_S
                load.step(tick)
                time.sleep(max(0, due - time.monotonic()))
            for role, host in hosts.items():
                samples[role].append(sample(host))
                progress.row(minute + 1, role, *samples[role][-1])
    return judge(samples, minutes)


def judge(samples: dict[str, list[list[float]]], minutes: int) -> bool:
    third, sixth = minutes // 3, max(1, minutes // 6)
    windows = (f"Minutes {first + 1} to {first + sixth}" for first in (third, minutes - sixth))
    table = Table("", *windows, "Allowed", "")
    for column, (name, (share, amount)) in enumerate(TOLERANCES.items()):
        owners = {f"the {role}": [row[column] for row in rows] for role, rows in samples.items()}
        if name in MOVE_WITH_PODS:
            owners = {"both": [sum(values) for values in zip(*owners.values(), strict=True)]}
        for owner, series in owners.items():
            early, late = median(series[third:third + sixth]), median(series[-sixth:])
            allowed = early * (1 + share) + amount
            table.judge(f"{name}, of {owner}", early, late, allowed, ok=late <= allowed)
    return table.passed
