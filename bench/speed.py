"""Slowdown and file size. A slowdown is the median ratio over back-to-back pairs of runs."""

import statistics
import tempfile
from argparse import Namespace
from pathlib import Path

import plot
from measure import cost, finish, median, pairs, start
from output import Output, machine
from programs import PEERS, Command, Programs

# On a shared 2-core machine, a command against itself came within this of 1.00 with 15 pairs.
NOISE = 0.08
# The share of the work in the runs that massif and gperftools take part in.
SHORT = 0.2
THREADS = (1, 2, 4, 8)


def targets(programs: Programs, args: Namespace, out: Output) -> None:
    """each workload against its targets, beside heaptrack"""
    out.table(
        "Workload", "Wall", "CPU", "Target", "File, kB", "heaptrack", "Its file, kB", "Smaller (target)"
    )
    slowdowns = []
    workloads = programs.workloads()
    for name in args.names or workloads:
        workload = workloads[name]
        measured = pairs(programs.record(*workload.flags), workload.command, args.runs)
        if 0 < median(measured).wall - workload.slowdown <= NOISE:
            measured += pairs(programs.record(*workload.flags), workload.command, 2 * args.runs)
        ours = median(measured)
        slowdowns.append(ours.wall)
        out.target(ours.wall <= workload.slowdown, f"{name} {ours.wall:.2f}x")
        theirs = ["", "", ""]
        if workload.smaller and args.peer_runs:
            peer = median(pairs(PEERS["heaptrack"], workload.command, args.peer_runs))
            smaller = peer.size / ours.size
            out.target(smaller >= workload.smaller, f"{name} only {smaller:.1f}x smaller")
            theirs = [f"{peer.wall:.1f}x", f"{peer.size / 1e3:.0f}", f"{smaller:.1f}x ({workload.smaller}x)"]
        ratios = [f"{ratio:.2f}x" for ratio in (ours.wall, ours.cpu, workload.slowdown)]
        out.row(name, *ratios, f"{ours.size / 1e3:.1f}", *theirs)
    print(f"\nGeometric mean slowdown: {statistics.geometric_mean(slowdowns):.2f}x")


def modes(programs: Programs, args: Namespace, out: Output) -> None:
    """slowdown in the three modes"""
    names = ("stacks", "sizes", "counts")
    out.table("Workload", *names)
    for name in args.names or ("python", "deep", "churn-1", "churn-8"):
        workload = programs.workloads()[name]
        wrappers = [programs.record("--mode", mode, *workload.flags) for mode in names]
        walls = [median(pairs(wrapper, workload.command, args.runs)).wall for wrapper in wrappers]
        out.target(not name.startswith("churn") or walls[-1] <= 1.25, f"counts on {name} {walls[-1]:.2f}x")
        out.row(name, *(f"{wall:.2f}x" for wall in walls))


def slowdown_by_profiler(
    programs: Programs, args: Namespace, command: Command, *flags: str
) -> dict[str, float]:
    runs = {name: args.peer_runs if name in PEERS else args.runs for name in programs.profilers()}
    wrappers = programs.profilers(*flags).items()
    return {
        name: median(pairs(wrapper, command, runs[name])).wall for name, wrapper in wrappers if runs[name]
    }


def profiler_names(args: Namespace) -> list[str]:
    return ["heaplapse", *(PEERS if args.peer_runs else ())]


def peers(programs: Programs, args: Namespace, out: Output) -> None:
    """slowdown beside heaptrack, massif and gperftools, on a fifth of the work"""
    out.table("Workload", *profiler_names(args))
    for name in args.names or ("python", "sqlite", "perl", "containers", "churn-1"):
        workload = programs.workloads(SHORT)[name]
        walls = slowdown_by_profiler(programs, args, workload.command, *workload.flags)
        out.row(name, *(f"{wall:.2f}x" for wall in walls.values()))


def threads(programs: Programs, args: Namespace, out: Output) -> None:
    """slowdown of the four profilers at 1, 2, 4 and 8 threads, with a plot"""
    out.table("Workload, threads", *profiler_names(args))
    panels: plot.Panels = {}
    for name, work in (("churn", 1), ("containers", 1), ("perl", 4)):
        for count in THREADS:
            walls = slowdown_by_profiler(programs, args, programs.threaded(name, count, work))
            out.row(f"{name}, {count}", *(f"{wall:.2f}x" for wall in walls.values()))
            for profiler, wall in walls.items():
                panels.setdefault(name, {}).setdefault(profiler, []).append(wall)
    args.plot.write_text(plot.slowdown_by_threads(panels, THREADS, machine()))


def reading(programs: Programs, args: Namespace, out: Output) -> None:
    """the time of `report` against that of heaptrack_print"""
    out.table("Workload", "report, s", "heaptrack_print, s", "Faster (target)")
    for name in args.names or ("python", "cc1plus"):
        seconds, workload = [], programs.workloads()[name]
        readers = [
            (programs.record(*workload.flags), [programs.heaplapse, "report"]),
            (PEERS["heaptrack"], ["heaptrack_print"]),
        ]
        for wrapper, reader in readers:
            with tempfile.TemporaryDirectory() as folder:
                command = wrapper + workload.command
                finish(start(command, folder), command)
                [file] = Path(folder).iterdir()
                seconds.append(median([cost([*reader, str(file)]) for _ in range(args.runs)]).wall)
        ours, theirs = seconds
        out.target(theirs / ours >= 5, f"reading {name} only {theirs / ours:.1f}x faster")
        out.row(name, f"{ours:.3f}", f"{theirs:.3f}", f"{theirs / ours:.1f}x (5x)")
