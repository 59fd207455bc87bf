"""What Python's frames and objects cost, beside memray. The plain run has Python's own allocator."""

import statistics
from argparse import Namespace
from typing import NamedTuple

from measure import MIB, Cost, cost, median, memory
from output import Output
from programs import SOURCES, Command, Programs

# The other benchmarks set it, so that native profilers see every object.
OWN_ALLOCATOR = ["env", "-u", "PYTHONMALLOC"]
OURS = {"`lines`": ["--python", "lines"], "Default": [], "`native`": ["--python", "native"]}
MEMRAY_OBJECTS = "memray, objects"
MEMRAY = {"memray": [], MEMRAY_OBJECTS: ["--trace-python-allocators"]}


class Job(NamedTuple):
    arguments: Command
    slowdown: float | None  # target for the default


def jobs(scale: float) -> dict[str, Job]:
    imports = f"{SOURCES}/python_imports.py"
    return {
        "json": Job([f"{SOURCES}/python_work.py", str(5 * scale)], 1.5),
        "pandas": Job([imports, "pandas"], 2.0),
        "sympy": Job([imports, "sympy"], 2.0),
        "deep": Job([f"{SOURCES}/python_deep.py", str(scale)], None),
    }


def against_plain(plain: Command, profiled: dict[str, Command], runs: int) -> tuple[float, dict[str, Cost]]:
    """The plain run's seconds, and each command's median ratios to the plain runs before and after it."""
    ratios: dict[str, list[Cost]] = {name: [] for name in profiled}
    plains = [cost(plain)]
    for _ in range(runs):
        for name, command in profiled.items():
            measured = cost(command)
            plains.append(cost(plain))
            near = median(plains[-2:])
            ratios[name].append(Cost(measured.wall / near.wall, measured.cpu / near.cpu, measured.size))
    return statistics.median(run.wall for run in plains), {name: median(ratios[name]) for name in ratios}


def python(programs: Programs, args: Namespace, out: Output) -> None:
    """slowdown, file size and memory with Python's frames, beside memray"""
    interpreter = [*OWN_ALLOCATOR, args.interpreter]
    theirs = MEMRAY if args.peer_runs else {}
    out.table("Workload", "Plain, s", *OURS, *theirs)
    for name, job in jobs(args.scale).items():
        if args.jobs and name not in args.jobs:
            continue
        plain = [*interpreter, *job.arguments]
        recorded = {
            mode: [*OWN_ALLOCATOR, *programs.record(*flags), args.interpreter, *job.arguments]
            for mode, flags in OURS.items()
        }
        seconds, costs = against_plain(plain, recorded, args.runs)
        lines, default = costs["`lines`"].wall, costs["Default"].wall
        out.target(lines <= 1.2, f"lines on {name} {lines:.2f}x")
        out.target(job.slowdown is None or default <= job.slowdown, f"{name} {default:.2f}x")
        if theirs:
            memray = [*interpreter, "-m", "memray", "run", "--quiet", "-o", "out"]
            commands = {mode: [*memray, *flags, *job.arguments] for mode, flags in theirs.items()}
            costs |= against_plain(plain, commands, args.peer_runs)[1]
            share = (default - 1) / (costs[MEMRAY_OBJECTS].wall - 1)
            out.target(share <= 0.5, f"{name} adds {share:.0%} of what memray does")
        out.row(
            name, f"{seconds:.2f}", *(f"{it.wall:.2f}x, {it.size / 1e3:,.0f} kB" for it in costs.values())
        )

    if not args.jobs or "memory" in args.jobs:
        command = [*interpreter, f"{SOURCES}/python_imports.py", "import"]
        alone, recorded_bytes = (memory(programs, wrapper, command, 1) for wrapper in ([], programs.record()))
        in_program, collector = (recorded_bytes.program - alone.program) / MIB, recorded_bytes.collector / MIB
        out.target(
            in_program + collector <= 120, f"import pandas takes {in_program + collector:.0f} MiB more"
        )
        print(
            f"\nOn `import pandas` the program grows by {in_program:.0f} MiB, and the collector takes {collector:.0f}."
        )
