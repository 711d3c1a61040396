"""Does the same work at two sizes, ten times apart, and checks that the server's cost grows no faster than the work.

  agents    5 and 50 agents join, and start 200 and 2,000 pods of the `host` class. Then the server is killed and
            started again. Within 30 s each agent must renew its Lease and serve a log, and no pod may restart.
  objects   10,000 and 100,000 ConfigMaps of 1 KiB are created and listed. Then the server is killed and started again.
  watchers  100 and 1,000 watchers, each on its own connection, receive the same 200 events.

Each size gets a fresh cluster. Wall time is shown but not judged, as the cores and the load generator bound it. The
server's CPU time may grow 1.5 times as much as the work, and by 0.05 s more for noise. Memory is the peak of the
server's anonymous memory during a step. Its excess over an empty server's may grow 1.5 times as much as what the server
must hold, and by 2 MiB more. It must hold pods, nodes and connections, but no ConfigMaps.
"""

import asyncio
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from clusters import Coracle
from hosts import Failure, Host, wait_for
from rest import JSON, Client, name_of, path
from table import Table, cell
from usage import anonymous_mib, cpu_seconds, peak_memory
from wire import Wire, open_many, post, post_all
from workloads import config_maps, pod

FACTOR, SLACK, CPU_NOISE_S, MEMORY_NOISE_MIB = 10, 1.5, 0.05, 2
PODS_PER_AGENT, EVENTS, RETURN_S = 40, 200, 30
NOBODY = 65534


@dataclass
class Step:
    title: str
    wall_s: float
    cpu_s: float
    memory_mib: float
    within_s: float | None


class Meter:
    """Measures the server of a fresh cluster, step by step. n2 is left empty, for agents."""

    def __init__(self, cluster: Coracle) -> None:
        self.cluster, self.server = cluster, cluster.hosts[0]
        self.steps: list[Step] = []
        self._start_server()
        self.api.until_ready("nodes", 1)
        time.sleep(1)
        self.empty_mib = anonymous_mib(self.pid)

    @property
    def api(self) -> Client:
        return self.cluster.api

    def _start_server(self) -> None:
        self.started_at = time.time()
        self.cluster.start(self.server)
        self.pid = self.server.pid_of("coracle")
        self.cluster.until_serving()

    @contextmanager
    def step(self, title: str, restart: bool = False, within_s: float | None = None) -> Iterator[None]:
        """With `restart`, the step begins with the start of a new server in place of a killed one."""
        if restart:
            self.server.kill("coracle")
        began, cpu_s = time.perf_counter(), 0 if restart else cpu_seconds(self.pid)
        with peak_memory(lambda: self.pid) as peak:
            if restart:
                self._start_server()
            yield
            wall_s, cpu_s = time.perf_counter() - began, cpu_seconds(self.pid) - cpu_s
        self.steps.append(Step(title, wall_s, cpu_s, peak.mib, within_s))


def agents(meter: Meter, count: int) -> None:
    host, names = meter.cluster.hosts[1], [f"agent-{i}" for i in range(count)]
    command = meter.cluster.agent_command(host)
    meter.api.patch("nodes", meter.server.name, {"spec": {"unschedulable": True}})
    with meter.step("agents join"):
        for name in names:
            (host.disk / name).mkdir()
            os.chown(host.disk / name, NOBODY, NOBODY)
            host.spawn(name, ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups",
                              *command, "--node-name", name, "--data-dir", f"/var/lib/{name}"])
        meter.api.until_ready("nodes", count + 1)

    spec = pod("echo up; exec sleep infinity", runtimeClassName="host")
    pods = [{"metadata": {"name": f"p{i}"}, "spec": spec} for i in range(count * PODS_PER_AGENT)]
    with meter.step(f"agents start {PODS_PER_AGENT} pods each"):
        post_all(meter.api.tls, "pods", pods, 8)
        meter.api.until_ready("pods", len(pods))

    wait_for("every pod sleeps", lambda: len(sleepers(host)) == len(pods), every=0.5)
    before = sleepers(host), runs(meter.api)
    away = {each["spec"]["nodeName"]: name_of(each) for each in meter.api.items("pods")}
    if away.keys() != set(names):
        raise Failure(f"the pods are on {len(away)} of {count} agents")
    with meter.step(f"agents return to a killed server, within {RETURN_S} s", restart=True, within_s=RETURN_S):
        until_back(meter.api, away, meter.started_at)
    time.sleep(5)  # for an agent to act on what the new server has told it
    host.check()
    if (sleepers(host), runs(meter.api)) != before:
        raise Failure(f"pods were stopped or restarted when the server restarted under {count} agents")


def sleepers(host: Host) -> set[int]:
    """The pods' processes."""
    def sleeps(pid: int) -> bool:
        try:
            return Path(f"/proc/{pid}/comm").read_text() == "sleep\n"
        except OSError:
            return False

    return set(filter(sleeps, host.pids())) - {host.init}


def runs(api: Client) -> dict[str, object]:
    return {each["metadata"]["uid"]: (status["restartCount"], status["state"])
            for each in api.items("pods") for status in each["status"]["containerStatuses"]}


def until_back(api: Client, away: dict[str, str], since: float) -> None:
    """Waits until each agent has renewed its Lease after `since`, and served the log of the pod that `away` names."""
    def all_back() -> bool:
        for lease in api.items("leases"):
            node = name_of(lease)
            renewed = node in away and datetime.fromisoformat(lease["spec"]["renewTime"]).timestamp() > since
            if renewed and api.read(path("pods", f"{away[node]}/log")) == b"up\n":
                del away[node]
        return not away

    wait_for("all agents are back", all_back, 10 * RETURN_S, every=0.25)


def objects(meter: Meter, count: int) -> None:
    maps = config_maps("m", count)
    with meter.step("objects are created by 32 clients"):
        post_all(meter.api.tls, "configmaps", maps, 32)
    with meter.step("objects are listed"):
        listed = meter.api.send("GET", path("configmaps")).read()
    if listed.count(b'"value":') != count:
        raise Failure("the list lacks some of the ConfigMaps")
    with meter.step("objects are there after a restart", restart=True):
        meter.api.call("GET", path("configmaps", name_of(maps[-1])))


def watchers(meter: Meter, count: int) -> None:
    now = meter.api.call("GET", path("configmaps"))["metadata"]["resourceVersion"]

    async def begin(wire: Wire) -> None:
        status = await wire.ask("GET", path("configmaps", watch="true", resourceVersion=now), f"Accept: {JSON}")
        if status != 200:
            raise Failure(f"a watch was refused with {status}")

    async def follow(wire: Wire) -> None:
        seen = 0
        async for piece in wire.pieces():
            seen += piece.count(b"\n")
            if seen >= EVENTS:
                return
        raise Failure(f"a watch ended after {seen} of {EVENTS} events")

    async def both_steps() -> None:
        with meter.step("watchers connect"):
            wires = await open_many(meter.api.tls, count, begin)
        with meter.step(f"watchers receive {EVENTS} events"):
            await asyncio.gather(post(meter.api.tls, "configmaps", config_maps("m", EVENTS), 1), *map(follow, wires))
        for wire in wires:
            wire.close()

    asyncio.run(asyncio.wait_for(both_steps(), 600))


# Each with its smaller size, and by how much what the server must hold grows.
SCENARIOS = {"agents": (agents, 5, FACTOR), "objects": (objects, 10_000, 1), "watchers": (watchers, 100, FACTOR)}


def measure(binary: Path, name: str, size: int) -> Meter:
    with Coracle(binary, nodes=2) as cluster:
        meter = Meter(cluster)
        SCENARIOS[name][0](meter, size)
        return meter


def change(small: float, large: float) -> str:
    return f"{cell(small)} to {cell(large)} ({large / small:.1f}x)"


def run(binary: Path, only: list[str]) -> bool:
    table = Table("", "Wall time, s", "Server's CPU, s", "Allowed", "Server's memory, MiB", "Allowed", "")
    for name in only:
        _, size, held = SCENARIOS[name]
        few, many = measure(binary, name, size), measure(binary, name, size * FACTOR)
        for small, large in zip(few.steps, many.steps, strict=True):
            cpu_s = small.cpu_s * FACTOR * SLACK + CPU_NOISE_S
            memory_mib = many.empty_mib + max(0, small.memory_mib - few.empty_mib) * held * SLACK + MEMORY_NOISE_MIB
            in_time = large.within_s is None or max(small.wall_s, large.wall_s) < large.within_s
            table.judge(f"{size:,} and {size * FACTOR:,} {small.title}", change(small.wall_s, large.wall_s),
                        change(small.cpu_s, large.cpu_s), cpu_s, change(small.memory_mib, large.memory_mib), memory_mib,
                        ok=in_time and large.cpu_s <= cpu_s and large.memory_mib <= memory_mib)
    return table.passed
