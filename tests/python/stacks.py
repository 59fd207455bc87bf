"""Allocates from many kinds of stack, and writes down what the interpreter says each stack is.

Each probe has a size of its own. An object of that size, or a malloc of it, is made on the line that asks
for the frames. Usage: stacks.py FILE, which gets a line of JSON for each probe: [kind, bytes, frames].
"""

import _thread
import asyncio
import ctypes
import functools
import json
import os
import random
import sys
import threading
import tracemalloc
import types

libc = ctypes.CDLL(None)  # Its calls release the GIL.
libc.malloc.restype = ctypes.c_void_p
libc.malloc.argtypes = [ctypes.c_size_t]
api = ctypes.pythonapi
for function in (api.PyMem_Malloc, api.PyObject_Malloc):
    function.restype = ctypes.c_void_p
    function.argtypes = [ctypes.c_size_t]

ALLOCATORS = {
    "malloc": libc.malloc,
    "memory": api.PyMem_Malloc,
    "object": api.PyObject_Malloc,
}
dice = random.Random(14)
lock = threading.Lock()
probes = []


def name_of(code):
    return getattr(code, "co_qualname", code.co_name)


def frames():
    """The caller's stack, innermost first."""
    frame, stack = sys._getframe(1), []
    while frame:
        stack.append([name_of(frame.f_code), frame.f_code.co_filename, frame.f_lineno])
        frame = frame.f_back
    return stack


def probe(*_):
    """The block is never freed, and it is all that leaks on its line."""
    with lock:
        kind = dice.choice(list(ALLOCATORS))
        size = dice.choice([dice.randrange(1, 513), dice.randrange(513, 3000)])
    allocate, entry = ALLOCATORS[kind], [kind, size, None]
    probes.append(entry)
    # fmt: off
    entry[2] = frames(); allocate(size)  # noqa: E702
    # fmt: on
    return 0


class Shape:
    def __init__(self, depth):
        wander(depth)

    @property
    def area(self):
        return wander(0)

    def __getitem__(self, depth):
        return wander(depth)

    class Inner:
        @staticmethod
        def größe(depth):
            return wander(depth)


class Dying:
    def __del__(self):
        probe()


def generator(depth):
    yield wander(depth)
    yield from (wander(0) for _ in range(1))


def delegate(depth):
    yield from generator(depth)


def catcher():
    try:
        yield
    except KeyError:
        yield probe()


def throw_into(depth):
    def outer():
        yield from catcher()

    running = outer()
    next(running)
    running.throw(KeyError())


def handle(depth):
    try:
        raise ValueError
    except ValueError:
        wander(depth)
    finally:
        probe()


def far_apart(depth):
    """Jumps between lines, and runs of bytecode, that take several entries of a line table."""
    source = "def far(depth):\n    for _ in range(2):\n" + "\n" * dice.randrange(400)
    source += (
        "        depth = "
        + " + ".join(["depth"] * dice.randrange(1, 150))
        + " and depth\n"
    )
    source += "\n" * dice.randrange(300) + "        wander(depth * _)\nfar(depth)"
    run_source(source, "far.py", depth)


class Name(str):
    pass


def run_source(source, file, depth):
    exec(compile(source, file, "exec"), {"wander": wander, "depth": depth})


def fresh_code(depth):
    """The code dies at once, and the next has its address."""
    number = dice.randrange(40)
    file = dice.choice(["<made>", f"made{number}.py", "été.py", "цех.py", "🐍.py"])
    run_source(
        "\n" * number + f"def made{number}(): wander(depth)\nmade{number}()",
        file,
        depth,
    )


def renamed(depth):
    code = Shape.Inner.größe.__code__.replace(co_filename=Name("subclass.py"))
    types.FunctionType(code, globals())(depth)


WAYS = [
    Shape,
    lambda depth: Shape.__new__(Shape).area,
    lambda depth: Shape.__new__(Shape)[depth],
    Shape.Inner.größe,
    lambda depth: Dying() and None,
    lambda depth: list(generator(depth)),
    lambda depth: sum(1 for _ in delegate(depth)),
    lambda depth: [wander(depth) for _ in range(1)],
    lambda depth: sorted([depth], key=wander),
    lambda depth: functools.partial(wander, depth)(),
    lambda depth: ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int)(wander)(depth),
    lambda depth: recurse(dice.randrange(60), depth),
    throw_into,
    handle,
    far_apart,
    fresh_code,
    fresh_code,
    renamed,
]


def wander(depth):
    if depth == 0:
        return probe()
    dice.choice(WAYS)(depth - 1)
    return 0


def recurse(levels, depth):
    if levels % 2:
        return recurse(levels - 1, depth)
    return recurse(levels - 1, depth) if levels else wander(depth)


def walk(rounds):
    for _ in range(rounds):
        wander(dice.randrange(5))


def only_the_outermost_frame_moves():
    """Nothing is allocated on the way out or back in."""
    for _ in range(20):
        recurse(40, 0)
        recurse(40, 0)


def in_threads():
    threads = [threading.Thread(target=walk, args=(100,)) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    done = threading.Event()
    _thread.start_new_thread(lambda: (walk(20), done.set()), ())
    done.wait()


async def task(levels):
    await asyncio.sleep(0)
    walk(2)
    if levels:
        await asyncio.gather(task(levels - 1), task(levels - 1))


def in_greenlets():
    import greenlet

    def work():
        for _ in range(30):
            recurse(dice.randrange(9), 1)
            main.switch()

    main = greenlet.getcurrent()
    workers = [greenlet.greenlet(work) for _ in range(3)]
    while not all(worker.dead for worker in workers):
        for worker in workers:
            worker.switch()
            probe()


def traced():
    def tracer(frame, event, argument):
        return tracer

    sys.settrace(tracer)
    walk(40)
    sys.settrace(None)
    tracemalloc.start(5)
    walk(40)
    tracemalloc.stop()


def save():
    with open(sys.argv[1], "a") as out:
        out.writelines(json.dumps(entry) + "\n" for entry in probes)
    probes.clear()


def in_a_fork():
    save()
    if os.fork() == 0:
        walk(60)
        save()
        os._exit(0)
    assert os.wait()[1] == 0


walk(2000)
in_a_fork()
only_the_outermost_frame_moves()
in_threads()
asyncio.run(task(4))
traced()
if "greenlet" in sys.argv:
    in_greenlets()
save()
