"""How long a scan for lost blocks stops the program, and what it costs the collector."""

import statistics
import subprocess
import tempfile
import time
from argparse import Namespace

from measure import ENV, MIB, Failure, finish, high_water_mark
from output import Output
from programs import Command, Programs

# A block's bytes, and how many of its words point to other blocks. The rest is random.
HEAPS = ((65536, 0), (512, 5), (64, 2), (64, 8))


def scan_once(programs: Programs, workload: Command) -> tuple[float, float, float]:
    """Seconds that the program stood still, seconds until the mark was set, and the collector's bytes."""
    command = [*programs.record("--leaks"), *workload]
    pipe, quiet = subprocess.PIPE, subprocess.DEVNULL
    with (
        tempfile.TemporaryDirectory() as folder,
        subprocess.Popen(command, cwd=folder, env=ENV, stdin=pipe, stdout=pipe, stderr=quiet) as process,
    ):
        if not process.stdin or not process.stdout or not process.stdout.readline():
            raise Failure("the program never filled its heap")
        start = time.perf_counter()
        subprocess.run(
            [programs.heaplapse, "mark", "out.lapse", "full"], cwd=folder, stderr=quiet, check=True
        )
        whole, collector = time.perf_counter() - start, high_water_mark(process.pid)
        process.stdin.close()
        stopped = float(process.stdout.readline())
        finish(process, command)
    return stopped, whole, collector


def scans(programs: Programs, args: Namespace, out: Output) -> None:
    """how long `--leaks` stops a program with 1 GiB of blocks at a mark"""
    mib = programs.count(1024)
    out.table("Blocks", "Pointers in each", "Stopped, s (target)", "Whole scan, s", "Collector, MiB")
    for size, pointers in HEAPS:
        workload = [programs.built("scanned"), str(size), str(pointers), str(mib)]
        samples = [scan_once(programs, workload) for _ in range(args.runs)]
        stopped, whole, collector = (statistics.median(column) for column in zip(*samples, strict=True))
        out.target(stopped <= mib / 1024, f"blocks of {size} bytes stop it for {stopped:.2f} s")
        figures = f"{stopped:.2f} ({mib / 1024:.2g})", f"{whole:.2f}", f"{collector / MIB:.0f}"
        out.row(f"{size:,} B", str(pointers), *figures)
