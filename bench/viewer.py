#!/usr/bin/env python3
"""Times the viewer on a recording: its first screen, how soon it answers a key, and how soon the figures follow."""

import argparse
import fcntl
import os
import pty
import select
import statistics
import struct
import termios
import time
from pathlib import Path

REPEAT_S = 1 / 30
# Keys that are typed one after another, at the pace of a held key. `x` and `1` undo each line.
SCRIPTS = {
    "move the cursor": b"l" * 40,
    "select a range": b"v" + b"l" * 20 + b"v",
    "zoom and pan": b"+++LLLL---" * 2,
    "sort and move": b"jjjjsjjjjsssssI",
    "flame graph": b"2",
    "walk the flame graph": b"2jjllkkhh\r\r",
    "tree": b"2oI",
    "walk the tree": b"2jjjjGg\r\r",
    "the other tabs": b"3jj4oo5ss",
    "choose a thread": b"tjj\r",
    "type a filter": b"/step1\r",
}


class Viewer:
    def __init__(self, heaplapse: str, recording: str) -> None:
        self.pid, self.terminal = pty.fork()
        if self.pid == 0:
            fcntl.ioctl(0, termios.TIOCSWINSZ, struct.pack("4H", 40, 120, 0, 0))
            os.environ["TERM"] = "xterm-256color"
            os.execvp(heaplapse, [heaplapse, "view", recording])

    def read_for(self, seconds: float) -> bytes:
        output, end = b"", time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            if select.select([self.terminal], [], [], left)[0]:
                output += os.read(self.terminal, 1 << 16)
        return output

    def seconds_until(self, text: bytes) -> float:
        output, start = b"", time.monotonic()
        while text not in output:
            output += os.read(self.terminal, 1 << 16)
        return time.monotonic() - start

    def status(self, key: str) -> str:
        lines = Path(f"/proc/{self.pid}/status").read_text().splitlines()
        return next(line.split()[1] for line in lines if line.startswith(key))

    def is_busy(self) -> bool:
        try:
            threads = [path.read_text() for path in Path(f"/proc/{self.pid}/task").glob("*/comm")]
        except OSError:
            return True
        return "query\n" in threads or self.status("State") != "S"

    def seconds_until_idle(self) -> float:
        start = last_busy = time.monotonic()
        while time.monotonic() - last_busy < 0.1:
            if self.read_for(0.005) or self.is_busy():
                last_busy = time.monotonic()
        return last_busy - start

    def answer(self, key: int) -> float:
        """Times a key by a Ctrl-L behind it, after which the first frame is painted in full."""
        os.write(self.terminal, bytes([key]) + b"\x0c")
        seconds = self.seconds_until(b"Timeline")
        self.read_for(max(0.002, REPEAT_S - seconds))
        return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recording")
    parser.add_argument("--heaplapse", default="target/release/heaplapse")
    args = parser.parse_args()
    viewer = Viewer(args.heaplapse, args.recording)
    first = viewer.seconds_until(b"quit")
    print(f"first screen: {first:.2f} s, whole after {first + viewer.seconds_until_idle():.2f} s")
    for name, keys in SCRIPTS.items():
        times = [viewer.answer(key) * 1000 for key in keys]
        answered = f"median {statistics.median(times):.0f} ms, worst {max(times):.0f} ms"
        print(f"{name}: {answered}; whole {viewer.seconds_until_idle():.2f} s after the last key", flush=True)
        os.write(viewer.terminal, b"x1")
        viewer.seconds_until_idle()
    print(f"peak memory: {int(viewer.status('VmHWM')) // 1024} MiB")
    os.write(viewer.terminal, b"q")
    os.waitpid(viewer.pid, 0)


if __name__ == "__main__":
    main()
