"""Checks that a server which is limited to 64 MiB, with no swap, survives a burst of large lists and writes.

The server starts inside the limit, and is given 10,000 ConfigMaps of 1 KiB and 32 of 1 MB. Then for 20 s some 300
clients, each on an HTTP/1.1 connection of its own, list them all or rewrite the large ones, again and again. After a
429 a client waits for a second.

It passes if the server lives, nothing is killed for memory, every request is answered with 2xx or 429, and the server
lists and writes as usual afterwards. A list that the server cuts off because its reader lags is counted, but is no
miss: docs/api.md states that limit. Only cgroup v2 charges the sockets' buffers to the server.
"""

import asyncio
import json
import os
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from ssl import SSLContext

from clusters import Coracle
from hosts import CGROUP, CGROUP_V2, Failure, Host, number
from rest import JSON, MERGE, Client, path
from table import Table
from usage import peak_memory
from wire import BROKEN, Wire, open_many, post_all
from workloads import config_maps

LIMIT_MIB, BURST_S, PATIENCE_S = 64, 20, 300
SMALL, LARGE, LARGE_BYTES = 10_000, 32, 1_000_000
OUTCOMES = ("2xx", "429", "Cut off", "Other status", "No answer")


@dataclass
class Crowd:
    """Clients that all send the same kind of request."""

    title: str
    clients: int
    method: str = "GET"
    header: str = f"Accept: {JSON}"
    query: str = ""
    pause_s: float = 0  # after each piece of an answer. Those who pause hang up when the burst ends.
    first_object: int = 0  # Each writer has an object to itself, so none meets a conflict.
    outcomes: Counter[str] = field(default_factory=Counter)

    def request(self, client: int) -> tuple[str, bytes]:
        if self.method == "GET":
            return path("configmaps") + self.query, b""
        name = f"large{self.first_object + client}"
        value = os.urandom(500).hex() * (LARGE_BYTES // 1000)
        return path("configmaps", name), json.dumps({"metadata": {"name": name}, "data": {"value": value}}).encode()

    async def exchange(self, wire: Wire, client: int, end: float) -> str:
        """Returns the outcome, and closes a connection that is of no further use."""
        url, body = self.request(client)
        try:
            status = await wire.ask(self.method, url, self.header, body)
        except BROKEN:
            wire.close()
            return "No answer"
        outcome = "2xx" if status // 100 == 2 else "429" if status == 429 else "Other status"
        try:
            async for _ in wire.pieces():
                if self.pause_s and outcome == "2xx":
                    await asyncio.sleep(min(self.pause_s, end - time.monotonic()))
                    if time.monotonic() >= end:
                        break
        except BROKEN:
            wire.close()
            return "Cut off" if outcome == "2xx" else outcome
        if b"connection: close" in wire.head:
            wire.close()
        return outcome

    async def press(self, tls: SSLContext, wire: Wire, client: int, end: float) -> None:
        try:
            async with asyncio.timeout(BURST_S + PATIENCE_S):
                while time.monotonic() < end:
                    if wire.writer.is_closing():
                        wire = await Wire.open(tls)
                    outcome = await self.exchange(wire, client, end)
                    self.outcomes[outcome] += 1
                    if outcome != "2xx":
                        await asyncio.sleep(1)
        except OSError:  # a refused connection, or the timeout
            self.outcomes["No answer"] += 1
        wire.close()


def crowds() -> list[Crowd]:
    writers = LARGE // 2
    return [
        Crowd("Lists", 40),
        Crowd("Gzipped lists", 40, header="Accept-Encoding: gzip"),
        Crowd("Tables", 40, header=f"Accept: {JSON};as=Table;v=v1;g=meta.k8s.io"),
        Crowd("Lists by label", 40, query="?labelSelector=group%3D3"),
        Crowd("Lists, read slowly", 60, pause_s=0.1),
        Crowd("Lists, not read", 50, pause_s=BURST_S),
        Crowd("Updates of 1 MB", writers, "PUT", f"Content-Type: {JSON}"),
        Crowd("Patches of 1 MB", writers, "PATCH", f"Content-Type: {MERGE}", first_object=writers),
    ]


async def burst(tls: SSLContext, everyone: list[Crowd]) -> None:
    async def greet(wire: Wire) -> None:
        await wire.ask("GET", path("serviceaccounts", "default"), f"Accept: {JSON}")
        async for _ in wire.pieces():
            pass

    # Interleaved, so that no kind of request has the server to itself at first.
    clients = sorted(((i, crowd) for crowd in everyone for i in range(crowd.clients)), key=lambda pair: pair[0])
    wires, end = await open_many(tls, len(clients), greet), time.monotonic() + BURST_S
    await asyncio.gather(*(crowd.press(tls, wire, i, end) for (i, crowd), wire in zip(clients, wires, strict=True)))


class Limit:
    """A memory cgroup inside a host."""

    def __init__(self, host: Host) -> None:
        root = CGROUP if CGROUP_V2 else CGROUP / "memory"
        parent = next((cgroup for cgroup in host.cgroups if cgroup.parent == root), None)
        if not parent or (CGROUP_V2 and "memory" not in (parent / "cgroup.controllers").read_text().split()):
            raise Failure("the memory controller of cgroups is off: boot with cgroup_enable=memory")
        self.folder, size = parent / "limited", str(LIMIT_MIB * 2**20)
        self.folder.mkdir()
        if CGROUP_V2:
            (parent / "cgroup.subtree_control").write_text("+memory")
        (self.folder / ("memory.max" if CGROUP_V2 else "memory.limit_in_bytes")).write_text(size)
        no_swap = {"memory.swap.max": "0", "memory.memsw.limit_in_bytes": size, "memory.swappiness": "0"}
        for name, value in no_swap.items():
            if (self.folder / name).exists():
                (self.folder / name).write_text(value)
        self.wrapper = ["sh", "-ec", f'echo 0 > {root}/limited/cgroup.procs; exec "$@"', "sh"]

    def kills(self) -> int:
        return number(self.folder / ("memory.events" if CGROUP_V2 else "memory.oom_control"), "oom_kill")


def serves(api: Client) -> bool:
    with suppress(Failure, OSError):
        api.create("configmaps", "after", data={"value": "x" * LARGE_BYTES})
        return sum("value" in each["data"] for each in api.items("configmaps")) == SMALL + LARGE + 1
    return False


def run(binary: Path) -> bool:
    with Coracle(binary, nodes=1) as cluster:
        host, everyone = cluster.hosts[0], crowds()
        limit = Limit(host)
        cluster.server_wrapper = limit.wrapper
        api, pid = cluster.up(), host.pid_of("coracle")
        small = config_maps("small", SMALL)
        for i, each in enumerate(small):
            each["metadata"]["labels"] = {"group": str(i % 10)}
        with peak_memory(lambda: pid) as filling:
            post_all(api.tls, "configmaps", small, 32)
            post_all(api.tls, "configmaps", config_maps("large", LARGE, LARGE_BYTES), 1)
        with peak_memory(lambda: pid) as pressed:
            asyncio.run(burst(api.tls, everyone))
        time.sleep(2)
        recovered = serves(api)
        alive, kills = host.daemons["coracle"].poll() is None, limit.kills()
        if not alive:
            cluster.show_logs()

    answers = Table("", "Clients", *OUTCOMES, "")
    for crowd in everyone:
        wrong = crowd.outcomes["Other status"] + crowd.outcomes["No answer"]
        answers.judge(crowd.title, crowd.clients, *(crowd.outcomes[outcome] for outcome in OUTCOMES), ok=not wrong)
    server = Table(f"The server, in {LIMIT_MIB} MiB", "", "")
    server.row("Peak anonymous memory while it is filled, MiB", filling.mib, "")
    server.row("Peak anonymous memory in the burst, MiB", pressed.mib, "")
    server.judge("Kills for memory", kills, ok=not kills)
    server.judge("Lives", "yes" if alive else "no", ok=alive)
    server.judge("Writes and lists afterwards", "yes" if recovered else "no", ok=recovered)
    return answers.passed and server.passed
