#!/usr/bin/env python3
"""Benchmarks of heaplapse. Each prints a Markdown table, and exits 1 where a target is missed."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import allocators
import changes
import footprint
import interpreter
import linked
import pools
import scans
import server
import speed
from measure import Failure
from output import Output, machine
from programs import Programs

# Each benchmark, with its default number of runs.
BENCHMARKS = {
    speed.targets: 15,
    speed.modes: 5,
    speed.peers: 5,
    speed.threads: 5,
    speed.reading: 3,
    changes.flags: 7,
    changes.beside: 8,
    changes.aside: 8,
    changes.instructions: 1,
    allocators.allocators: 1,
    allocators.sampling: 5,
    server.server: 5,
    interpreter.python: 5,
    linked.linked: 9,
    pools.annotated: 9,
    scans.scans: 3,
    footprint.memory: 1,
    footprint.idle: 1,
    footprint.scaling: 3,
}

TAKE_WORKLOADS = (
    speed.targets,
    speed.modes,
    speed.peers,
    speed.reading,
    changes.flags,
    changes.beside,
    changes.instructions,
    allocators.sampling,
    footprint.memory,
)


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(required=True, metavar="BENCHMARK")
    for benchmark, runs in BENCHMARKS.items():
        command = commands.add_parser(
            benchmark.__name__, help=benchmark.__doc__, description=benchmark.__doc__
        )
        command.set_defaults(benchmark=benchmark, names=[])
        command.add_argument("heaplapse", type=Path, help="a release build")
        command.add_argument("--runs", type=int, default=runs, help=f"runs of each command (default: {runs})")
        command.add_argument("--scale", type=float, default=1, help="multiplies the work; targets are for 1")
        if benchmark in TAKE_WORKLOADS:
            command.add_argument("names", nargs="*", metavar="workload", help="only these workloads")
        if benchmark in (speed.targets, speed.peers, speed.threads, interpreter.python, server.server):
            command.add_argument(
                "--peer-runs", type=int, default=1, help="runs of other profilers; 0 for none"
            )
        if benchmark in (changes.beside, changes.aside, changes.instructions):
            is_needed = benchmark is not changes.instructions
            command.add_argument("--base", required=is_needed, help="an earlier commit, or a build of one")
        if benchmark is linked.linked:
            command.add_argument("--base", help="a commit, or a build of one, that does not search")
            command.add_argument("--interpreter", default="python3", help="with pandas, pyarrow and polars")
        if benchmark is interpreter.python:
            command.add_argument("--interpreter", default="python3", help="with pandas, sympy and memray")
            parts = [*interpreter.jobs(1), "memory"]
            command.add_argument("--only", dest="jobs", action="append", choices=parts, help="repeatable")
        if benchmark is speed.threads:
            command.add_argument(
                "--plot", type=Path, default=Path("threads.svg"), help="default: threads.svg"
            )
    args, rest = parser.parse_known_args()
    # argparse does not look for more positional arguments after an option.
    args.names = [*args.names, *rest]
    if args.runs < 1 or args.scale <= 0:
        parser.error("--runs and --scale must be above 0")
    return args


def main() -> int:
    args, out = arguments(), Output()
    with tempfile.TemporaryDirectory() as folder:
        try:
            programs = Programs(args.heaplapse, Path(folder), args.scale)
            known = programs.workloads()
            if unknown := [name for name in args.names if name not in known]:
                raise Failure(f"{unknown[0]} is no option, and none of the workloads {', '.join(known)}")
            print(f"Machine: {machine()}. Runs: {args.runs}. Scale: {args.scale:g}.")
            args.benchmark(programs, args, out)
        except (Failure, OSError, subprocess.CalledProcessError) as error:
            print(f"bench: {error}", file=sys.stderr)
            return 2
    print(f"\nMissed: {', '.join(out.missed) or 'nothing'}")
    return 1 if out.missed else 0


if __name__ == "__main__":
    sys.exit(main())
