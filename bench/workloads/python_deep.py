# Nothing but small objects, 200 frames down. Usage: python3 python_deep.py [scale]
import sys


def down(levels: int, count: int) -> int:
    if levels:
        return down(levels - 1, count)
    total = 0
    for number in range(count):
        total += len(str(number))
    return total


print(down(200, round(2_000_000 * (float(sys.argv[1]) if len(sys.argv) > 1 else 1))))
