#!/usr/bin/env python3
"""The longest time for which attaching and detaching keep a busy thread from running, beside idle ones."""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

MOST_MS = 100


def measure(heaplapse: Path, folder: Path, threads: int, attaches: int) -> tuple[float, float, int]:
    """The longest gap and the mean time of a `record`, both in ms, and how many were refused."""
    pipe = subprocess.PIPE
    with subprocess.Popen([folder / "gaps", str(threads)], stdin=pipe, stdout=pipe, text=True) as program:
        assert program.stdout
        program.stdout.readline()
        record = [str(heaplapse), "record", "-q", "--duration", "10ms", "-o", str(folder / "out.lapse")]
        start = time.monotonic()
        codes = [subprocess.run([*record, "--pid", str(program.pid)]).returncode for _ in range(attaches)]
        each_ms = (time.monotonic() - start) * 1000 / attaches
        return float(program.communicate()[0]), each_ms, sum(code != 0 for code in codes)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("heaplapse", type=Path)
    parser.add_argument("--attaches", type=int, default=20)
    parser.add_argument("--threads", type=int, nargs="+", default=[0, 100, 1000])
    args = parser.parse_args()
    is_met = True
    print("| Idle threads | Longest gap | A whole `record` of 10 ms | Refused |\n|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        source = Path(__file__).parent / "workloads/gaps.c"
        subprocess.run(["cc", "-O2", "-pthread", str(source), "-o", str(folder / "gaps")], check=True)
        for threads in args.threads:
            gap_ms, each_ms, refused = measure(args.heaplapse.resolve(), folder, threads, args.attaches)
            print(f"| {threads:,} | {gap_ms:.0f} ms | {each_ms:.0f} ms | {refused} of {args.attaches} |")
            is_met &= gap_ms <= MOST_MS and refused == 0
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())
