"""Rewrites agent/layout.txt, which tells the linker what code an agent does not run, or usually nobody does.

The kernel reads and maps a program in large pieces, so code that is never run takes memory if it lies among code that
is. A server and an agent are traced while they start, run Jobs and rollouts, serve a log and then idle for two minutes.
--bin must be for x86-64, and have its symbols:

    CARGO_PROFILE_RELEASE_STRIP=false cargo build --release --features etcd

An outdated list costs only memory. Run this when an idle agent has grown, or after a change of the Rust version.
"""

import fnmatch
import re
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import tracer
from clusters import Coracle
from hosts import Failure, Host
from rest import path
from workloads import Rolling, pod, run_job

TARGET = Path(__file__).resolve().parents[2] / "agent/layout.txt"
IDLE_S = 120
# What is smaller gets no line. That also leaves alone the many small functions that the compiler merges by chance.
LEAST_BYTES = 1000
# Of a v0 symbol: a crate's hash, a back reference, a disambiguator, the length of a name, or anything else.
TOKEN = re.compile(r"(Cs)\w{8,11}?_(?=\d)|(B)[^\W_]{0,3}_|s[^\W_]{0,3}_|(?P<length>[1-9]\d*_?)|.")


@dataclass(frozen=True)
class Function:
    name: str
    size: int
    pieces: tuple[str, ...]


def pieces(symbol: str) -> Iterator[str]:
    """Cuts a symbol after each name, with `*` for what differs from build to build."""
    piece, at = "", 0
    while token := TOKEN.match(symbol, at):
        at = token.end()
        if token["length"]:
            at += int(token["length"].rstrip("_"))
            yield piece + symbol[token.start():at]
            piece = ""
        else:
            piece += f"{varying}*_" if (varying := token[1] or token[2]) else token[0]
    if piece:
        yield piece


def patterns(group: list[Function], entered: set[str], taken: set[str], depth: int = 0) -> Iterator[str]:
    """The shortest beginnings of symbols that match nothing that was entered. Adds what they cover to `taken`."""
    branches = defaultdict(list)
    for function in group:
        if len(function.pieces) > depth:
            branches[function.pieces[depth]].append(function)
    for piece, branch in sorted(branches.items()):
        if sum(each.size for each in branch if each.name not in entered and each.name not in taken) < LEAST_BYTES:
            continue
        pattern, ending = "".join(branch[0].pieces[:depth + 1]) + "*", piece.rpartition("*")[2]
        if any(each.name in entered for each in branch) or fnmatch.filter([n for n in entered if ending in n], pattern):
            yield from patterns(branch, entered, taken, depth + 1)
        else:
            taken.update(each.name for each in branch)
            yield pattern


class Traced(Coracle):
    def log_of(self, host: Host) -> Path:
        return self.folder / f"{host.name}.entered"

    def wrapper(self, host: Host) -> list[str]:
        return [sys.executable, "-B", tracer.__file__, str(self.log_of(host))]

    def agent_command(self, host: Host) -> list[str]:
        return self.wrapper(host) + super().agent_command(host)


def record(binary: Path) -> list[set[str]]:
    """What the server has entered, and what the agent has."""
    with Traced(binary, nodes=2, own_copy=False) as cluster:
        cluster.server_wrapper = cluster.wrapper(cluster.hosts[0])
        api = cluster.up()
        for resource in ("daemonsets", "deployments"):
            Rolling(api, resource, resource, 2).roll(0)
        run_job(api, "job", completions=4, parallelism=4)
        api.delete("jobs", "job", "Foreground")
        for host in cluster.hosts:
            api.create("pods", host.name, spec=pod(nodeName=host.name))
        api.until_ready("pods", 6)
        api.send("GET", path("pods", f"{cluster.hosts[1].name}/log")).read()
        time.sleep(IDLE_S)
        return [set(cluster.log_of(host).read_text().split()) for host in cluster.hosts]


def run(binary: Path) -> bool:
    known = [Function(name, size, tuple(pieces(name))) for name, size in tracer.functions(binary).values()]
    if not known:
        raise Failure(f"{binary} has no symbols: build it as `layout --help` says")
    (of_server, of_agent), lines = record(binary), ["# Written by `packaging/bench/run.py layout`, and read by build.rs."]
    taken: set[str] = set()
    for section, entered in (("rare", of_server | of_agent), ("server", of_agent)):
        lines += [f"[{section}]", *patterns(known, entered, taken)]
    TARGET.write_text("\n".join(lines) + "\n")
    kept, whole = (sum(each.size for each in known if each.name not in moved) / 2**20 for moved in (taken, set()))
    print(f"{TARGET}: {len(lines)} lines, which leave {kept:.1f} of {whole:.1f} MiB of Rust code with an agent's")
    return True
