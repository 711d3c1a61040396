"""tracer.py LOG PROGRAM ARGUMENT...: runs an x86-64 program and its forks, and logs each Rust function that they enter.

Every function begins with a breakpoint, which is taken out when it is first hit.
"""

import ctypes
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

# From sys/ptrace.h and sys/user.h.
TRACEME, PEEKUSER, POKEUSER, CONT, DETACH, SETOPTIONS = 0, 3, 6, 7, 17, 0x4200
FOLLOW_FORKS_AND_EXECS, EXEC_EVENT, ALL_THREADS = 0x1E, 4, 0x40000000
INSTRUCTION_POINTER, BREAKPOINT = 16 * 8, b"\xcc"

ptrace = ctypes.CDLL(None).ptrace
ptrace.argtypes, ptrace.restype = [ctypes.c_long] * 4, ctypes.c_long


def functions(program: Path) -> dict[int, tuple[str, int]]:
    """Names and sizes, by address."""
    listed = subprocess.run(["nm", "--print-size", program], check=True, capture_output=True, text=True).stdout
    rows = (words for words in map(str.split, listed.splitlines()) if len(words) == 4 and words[2] in "tTW")
    return {int(address, 16): (name, int(size, 16)) for address, size, _, name in rows if name.startswith("_R")}


def base_of(pid: int, program: Path) -> int:
    maps = map(str.split, Path(f"/proc/{pid}/maps").read_text().splitlines())
    return next(int(words[0].split("-")[0], 16) for words in maps if int(words[4]) == program.stat().st_ino)


def exchange(pid: int, base: int, new: dict[int, bytes]) -> dict[int, bytes]:
    """Writes single bytes of a process's code, and returns what they were."""
    with open(f"/proc/{pid}/mem", "r+b", buffering=0) as memory:
        old = {address: os.pread(memory.fileno(), 1, base + address) for address in new}
        for address, byte in new.items():
            os.pwrite(memory.fileno(), byte, base + address)
    return old


def trace(log: Path, program: Path, arguments: list[str]) -> None:
    known = functions(program)
    original: dict[int, bytes] = {}
    bases: dict[int, int] = {}
    if not (first := os.fork()):
        ptrace(TRACEME, 0, 0, 0)
        signal.raise_signal(signal.SIGSTOP)
        os.execv(program, [str(program), *arguments])
    os.waitpid(first, 0)
    ptrace(SETOPTIONS, first, 0, FOLLOW_FORKS_AND_EXECS)
    ptrace(CONT, first, 0, 0)
    with open(log, "a", buffering=1) as entered:
        while True:
            pid, status = os.waitpid(-1, ALL_THREADS)
            if not os.WIFSTOPPED(status):
                bases.pop(pid, None)
                continue
            event, stop, onward = status >> 16, os.WSTOPSIG(status), CONT
            with suppress(OSError, StopIteration):  # It has been killed meanwhile.
                if event == EXEC_EVENT and not program.samefile(f"/proc/{pid}/exe"):
                    bases.pop(pid, None)
                    onward = DETACH
                elif event == EXEC_EVENT:
                    bases[pid] = base_of(pid, program)
                    original = exchange(pid, bases[pid], dict.fromkeys(known, BREAKPOINT))
                elif not event and stop == signal.SIGTRAP:
                    bases[pid] = base = bases.get(pid) or base_of(pid, program)
                    address = ptrace(PEEKUSER, pid, INSTRUCTION_POINTER, 0) - 1 - base
                    if address in known:
                        exchange(pid, base, {address: original[address]})
                        ptrace(POKEUSER, pid, INSTRUCTION_POINTER, base + address)
                        print(known[address][0], file=entered)
            ptrace(onward, pid, 0, 0 if stop in (signal.SIGTRAP, signal.SIGSTOP) else stop)


if __name__ == "__main__":
    trace(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:])
