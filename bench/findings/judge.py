#!/usr/bin/env python3
"""Judges the findings on real programs: healthy ones, and ones with a planted leak. See docs/findings.md.

Recordings are kept in the folder and made only once, so that thresholds can be tried on the same files.
"""

import argparse
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from typing import Any

from healthy import HEALTHY, Program
from planted import PLANTED, TALLY, Plant

HERE = Path(__file__).resolve().parent
UNITS = {"B": 1, "KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30}
TOLERANCE = 0.05

# `serve CLIENT SERVER...` records a server for as long as its client runs.
PRELUDE = """
ip link set lo up
record() { "$HEAPLAPSE" record -q -o "$OUT" -- "$@"; }
load() { /usr/bin/python3 "$BENCH/findings/load.py" "$@"; }
serve() { client=$1; shift; "$HEAPLAPSE" record -q -o "$OUT" -- "$@" & server=$!
          eval "$client" || failed=1; kill $server; wait $server || true; [ -z "$failed" ]; }
"""


def record(heaplapse: Path, folder: Path, name: str, script: str, **variables: str) -> dict[str, Any]:
    """Runs a script in a network namespace of its own, unless its recording is there, and gives the report."""
    out = folder / f"{name}.lapse"
    if not out.exists():
        work = folder / name.removesuffix("-unplanted")
        work.mkdir(exist_ok=True)
        env = (
            os.environ | variables | {"HEAPLAPSE": str(heaplapse), "OUT": str(out), "BENCH": str(HERE.parent)}
        )
        with open(folder / f"{name}.log", "w") as log:
            command = ["unshare", "--net", "bash", "-ec", PRELUDE + script]
            done = subprocess.run(command, cwd=work, env=env, stdout=subprocess.DEVNULL, stderr=log)
        if done.returncode:
            out.unlink(missing_ok=True)
            sys.exit(f"{name} failed; see {log.name}")
    printed = subprocess.check_output([heaplapse, "report", out, "--json", "--top", "1"])
    report: dict[str, Any] = json.loads(printed)
    return report


def alarms(report: dict[str, Any]) -> list[dict[str, Any]]:
    return [finding for finding in report["findings"] if finding["kind"] in ("growth", "leak")]


def verdict(report: dict[str, Any]) -> str:
    return "<br>".join(f"{found['kind']}: {found['message']}" for found in alarms(report)) or "none"


def judge_healthy(heaplapse: Path, folder: Path, name: str, program: Program) -> bool:
    report = record(heaplapse, folder, name, program.script)
    print(f"| {name} | {report['duration_s']:.1f} s | {verdict(report)} |", flush=True)
    return not alarms(report)


def judge_planted(heaplapse: Path, folder: Path, name: str, plant: Plant) -> bool:
    place = plant.prepare(folder / name)
    report = record(heaplapse, folder, name, plant.script, PLANTED="1")
    lost = (folder / f"{name}.log").read_bytes().count(TALLY) * plant.size
    first = report["findings"][0]["message"] if report["findings"] else "none"
    figure = re.search(r"(?:grew by|left) ([\d.]+) (\w+)", first)
    error = float(figure[1]) * UNITS[figure[2]] / lost - 1 if figure else -1
    is_right = f"({place})" in first and abs(error) <= TOLERANCE
    print(f"| {name} | {report['duration_s']:.1f} s | {lost:,} B at {place}; {error:+.1%} in: {first} |")
    report = record(heaplapse, folder, f"{name}-unplanted", plant.script)
    print(f"| {name}, without the leak | {report['duration_s']:.1f} s | {verdict(report)} |", flush=True)
    return is_right


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("heaplapse", type=Path)
    parser.add_argument("folder", type=Path, help="for sources, builds and recordings")
    parser.add_argument("names", nargs="*", help="programs, or tuning or held-out [default: all]")
    args = parser.parse_args()
    heaplapse, folder = args.heaplapse.resolve(), args.folder.resolve()
    folder.mkdir(exist_ok=True)
    if unknown := set(args.names) - {*HEALTHY, *PLANTED, "tuning", "held-out"}:
        parser.error(f"no such program: {', '.join(sorted(unknown))}")

    print("| Program | Ran | Findings |\n|---|--:|---|")

    def is_chosen(name: str, held_out: bool) -> bool:
        return not args.names or name in args.names or ("held-out" if held_out else "tuning") in args.names

    wrong = []
    for name, program in HEALTHY.items():
        if is_chosen(name, program.held_out) and not judge_healthy(heaplapse, folder, name, program):
            wrong.append(name)
    for name, plant in PLANTED.items():
        if is_chosen(name, plant.held_out) and not judge_planted(heaplapse, folder, name, plant):
            wrong.append(name)
    if wrong:
        sys.exit(f"wrong: {', '.join(wrong)}")


main()
