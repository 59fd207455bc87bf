"""Runs one command in an empty folder, and measures its time, memory and output."""

import os
import resource
import shlex
import statistics
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from programs import Command, Programs

ENV = {
    **os.environ,
    "PYTHONMALLOC": "malloc",
    "PYTHONHASHSEED": "0",
    "PERL_HASH_SEED": "0",
    "DEBUGINFOD_URLS": "",
    "HEAPLAPSE_CONFIG": "",
}
MIB = 1 << 20


class Failure(Exception):
    pass


class Cost(NamedTuple):
    wall: float
    cpu: float
    size: float  # of what the command left in its folder


class Memory(NamedTuple):
    program: float
    collector: float


def start(
    command: Command, folder: str, stdout: int = subprocess.DEVNULL, apart: bool = False
) -> subprocess.Popen[bytes]:
    """One that is `apart` has a process group of its own."""
    quiet = subprocess.DEVNULL
    return subprocess.Popen(
        command, cwd=folder, env=ENV, stdin=quiet, stdout=stdout, stderr=quiet, start_new_session=apart
    )


def finish(process: subprocess.Popen[bytes], command: Command) -> None:
    if process.wait():
        raise Failure(f"exit status {process.returncode}: {shlex.join(command)}")


def folder_size(folder: str) -> int:
    return sum(file.stat().st_size for file in Path(folder).iterdir())


def children_cpu() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def cost(command: Command) -> Cost:
    with tempfile.TemporaryDirectory() as folder:
        cpu, wall = children_cpu(), time.perf_counter()
        finish(start(command, folder), command)
        return Cost(time.perf_counter() - wall, children_cpu() - cpu, folder_size(folder))


def pairs(wrapper: Command, command: Command, runs: int) -> list[Cost]:
    """Wall and CPU ratios of wrapped to plain runs, and the size of what the wrapper wrote."""
    ratios = []
    for turn in range(runs):
        if turn % 2:
            wrapped, plain = cost(wrapper + command), cost(command)
        else:
            plain, wrapped = cost(command), cost(wrapper + command)
        if not wrapped.size:
            raise Failure(f"no file from {shlex.join(wrapper)}")
        ratios.append(Cost(wrapped.wall / plain.wall, wrapped.cpu / plain.cpu, wrapped.size))
    return ratios


def median(costs: list[Cost]) -> Cost:
    return Cost(*(statistics.median(column) for column in zip(*costs, strict=True)))


def high_water_mark(pid: int) -> int:
    """0 for a process that has ended."""
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return sum(int(line.split()[1]) * 1024 for line in lines if line.startswith("VmHWM:"))


def high_water_mark_until_exit(process: subprocess.Popen[bytes]) -> int:
    """The figure from `wait4` would include its children's, so this one is polled."""
    highest = 0
    while process.poll() is None:
        highest = max(highest, high_water_mark(process.pid))
        time.sleep(0.001)
    return highest


def memory(programs: Programs, wrapper: Command, command: Command, runs: int) -> Memory:
    """Median highest resident bytes. Memory that program and wrapper share counts in both."""
    samples = []
    for _ in range(runs):
        with tempfile.TemporaryDirectory() as folder:
            whole = [*wrapper, programs.built("max_rss"), "rss", *command]
            process = start(whole, folder)
            collector = high_water_mark_until_exit(process)
            finish(process, whole)
            samples.append(Memory(int(Path(folder, "rss").read_text()) * 1024, collector))
    return Memory(*(statistics.median(column) for column in zip(*samples, strict=True)))
