"""What a flag or a commit changes: in time, in file size and in instructions."""

import copy
import json
import subprocess
import tempfile
from argparse import Namespace
from pathlib import Path

import speed
from measure import Failure, finish, median, pairs, start
from output import Output
from programs import Command, Programs, Workload

REPOSITORY = Path(__file__).resolve().parent.parent

# Each flag, with the most that it may add to the ratio on churn.
FLAGS = {"--lifetimes": 0.5, "--leaks": 0.3, "--no-io": None}
# The most instructions in the hooks for an allocation and its free, on churn.
CHURN_INSTRUCTIONS = 175
# callgrind is some fifty times slower than the processor.
CALLGRIND_SHARE = 0.01


def flags(programs: Programs, args: Namespace, out: Output) -> None:
    """slowdown and file size with each flag that has a cost"""
    out.table("Workload", "Default", *(f"`{flag}`" for flag in FLAGS))
    for name in args.names or ("churn-1", "containers", "python", "cc1plus", "small-io"):
        workload = programs.workloads()[name]
        wrappers = [programs.record(*workload.flags, *flag) for flag in ([], *([flag] for flag in FLAGS))]
        default, *flagged = (median(pairs(wrapper, workload.command, args.runs)) for wrapper in wrappers)
        for (flag, most), cost in zip(FLAGS.items(), flagged, strict=True):
            added = cost.wall - default.wall
            if most and name.startswith("churn"):
                out.target(added <= most, f"{flag} adds {added:.2f} on {name}")
        out.row(name, *(f"{cost.wall:.2f}x, {cost.size / 1e3:.1f} kB" for cost in (default, *flagged)))


def build_of(base: str) -> str:
    """The binary that `base` names, or else a release build of that commit, which is kept below target/."""
    if Path(base).is_file():
        return str(Path(base).resolve())
    git = ["git", "-C", str(REPOSITORY)]
    found = subprocess.run(
        [*git, "rev-parse", "--verify", f"{base}^{{commit}}"], capture_output=True, text=True
    )
    if found.returncode:
        raise Failure(f"{base} is neither a file nor a commit")
    folder = REPOSITORY / "target" / "bench" / found.stdout.strip()
    binary = folder / "target" / "release" / "heaplapse"
    if not binary.exists():
        folder.mkdir(parents=True, exist_ok=True)
        archive = subprocess.run([*git, "archive", folder.name], stdout=subprocess.PIPE, check=True)
        subprocess.run(["tar", "-x"], input=archive.stdout, cwd=folder, check=True)
        build = ["cargo", "build", "--release", "--package", "heaplapse", "--target-dir", "target"]
        subprocess.run(build, cwd=folder, check=True)
    return str(binary)


def with_base(programs: Programs, base: str) -> Programs:
    earlier = copy.copy(programs)
    earlier.heaplapse = build_of(base)
    return earlier


def compare(
    programs: Programs, args: Namespace, out: Output, workloads: dict[str, Workload]
) -> dict[str, tuple[float, float]]:
    """Prints the table, and returns the time that each workload has added, then and now."""
    builds = (with_base(programs, args.base), programs)
    out.table("Workload", args.base, "Now", "Its file, kB", "Now, kB")
    added = {}
    for name, workload in workloads.items():
        # An earlier build may lack a workload's flag, and then does what that flag asks for.
        known = subprocess.check_output([builds[0].heaplapse, "record", "--help"], text=True)
        old_flags = workload.flags if all(flag in known for flag in workload.flags[:1]) else ()
        wrappers = (builds[0].record(*old_flags), builds[1].record(*workload.flags))
        # The builds take turns, so that a change in the machine's load hits both.
        turns = [
            [pairs(wrapper, workload.command, 2) for wrapper in wrappers] for _ in range((args.runs + 1) // 2)
        ]
        old, new = (median([cost for turn in turns for cost in turn[side]]) for side in (0, 1))
        added[name] = (old.wall - 1, new.wall - 1)
        out.target(new.wall <= old.wall + speed.NOISE, f"{name} went from {old.wall:.2f}x to {new.wall:.2f}x")
        out.target(
            new.size <= 1.5 * old.size, f"the file of {name} is {new.size / old.size:.2f} times as large"
        )
        out.row(
            name, f"{old.wall:.2f}x", f"{new.wall:.2f}x", f"{old.size / 1e3:.1f}", f"{new.size / 1e3:.1f}"
        )
    return added


def print_sums(what: str, added: list[tuple[float, float]]) -> None:
    then, now = (sum(pair[side] for pair in added) for side in (0, 1))
    print(f"\nAdded time, summed over {what}: {then:.2f} then, {now:.2f} now")


def beside(programs: Programs, args: Namespace, out: Output) -> None:
    """slowdown and file size beside those of an earlier commit"""
    workloads = programs.workloads()
    added = compare(programs, args, out, {name: workloads[name] for name in args.names or workloads})
    print_sums("the heap workloads", [pair for name, pair in added.items() if workloads[name].smaller])


def aside(programs: Programs, args: Namespace, out: Output) -> None:
    """the same on programs that nothing was tuned on"""
    print_sums("these", list(compare(programs, args, out, programs.kept_aside()).values()))


def instructions_for_each_block(programs: Programs, command: Command, *flags: str) -> float:
    """All that the recorder's library runs, over the number of allocations."""
    with tempfile.TemporaryDirectory() as folder:
        whole = [
            *programs.record(*flags),
            "valgrind",
            "--tool=callgrind",
            "--callgrind-out-file=profile",
            *command,
        ]
        finish(start(whole, folder), whole)
        annotate = ["callgrind_annotate", "--threshold=100", "--auto=no", "profile"]
        functions = subprocess.check_output(annotate, cwd=folder, text=True).splitlines()
        report = [programs.heaplapse, "report", "--json", "--top", "0", "out.lapse"]
        recorded = json.loads(subprocess.check_output(report, cwd=folder))
    # valgrind lacks the form of `mremap` by which the shared memory grows, as it must for many stacks.
    if any(warning["kind"] == "limit" for warning in recorded["warnings"]):
        raise Failure(f"under callgrind, the recorder stopped counting in {command[0]}")
    allocations = int(recorded["totals"]["allocations"])
    return (
        sum(int(line.split()[0].replace(",", "")) for line in functions if "/libheaplapse" in line)
        / allocations
    )


def instructions(programs: Programs, args: Namespace, out: Output) -> None:
    """the recorder's instructions for an allocation and its free, by callgrind"""
    builds = {args.base: with_base(programs, args.base)} if args.base else {}
    builds["Instructions"] = programs
    out.table("Workload", *builds)
    for name in args.names or ("churn-1", "containers", "handoff"):
        workload = programs.workloads(CALLGRIND_SHARE)[name]
        counts = [
            instructions_for_each_block(build, workload.command, *workload.flags) for build in builds.values()
        ]
        if name == "churn-1":
            out.target(counts[-1] <= CHURN_INSTRUCTIONS, f"{counts[-1]:.0f} instructions on {name}")
        out.target(counts[-1] <= 1.02 * counts[0], f"{name} went from {counts[0]:.0f} to {counts[-1]:.0f}")
        out.row(name, *(f"{count:.1f}" for count in counts))
