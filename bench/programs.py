"""The programs that are measured, their targets, and the profilers that wrap them."""

import math
import subprocess
from pathlib import Path
from typing import NamedTuple

SOURCES = Path(__file__).resolve().parent / "workloads"

Command = list[str]

PEERS: dict[str, Command] = {
    "heaptrack": ["heaptrack", "-o", "out"],
    "massif": ["valgrind", "--tool=massif", "--massif-out-file=out"],
    "gperftools": ["env", "LD_PRELOAD=libtcmalloc.so.4", "HEAPPROFILE=out"],
}


class Workload(NamedTuple):
    command: Command
    slowdown: float  # target: at most this many times the plain run's wall time
    smaller: float  # target: at least this many times smaller than heaptrack's file; 0 for none
    flags: tuple[str, ...] = ()  # of `heaplapse record`


class Programs:
    def __init__(self, heaplapse: Path, folder: Path, scale: float) -> None:
        self.heaplapse = str(heaplapse.resolve())
        self.folder = folder
        self.scale = scale
        for source in (
            "churn.c",
            "deep.c",
            "handoff.c",
            "many.c",
            "max_rss.c",
            "scanned.c",
            "containers.cpp",
        ):
            compiler = ["c++", "-std=c++17"] if source.endswith("cpp") else ["cc"]
            flags = ["-O2", "-g", "-fomit-frame-pointer", "-pthread", "-o", self.built(Path(source).stem)]
            subprocess.run([*compiler, *flags, SOURCES / source], check=True)

    def built(self, name: str) -> str:
        return str(self.folder / name)

    def record(self, *flags: str) -> Command:
        return [self.heaplapse, "record", "-o", "out.lapse", *flags, "--"]

    def profilers(self, *flags: str) -> dict[str, Command]:
        return {"heaplapse": self.record(*flags), **PEERS}

    def count(self, full: float) -> int:
        return max(1, round(full * self.scale))

    def many(self, kind: str, count: int) -> Command:
        return [self.built("many"), kind, str(count)]

    def threaded(self, name: str, threads: int, work: float) -> Command:
        """The work is split over the threads."""
        program = ["perl", f"{SOURCES}/perl_threads.pl"] if name == "perl" else [self.built(name)]
        return [*program, str(threads), str(work * self.scale)]

    def workloads(self, share: float = 1) -> dict[str, Workload]:
        """A `share` below 1 shortens all but cc1plus, whose input is fixed."""
        cc1plus = subprocess.getoutput("g++ -print-prog-name=cc1plus")
        multiarch = subprocess.getoutput("g++ -print-multiarch")
        compile_flags = ["-quiet", "-imultiarch", multiarch, "-D_GNU_SOURCE", "-O2", "-o", "/dev/null"]
        rounds = str(5 * share * self.scale)
        scripts = [f".read {SOURCES}/sqlite_work.sql"] * self.count(5 * share)
        blocks = f"count={self.count(5_000_000 * share)}"
        spawn = f"i=0; while [ $i -lt {self.count(2000 * share)} ]; do /bin/true; i=$((i+1)); done"
        return {
            "python": Workload(
                ["/usr/bin/python3", f"{SOURCES}/python_work.py", rounds], 1.30, 8, ("--python", "off")
            ),
            "sqlite": Workload(["sqlite3", ":memory:", *scripts], 1.12, 15),
            "perl": Workload(["perl", f"{SOURCES}/perl_work.pl", rounds], 1.15, 8),
            "cc1plus": Workload([cc1plus, *compile_flags, f"{SOURCES}/templates.cpp"], 1.30, 5),
            "containers": Workload(self.threaded("containers", 1, 4 * share), 1.25, 300),
            "deep": Workload(self.threaded("deep", 1, 5 * share), 1.50, 50),
            "churn-1": Workload(self.threaded("churn", 1, 4 * share), 1.60, 1000),
            "churn-2": Workload(self.threaded("churn", 2, 4 * share), 1.60, 1000),
            "churn-8": Workload(self.threaded("churn", 8, 4 * share), 1.60, 1000),
            "handoff": Workload(self.threaded("handoff", 2, 8 * share), 1.80, 1000),
            # heaptrack records neither I/O nor child processes, so it is not run on these two.
            "small-io": Workload(["dd", "if=/dev/zero", "of=/dev/null", "bs=64", blocks], 1.20, 0),
            "spawn": Workload(["sh", "-c", spawn], 2.00, 0),
        }

    def kept_aside(self) -> dict[str, Workload]:
        """Programs to check a gain on. Never profile or tune on these."""
        records = f"[range({self.count(200_000)}) | {{id: ., name: tostring}}]"
        grouped = f"{records} | group_by(.id % 100) | map(map(.name + .name) | tojson | fromjson) | length"
        fields = 'split(i " " i % 977 " x" i, words); seen[words[2] i % 50] = toupper(words[3])'
        commands = {
            "jq": ["jq", "-n", grouped],
            "lua": ["lua5.4", f"{SOURCES}/trees.lua", str(self.count(400))],
            "gawk": ["gawk", f"BEGIN {{ for (i = 0; i < {self.count(1_000_000)}; i++) {{ {fields} }} }}"],
        }
        return {name: Workload(command, math.inf, 0) for name, command in commands.items()}
