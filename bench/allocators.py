"""What recording costs under each allocator, and beside jemalloc's own sampling."""

import subprocess
from argparse import Namespace
from pathlib import Path
from typing import NamedTuple

from measure import MIB, Failure, Memory, median, memory, pairs
from output import Output
from programs import Command, Programs


class Allocator(NamedTuple):
    library: str
    growth: float  # target: recording adds at most this share of the resident memory

    def preloaded(self) -> Command:
        """The loader passes over a library that it can't find, and the figures would be glibc's."""
        path = Path(subprocess.getoutput(f"cc -print-file-name={self.library}"))
        if not path.is_absolute():
            raise Failure(f"{self.library} is not installed")
        return ["env", f"LD_PRELOAD={path.resolve()}"]


ALLOCATORS = {
    # The shadow table is an eighth of the heap, which is 12.5%.
    "glibc": Allocator("libc.so.6", 0.13),
    "jemalloc": Allocator("libjemalloc.so.2", 0.15),
    "mimalloc": Allocator("libmimalloc.so.2", 0.15),
    "tcmalloc": Allocator("libtcmalloc_minimal.so.4", 0.15),
}
# One sample in 512 KiB, which is jemalloc's default, and a profile at exit.
SAMPLING = ["env", "MALLOC_CONF=prof:true,prof_final:true"]


def add_growth(out: Output, name: str, plain: float, recorded: Memory, what: str) -> None:
    """The row of one allocator. `what` names it in a miss."""
    growth = recorded.program / plain - 1
    out.target(growth <= ALLOCATORS[name].growth, f"{what} grows {growth:.1%}")
    sizes = [f"{size / MIB:.0f}" for size in (plain, recorded.program)]
    out.row(name, *sizes, f"{growth:+.1%}", f"{recorded.collector / MIB:.0f}")


def allocators(programs: Programs, args: Namespace, out: Output) -> None:
    """the memory that recording adds to millions of blocks of 8 to 300 bytes, under each allocator"""
    out.table("Allocator", "Plain, MiB", "Recorded, MiB", "Growth", "Collector, MiB")
    for name, allocator in ALLOCATORS.items():
        command = [*allocator.preloaded(), *programs.many("mixed-blocks", programs.count(5_000_000))]
        plain, recorded = (memory(programs, it, command, args.runs) for it in ([], programs.record()))
        add_growth(out, name, plain.program, recorded, name)


def sampling(programs: Programs, args: Namespace, out: Output) -> None:
    """slowdown under jemalloc, beside that of its own sampling"""
    out.table("Workload", "heaplapse", "jemalloc's sampling")
    for name in args.names or ("sqlite", "perl", "python", "containers", "churn-1"):
        workload = programs.workloads()[name]
        command = [*ALLOCATORS["jemalloc"].preloaded(), *workload.command]
        wrappers = (programs.record(*workload.flags), SAMPLING)
        out.row(name, *(f"{median(pairs(it, command, args.runs)).wall:.2f}x" for it in wrappers))
