"""Memory, the cost of an idle program, and how both time and memory grow with the load."""

import statistics
import subprocess
import tempfile
import time
from argparse import Namespace
from pathlib import Path

from measure import MIB, Failure, cost, finish, folder_size, median, start
from measure import memory as measure_memory
from output import Output
from programs import Programs

# Names are in the file within 2 s, so the collector has caught up by then.
SETTLE_S = 3
DAY_S = 86_400
COLLECTOR_BYTES = 64 * MIB


def memory(programs: Programs, args: Namespace, out: Output) -> None:
    """highest resident memory of the program and of the collector"""
    out.table("Workload", "Plain, MiB", "Recorded, MiB", "Growth", "Collector, MiB")
    workloads = programs.workloads()
    for name in args.names or workloads:
        command, wrapper = workloads[name].command, programs.record(*workloads[name].flags)
        plain = measure_memory(programs, [], command, args.runs).program
        recorded, collector = measure_memory(programs, wrapper, command, args.runs)
        growth = f"{recorded / plain - 1:+.0%}"
        out.target(name != "containers" or recorded <= 1.15 * plain + 8 * MIB, f"{name} grows {growth}")
        out.target(collector <= COLLECTOR_BYTES, f"collector on {name} {collector / MIB:.0f} MiB")
        out.row(name, f"{plain / MIB:.1f}", f"{recorded / MIB:.1f}", growth, f"{collector / MIB:.1f}")

    def added(threads: int) -> float:
        command = programs.many("threads", threads)
        recorded, plain = (measure_memory(programs, it, command, args.runs) for it in (programs.record(), []))
        return recorded.program - plain.program

    count = programs.count(1000)
    each = (added(1 + count) - added(1)) / count / 1024
    out.target(each <= 256, f"{each:.0f} KiB an idle thread")
    print(f"\nEach of {count} idle threads adds {each:.0f} KiB (target: 256).")


def cpu_seconds(pid: int) -> float:
    """Of the threads that are alive, to the nanosecond."""
    return (
        sum(int(file.read_text().split()[0]) for file in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9
    )


def idle_once(programs: Programs, sites: int, seconds: int) -> tuple[float, float]:
    """The collector's share of a core, and the file's growth in a day."""
    with tempfile.TemporaryDirectory() as folder:
        command = [*programs.record(), *programs.many("stacks", sites), str(SETTLE_S + seconds + 1)]
        with start(command, folder, subprocess.PIPE) as process:
            if not process.stdout or not process.stdout.readline():
                raise Failure("the program never became idle")
            time.sleep(SETTLE_S)
            cpu, size = cpu_seconds(process.pid), folder_size(folder)
            time.sleep(seconds)
            cpu, size = cpu_seconds(process.pid) - cpu, folder_size(folder) - size
            finish(process, command)
    return cpu / seconds, size / seconds * DAY_S


def idle(programs: Programs, args: Namespace, out: Output) -> None:
    """the collector's CPU time and the file's growth while a program with 100,000 sites sleeps"""
    sites, seconds = programs.count(100_000), programs.count(20)
    samples = [idle_once(programs, sites, seconds) for _ in range(args.runs)]
    share, daily = (statistics.median(column) for column in zip(*samples, strict=True))
    out.target(share < 0.01, f"idle takes {share:.2%} of a core")
    out.target(daily < 1e6, f"an idle file grows by {daily / 1e6:.1f} MB a day")
    out.table("Sites", "Watched, s", "Share of a core (target)", "MB a day at that rate (target)")
    out.row(f"{sites:,}", str(seconds), f"{share:.3%} (1%)", f"{daily / 1e6:.2f} (1)")


def scaling(programs: Programs, args: Namespace, out: Output) -> None:
    """time and memory with ten times the threads, live blocks, stacks and processes"""
    out.table("Load", "Time, s", "Program, MiB", "Collector, MiB")
    loads = {"threads": 200, "short-threads": 2000, "blocks": 1_000_000, "stacks": 30_000, "processes": 500}
    for kind, full in loads.items():
        count = programs.count(full)
        figures = []
        for command in (programs.many(kind, count), programs.many(kind, 10 * count)):
            wall = median([cost(programs.record() + command) for _ in range(args.runs)]).wall
            resident = measure_memory(programs, programs.record(), command, args.runs)
            figures.append((wall, resident.program / MIB, resident.collector / MIB))
        cells = []
        for what, small, large in zip(("time", "memory", "collector"), *figures, strict=True):
            out.target(large <= 10 * small, f"{what} {large / small:.1f}x for ten times the {kind}")
            cells.append(f"{small:.3g} → {large:.3g} ({large / small:.1f}x)")
        out.row(f"{count:,} → {10 * count:,} {kind}", *cells)
