#!/usr/bin/env python3
"""Measures coracle on test hosts that it makes from namespaces, and prints Markdown tables.

    packaging/build.sh x86_64
    sudo packaging/bench/run.py compare --bin dist/coracle-VERSION-x86_64

It needs root, Python 3.11, busybox-static and docker-registry. `compare` takes 15 minutes, and also needs Kubernetes
1.34's server programs, etcd, containerd and CoreDNS on PATH. Whatever is missing is named at the start.

The hosts have no route out, and are removed when it ends. Their disks are folders in TMPDIR, or else /var/tmp, which
must be on a real disk. Variables that begin with CORACLE_ or RUST_ reach the hosts.

It exits with 1 if a figure misses its target, and with 2 if it could not measure.
"""

import argparse
import os
import resource
import signal
import sys
import traceback
from collections.abc import Collection
from pathlib import Path

import comparison
import growth
import layout
import programs
import soak
import squeeze
from clusters import INTERRUPTS
from hosts import Failure


def add_choice(parser: argparse.ArgumentParser, flag: str, known: Collection[str]) -> None:
    def parse(text: str) -> list[str]:
        if unknown := set(text.split(",")) - set(known):
            raise argparse.ArgumentTypeError(f"{min(unknown)!r} is not one of {', '.join(known)}")
        return [name for name in known if name in text.split(",")]

    parser.add_argument(flag, type=parse, default=list(known), metavar="NAMES", help=f"some of {','.join(known)}")


def arguments() -> argparse.Namespace:
    raw = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=raw)
    verbs, commands = parser.add_subparsers(dest="verb", required=True), {}
    modules = {"compare": comparison, "growth": growth, "soak": soak, "squeeze": squeeze, "layout": layout}
    for verb, module in modules.items():
        text = module.__doc__ or verb
        commands[verb] = verbs.add_parser(
            verb, help=text.splitlines()[0], description=text, formatter_class=raw)
        commands[verb].add_argument("--bin", type=Path, default=Path("target/release/coracle"), metavar="FILE",
                                    help="the binary to measure (default: %(default)s)")
    add_choice(commands["compare"], "--only", comparison.SCENARIOS)
    add_choice(commands["compare"], "--kinds", comparison.KINDS)
    add_choice(commands["growth"], "--only", growth.SCENARIOS)
    commands["soak"].add_argument("--minutes", type=int, default=60, help="how long to run (default: %(default)s)")
    args = parser.parse_args()
    if args.verb == "soak" and args.minutes < 2:
        parser.error("--minutes must be 2 or more")
    return args


def measure(args: argparse.Namespace) -> bool:
    kinds, binary = getattr(args, "kinds", ["coracle"]), args.bin.resolve()
    if os.geteuid():
        raise Failure("the test hosts need root: run this with sudo")
    if "coracle" in kinds and not (binary.is_file() and os.access(binary, os.X_OK)):
        raise Failure(f"there is no program at {args.bin}: run `cargo build --release`, or name one with --bin")
    programs.require(with_peer="kubernetes" in kinds)
    os.umask(0o022)  # The agents of `growth` are not root, and read files of ours.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 4096)), hard))
    match args.verb:
        case "compare":
            return comparison.run(binary, args.only, kinds)
        case "growth":
            return growth.run(binary, args.only)
        case "soak":
            return soak.run(binary, args.minutes)
        case "layout":
            return layout.run(binary)
        case _:
            return squeeze.run(binary)


def main() -> int:
    args = arguments()
    for interrupt in INTERRUPTS:
        if signal.getsignal(interrupt) != signal.SIG_IGN:  # as under nohup
            signal.signal(interrupt, signal.default_int_handler)
    try:
        return 0 if measure(args) else 1
    except Failure as failure:
        print(f"bench: {failure}", file=sys.stderr)
    except KeyboardInterrupt:
        return 130
    except Exception:  # noqa: BLE001 - Python's own exit code would read as a miss
        traceback.print_exc()
    return 2


if __name__ == "__main__":
    sys.exit(main())
