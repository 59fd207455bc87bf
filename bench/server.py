"""redis-server under redis-benchmark: throughput, tail latency and memory."""

import csv
import json
import os
import signal
import statistics
import subprocess
import tempfile
import time
from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from allocators import ALLOCATORS, SAMPLING, add_growth
from measure import Failure, Memory, finish, high_water_mark, high_water_mark_until_exit, start
from output import Output
from programs import PEERS, Command, Programs

SOCKET = "redis.sock"
REDIS = ["redis-server", "--port", "0", "--unixsocket", SOCKET, "--save", "", "--pidfile", "pid"]
START_S = 30
KEYS = 2_000_000
CONNECTIONS = 50


class Load(NamedTuple):
    pipeline: int
    requests: int


# Without a pipeline the work is mostly system calls, and with one it is mostly allocations.
LOADS = (Load(pipeline=1, requests=200_000), Load(pipeline=16, requests=1_000_000))
FILLING = Load(pipeline=64, requests=2 * KEYS)


class Served(NamedTuple):
    per_second: float
    p99_ms: float


class Server(NamedTuple):
    folder: str
    wrapper: subprocess.Popen[bytes]

    def serve(self, load: Load, programs: Programs) -> Served:
        counts = ["-P", load.pipeline, "-n", programs.count(load.requests), "-r", programs.count(KEYS)]
        client = [
            "redis-benchmark",
            "-s",
            SOCKET,
            "-t",
            "set",
            "--csv",
            "-c",
            *map(str, [CONNECTIONS, *counts]),
        ]
        [row] = csv.DictReader(subprocess.check_output(client, cwd=self.folder, text=True).splitlines())
        return Served(float(row["rps"]), float(row["p99_latency_ms"]))

    def resident(self) -> int:
        return high_water_mark(int(Path(self.folder, "pid").read_text()))

    def shut_down(self) -> int:
        """Returns the wrapper's highest resident bytes."""
        subprocess.run(["redis-cli", "-s", SOCKET, "shutdown"], cwd=self.folder, check=True)
        highest = high_water_mark_until_exit(self.wrapper)
        finish(self.wrapper, REDIS)
        return highest

    def require_profile(self, programs: Programs, least_allocations: int) -> None:
        """A profiler that saw nothing would look very fast."""
        files = [file for file in Path(self.folder).iterdir() if file.is_file() and file.name != "pid"]
        if not files:
            raise Failure("a profiler left no file of redis-server")
        if files[0].suffix == ".lapse":
            report = subprocess.check_output([programs.heaplapse, "report", "--json", "--top", "0", files[0]])
            if json.loads(report)["totals"]["allocations"] < least_allocations:
                raise Failure("heaplapse missed allocations of redis-server")


@contextmanager
def running(wrapper: Command) -> Iterator[Server]:
    with tempfile.TemporaryDirectory() as folder:
        process, deadline = start([*wrapper, *REDIS], folder, apart=True), time.monotonic() + START_S
        try:
            while not Path(folder, SOCKET).exists():
                if process.poll() is not None or time.monotonic() > deadline:
                    raise Failure(f"redis-server did not start under {wrapper[0]}")
                time.sleep(0.01)
            yield Server(folder, process)
        finally:
            if process.poll() is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()


def speed_by_profiler(programs: Programs, args: Namespace, out: Output) -> None:
    jemalloc = ALLOCATORS["jemalloc"].preloaded()
    wrappers = {
        "Alone": jemalloc,
        "heaplapse": [*programs.record(), *jemalloc],
        "jemalloc's sampling": [*SAMPLING, *jemalloc],
    }
    if args.peer_runs:
        # It follows no `exec`, so it gets the allocator that redis-server is linked with.
        wrappers["heaptrack"] = PEERS["heaptrack"]
    served: dict[str, list[list[Served]]] = {name: [] for name in wrappers}
    # The profilers take turns, so that all meet the same noise.
    for turn in range(args.runs):
        for name, wrapper in wrappers.items():
            if name not in PEERS or turn < args.peer_runs:
                with running(wrapper) as server:
                    served[name].append([server.serve(load, programs) for load in LOADS])
                    server.shut_down()
                    if name != "Alone":
                        server.require_profile(programs, sum(programs.count(it.requests) for it in LOADS))

    titles = [title for load in LOADS for title in (f"Requests/s, pipeline {load.pipeline}", "p99, ms")]
    out.table("Profiler", *titles)
    for name, turns in served.items():
        cells = []
        for runs in zip(*turns, strict=True):
            per_second, p99_ms = (statistics.median(column) for column in zip(*runs, strict=True))
            cells += [f"{per_second:,.0f}", f"{p99_ms:.2f}"]
        out.row(name, *cells)


def memory_by_allocator(programs: Programs, out: Output) -> None:
    """From one run of each: memory hardly varies."""
    out.table("Allocator", "Alone, MiB", "Recorded, MiB", "Growth", "Collector, MiB")
    for name, allocator in ALLOCATORS.items():
        with running(allocator.preloaded()) as server:
            server.serve(FILLING, programs)
            plain = server.resident()
            server.shut_down()
        with running([*programs.record(), *allocator.preloaded()]) as server:
            server.serve(FILLING, programs)
            recorded = Memory(server.resident(), server.shut_down())
            server.require_profile(programs, programs.count(FILLING.requests))
        add_growth(out, name, plain, recorded, f"redis-server under {name}")


def server(programs: Programs, args: Namespace, out: Output) -> None:
    """redis-server's throughput and tail latency under each profiler, and its memory under each allocator"""
    speed_by_profiler(programs, args, out)
    memory_by_allocator(programs, out)
