"""What a block costs that the program announces with heaplapse.h."""

import statistics
import subprocess
from argparse import Namespace

from measure import cost
from output import Output
from programs import SOURCES, Command, Programs

# Allocations of churn.c at a scale of 1.
BLOCKS = 8_000_000
WORK = 4


def added_ns(base: Command, other: Command, blocks: float, runs: int) -> float:
    """The median CPU time that `other` takes beyond `base`, for each block, in alternating order."""
    differences = []
    for turn in range(runs):
        step = -1 if turn % 2 else 1
        first, second = [cost(command).cpu for command in [base, other][::step]][::step]
        differences.append(second - first)
    return statistics.median(differences) / blocks * 1e9


def annotated(programs: Programs, args: Namespace, out: Output) -> None:
    """what an announced block adds, recorded and in a plain run, beside a block of malloc"""
    for name, defines in (("pool", []), ("silent-pool", ["-DHEAPLAPSE_DISABLE"])):
        flags = ["-O2", "-g", "-fomit-frame-pointer", "-pthread", *defines, "-o", programs.built(name)]
        subprocess.run(["cc", *flags, SOURCES / "pool.c"], check=True)
    out.table("Threads", "malloc, ns", "Announced, ns", "Ratio (target)", "In a plain run, ns")
    blocks = BLOCKS * WORK * programs.scale
    for threads in (1, 2):
        churn, pool, silent = (
            programs.threaded(it, threads, WORK) for it in ("churn", "pool", "silent-pool")
        )
        preloaded, announced = (
            added_ns(it, programs.record() + it, blocks, args.runs) for it in (churn, pool)
        )
        idle, ratio = added_ns(silent, pool, blocks, args.runs), announced / preloaded
        out.target(ratio <= 1.2, f"announced {ratio:.2f}x on {threads}")
        out.row(str(threads), f"{preloaded:.1f}", f"{announced:.1f}", f"{ratio:.2f}x (1.20x)", f"{idle:.1f}")
