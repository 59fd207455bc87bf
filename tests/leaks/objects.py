import ctypes
import os


class Session:
    def __init__(self, number):
        self.name = f"session {number}"


def make_cache():
    return {}


def hold(cache):
    for number in range(5000):
        cache[number] = Session(number)


def lose(size):
    for _ in range(50):
        ctypes.pythonapi.Py_IncRef(
            ctypes.cast(id(text := b"x" * size), ctypes.c_void_p)
        )
    del text


cache = make_cache()
hold(cache)
lose(1000)
os._exit(0)
