"""What linked-in allocators cost: a patched call beside a preloaded one, and the search for them."""

import statistics
import subprocess
from argparse import Namespace

from changes import with_base
from interpreter import OWN_ALLOCATOR
from measure import cost
from output import Output
from programs import SOURCES, Command, Programs

# Linked dynamically, and statically.
ALLOCATORS = {
    "jemalloc": (["-l:libjemalloc.so.2"], ["-l:libjemalloc_pic.a", "-lm"]),
    "tcmalloc": (["-l:libtcmalloc_minimal.so.4"], ["-l:libtcmalloc_minimal.a", "-lstdc++", "-lm"]),
}
CHURN_CALLS = 8_000_000


def build_churn(programs: Programs, name: str, libraries: list[str]) -> str:
    flags = ["-O2", "-g", "-fomit-frame-pointer", "-pthread", "-o", programs.built(name)]
    subprocess.run(["cc", *flags, SOURCES / "churn.c", *libraries], check=True)
    return programs.built(name)


def seconds(commands: list[Command], runs: int) -> list[float]:
    """The median wall time of each. They take turns, so that all meet the same noise."""
    rounds = [[cost(command).wall for command in commands] for _ in range(runs)]
    return [statistics.median(column) for column in zip(*rounds, strict=True)]


def linked(programs: Programs, args: Namespace, out: Output) -> None:
    """a patched call beside a preloaded one, and what looking for allocators costs"""
    out.table("Allocator", "Preloaded, ns a block", "Patched, ns a block", "Ratio")
    work = 4 * args.scale
    for name, ways in ALLOCATORS.items():
        plain = [
            [build_churn(programs, f"{name}-{way}", flags), "1", str(work)] for way, flags in enumerate(ways)
        ]
        times = seconds([*plain, *([*programs.record(), *command] for command in plain)], args.runs)
        preloaded, patched = ((times[way + 2] - times[way]) * 1e9 / (CHURN_CALLS * work) for way in (0, 1))
        out.target(patched <= 1.2 * preloaded, f"a patched call of {name} adds {patched / preloaded:.2f}x")
        out.row(name, f"{preloaded:.1f}", f"{patched:.1f}", f"{patched / preloaded:.2f}")

    # With --no-patch the program does not wait, though the collector still searches.
    without = with_base(programs, args.base).record() if args.base else programs.record("--no-patch")
    spawn = programs.workloads()["spawn"].command
    alone, before, after = seconds([spawn, [*without, *spawn], [*programs.record(), *spawn]], args.runs)
    out.target(after - before <= 0.05 * alone, f"the search adds {(after - before) / alone:.2f} to spawn")
    print(f"\nThe search adds {(after - before) / alone:.3f} to the ratio of `spawn`.")

    imports = [args.interpreter, "-c", "import pandas, pyarrow, polars"]
    commands = [[*OWN_ALLOCATOR, *record, *imports] for record in (without, programs.record())]
    before, after = seconds(commands, args.runs)
    out.target(after - before <= 0.1, f"the search adds {after - before:.3f} s to the imports")
    print(f"It adds {(after - before) * 1e3:.0f} ms to `{imports[2]}`.")
