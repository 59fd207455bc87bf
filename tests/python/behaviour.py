"""Prints what a program can see of its own memory, which must not change when it is recorded."""

import gc
import multiprocessing
import sys
import threading
import tracemalloc
import weakref


def blocks():
    before = sys.getallocatedblocks()
    kept = [object() for _ in range(10_000)]
    print(
        "blocks",
        before > 1000,
        round((sys.getallocatedblocks() - before) / len(kept), 1),
    )


def traces():
    tracemalloc.start(3)
    kept = [bytes(100 + number) for number in range(1000)]
    statistic = tracemalloc.take_snapshot().statistics("lineno")[0]
    print(
        "traced",
        round(statistic.count, -2),
        round(statistic.size, -4),
        tracemalloc.get_object_traceback(kept[5]),
    )
    tracemalloc.stop()


def cycles():
    class Node:
        pass

    gc.collect()
    gc.disable()
    for _ in range(1000):
        node = Node()
        node.itself = node
    print("collected", gc.collect() >= 999)
    gc.enable()


def dying_code():
    code = compile("1", "gone.py", "eval")
    eval(code)
    watcher = weakref.ref(
        code, lambda _: print("code died", len([bytes(99) for _ in range(9)]))
    )
    del code
    gc.collect()
    print(watcher() is None)


def broken_line_table():
    def work():
        return [bytes(70 + number) for number in range(3)]

    for table in (b"", b"\xff" * 3, b"\x01\x80" * 40):
        field = "co_lnotab" if sys.version_info < (3, 10) else "co_linetable"
        if not tracemalloc.is_tracing():
            work.__code__ = work.__code__.replace(**{field: table})
        print(len(work()))


def too_much():
    kept = bytearray(50)
    for grow in (lambda: bytes(1 << 60), lambda: kept.__imul__(1 << 54)):
        try:
            grow()
        except MemoryError:
            print("no memory", len(kept))


def very_deep():
    def down(levels):
        return len(bytes(50 + levels % 7)) + (down(levels - 1) if levels else 0)

    sys.setrecursionlimit(5000)
    threading.stack_size(64 << 20)
    thread = threading.Thread(target=lambda: print("deep", down(1200)))
    thread.start()
    thread.join()


if __name__ == "__main__":
    with multiprocessing.get_context("fork").Pool(2) as pool:
        print(pool.map(abs, range(-3, 0)))
    for check in (
        blocks,
        traces,
        cycles,
        dying_code,
        broken_line_table,
        too_much,
        very_deep,
    ):
        check()
    sys.exit(7)
