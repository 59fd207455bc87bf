"""Holds memory in Arrow's allocator and in polars', and prints how much Arrow says that it has."""

import io
import os

import polars
import pyarrow.csv

TEXT = b"a,b\n" + b"1,2\n" * 100_000


def buffers() -> object:
    return [pyarrow.allocate_buffer(1 << 20) for _ in range(8)]


def column() -> object:
    return polars.int_range(1_000_000, eager=True)


kept = buffers(), column(), pyarrow.csv.read_csv(io.BytesIO(TEXT))
print(pyarrow.total_allocated_bytes(), flush=True)
os._exit(0)
