"""A steady client for a server on loopback. Usage: load.py http|redis|memcached|dns PORT REQUESTS"""

import socket
import sys
import time

SECONDS = 3
VALUE = b"v" * 500


def request(protocol: str, number: int) -> bytes:
    key = b"key-%d" % number
    return {
        "http": b"GET / HTTP/1.0\r\n\r\n",
        "redis": b"SET %s %s\r\n" % (key, VALUE),
        "memcached": b"set %s 0 0 %d\r\n%s\r\n" % (key, len(VALUE), VALUE),
        "dns": b"\0\1\1\0\0\1\0\0\0\0\0\0" + bytes([len(key)]) + key + b"\4test\0\0\1\0\1",
    }[protocol]


def ask(protocol: str, port: int, number: int) -> None:
    with socket.socket(type=socket.SOCK_DGRAM if protocol == "dns" else socket.SOCK_STREAM) as client:
        client.settimeout(20)
        client.connect(("127.0.0.1", port))
        client.sendall(request(protocol, number))
        if not (client.makefile("rb").read() if protocol == "http" else client.recv(4096)):
            raise ConnectionError("no answer")


def main(protocol: str, port: int, requests: int) -> None:
    deadline = time.monotonic() + 30
    while True:
        try:
            ask(protocol, port, 0)
            break
        except ConnectionRefusedError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.02)
    start = time.monotonic()
    for number in range(1, requests):
        time.sleep(max(0, start + SECONDS * number / requests - time.monotonic()))
        ask(protocol, port, number)


main(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
