#!/usr/bin/env python3
"""Records a server for a month on a faster clock, and prints how large the file and `record` became."""

import argparse
import contextlib
import json
import os
import signal
import subprocess
import tempfile
import time
from pathlib import Path

WORKLOAD = Path(__file__).parent / "workloads" / "requests.c"
INTERVALS_AN_HOUR = 20


def anonymous_kib(pid: int) -> int:
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.split("RssAnon:")[1].split()[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("heaplapse")
    parser.add_argument("--hour-ms", type=int, default=500, help="how long an hour lasts")
    parser.add_argument("--whole", action="store_true", help="record without --keep")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        server, file = Path(folder, "requests"), Path(folder, "month.lapse")
        subprocess.run(["cc", "-O2", "-g", "-pthread", "-o", server, WORKLOAD], check=True)
        keep = [] if args.whole else [f"--keep={args.hour_ms}ms"]
        interval = f"--interval={args.hour_ms / INTERVALS_AN_HOUR}ms"
        command = [args.heaplapse, "record", "-q", interval, *keep, "-o", file, server]
        record = subprocess.Popen(command, start_new_session=True)
        start, largest = time.monotonic(), 0
        try:
            for days in (1, 7, 14, 30):
                while time.monotonic() - start < days * 24 * args.hour_ms / 1000:
                    time.sleep(0.05)
                    with contextlib.suppress(FileNotFoundError):
                        largest = max(largest, file.stat().st_size)
                print(f"day {days:2}: file up to {largest >> 10} KiB, record {anonymous_kib(record.pid)} KiB")
        finally:
            os.killpg(record.pid, signal.SIGTERM)
            record.wait()
        report = json.loads(subprocess.check_output([args.heaplapse, "report", "--json", file]))
        print(f"{report['totals']['threads_created']} threads were created")
        for finding in report["findings"]:
            print(f"{finding['kind']}: {finding['message']}")


if __name__ == "__main__":
    main()
