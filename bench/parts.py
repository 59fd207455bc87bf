#!/usr/bin/env python3
"""Memory in parts: how near it is to a plain run's summed PSS on three servers, and what reading it costs."""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

MIB = 1 << 20
MOST_ERROR = 0.10
MOST_CPU = 0.01

# Each runs in a folder of its own, listens on a socket there, and has its clients in the same tree.
SERVERS = {
    "postgres": """
        as=; [ "$(id -u)" = 0 ] && as="setpriv --reuid nobody --regid nogroup --clear-groups"
        PATH=$(echo /usr/lib/postgresql/*/bin):$PATH; export PGHOST=$PWD PGUSER=bench PGDATABASE=postgres
        $as initdb -N -U bench -A trust -D data >/dev/null
        $as postgres -D data -k "$PWD" -h '' -F 2>/dev/null & until pg_isready -q; do sleep 0.1; done
        pgbench -i -q -s 8 2>/dev/null; pgbench -n -S -c 8 -R 2000 -T 6 >/dev/null
        kill -INT $!; wait
    """,
    "gunicorn": """
        cat >app.py <<'END'
import flask
rows = [{"id": i, "name": str(i) * 4} for i in range(600_000)]
app = flask.Flask(__name__)
@app.route("/<int:at>")
def page(at): return rows[at * 2000 : (at + 1) * 2000]
END
        "$PYTHON" -m gunicorn --preload -w 3 -b unix:socket app:app 2>/dev/null &
        until curl -sf --unix-socket socket localhost/0 >/dev/null; do sleep 0.2; done
        curl -sf --unix-socket socket 'localhost/[0-199]' >/dev/null; sleep 3
        kill $!; wait
    """,
    "redis": """
        redis-server --port 0 --unixsocket socket --save '' --enable-debug-command yes --rdb-key-save-delay 1 >/dev/null &
        until redis-cli -s socket ping >/dev/null 2>&1; do sleep 0.1; done
        redis-cli -s socket debug populate 300000 key 1000 >/dev/null; redis-cli -s socket bgsave >/dev/null
        seq 0 10 299999 | sed 's/.*/setrange key:& 0 x/' | redis-cli -s socket --pipe >/dev/null; sleep 3
        redis-cli -s socket shutdown nosave; wait
    """,
}


def tree(pid: int) -> Iterator[int]:
    yield pid
    for children in Path(f"/proc/{pid}/task").glob("*/children"):
        for child in children.read_text().split():
            yield from tree(int(child))


def summed_pss(pid: int) -> int:
    """0 if the tree changed meanwhile, which moves every share."""
    try:
        pids = list(tree(pid))
        lines = [
            line for each in pids for line in Path(f"/proc/{each}/smaps_rollup").read_text().splitlines()
        ]
        total = sum(int(line.split()[1]) << 10 for line in lines if line.startswith("Pss:"))
        return total if pids == list(tree(pid)) else 0
    except OSError:
        return 0


def serve(script: str, python: str, heaplapse: str | None) -> int:
    """The highest memory, by heaplapse or else by the kernel."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o777)
        recorder = [heaplapse, "record", "-q", "-o", "out.lapse", "--"] if heaplapse else []
        run = subprocess.Popen(
            [*recorder, "sh", "-ec", script], cwd=folder, env={**os.environ, "PYTHON": python}
        )
        highest = 0
        while run.poll() is None:
            highest = max(highest, 0 if heaplapse else summed_pss(run.pid))
            time.sleep(0.25)
        if run.returncode:
            sys.exit(f"the server's script ended with {run.returncode}")
        if not heaplapse:
            return highest
        report = subprocess.check_output(
            [heaplapse, "report", "--json", "--top", "0", "out.lapse"], cwd=folder
        )
        for finding in json.loads(report)["findings"]:
            if finding["kind"] in ("fragmentation", "untouched", "copied-pages"):
                print(f"{finding['kind']}: {finding['message']}", file=sys.stderr)
        return int(json.loads(report)["totals"]["max_memory_bytes"])


def accuracy(args: argparse.Namespace) -> bool:
    print("| Server | Summed PSS of a plain run, MiB | `max_memory_bytes`, MiB | Error |\n|---|--:|--:|--:|")
    errors = []
    for name in args.only or SERVERS:
        plain, recorded = (serve(SERVERS[name], args.python, tool) for tool in (None, args.heaplapse))
        errors.append(recorded / plain - 1)
        print(f"| {name} | {plain / MIB:.0f} | {recorded / MIB:.0f} | {errors[-1]:+.1%} |", flush=True)
    return max(map(abs, errors)) <= MOST_ERROR


def collect(command: list[str]) -> tuple[float, float]:
    """The collector's share of a core while the workload is at work, and the milliseconds of its slowest `mmap`."""
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as run:
        assert run.stdout
        readings = []
        for _ in range(2):
            line = run.stdout.readline()
            cpu_ns = int(Path(f"/proc/{run.pid}/schedstat").read_text().split()[0])
            readings.append((cpu_ns / 1e9, time.monotonic()))
    (cpu_before, before), (cpu_after, after) = readings
    return (cpu_after - cpu_before) / (after - before), float(line)


def cost(args: argparse.Namespace) -> bool:
    print(
        "| Workload | Collector's CPU | With `--no-memory-parts` | Slowest `mmap`, ms | With `--no-memory-parts` |"
    )
    print("|---|--:|--:|--:|--:|")
    added = []
    with tempfile.TemporaryDirectory() as folder:
        source = Path(__file__).parent / "workloads/resident.c"
        subprocess.run(["cc", "-O2", "-o", f"{folder}/resident", source], check=True)
        for name, gib, processes in [
            (f"{args.gib:g} GiB resident", args.gib, 1),
            ("200 processes", 0.1, 200),
        ]:
            workload = ["--", f"{folder}/resident", str(gib), str(processes), str(args.seconds)]
            (cpu, slowest), (cpu_off, slowest_off) = (
                collect([args.heaplapse, "record", "-q", "-o", f"{folder}/out.lapse", *flags, *workload])
                for flags in ([], ["--no-memory-parts"])
            )
            added.append(cpu - cpu_off)
            print(f"| {name} | {cpu:.2%} | {cpu_off:.2%} | {slowest:.1f} | {slowest_off:.1f} |", flush=True)
    return max(added) <= MOST_CPU


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=["accuracy", "cost"])
    parser.add_argument("heaplapse", type=os.path.abspath)
    parser.add_argument("only", nargs="*", metavar="server", help=", ".join(SERVERS))
    parser.add_argument("--python", default=sys.executable, help="one with flask and gunicorn")
    parser.add_argument("--gib", type=float, default=20)
    parser.add_argument("--seconds", type=int, default=120)
    arguments = parser.parse_args()
    sys.exit(not {"accuracy": accuracy, "cost": cost}[arguments.benchmark](arguments))
