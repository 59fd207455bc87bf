"""A server that remembers a session for each request, and never forgets one."""

import json
import time

SESSIONS: dict[str, object] = {}


def log_in(request: str) -> str:
    token = f"token-{len(SESSIONS)}"
    SESSIONS[token] = json.loads(request)  # The leak: nothing logs out.
    return token


def handle(number: int) -> str:
    request = f'{{"user": "user-{number}", "roles": ["reader", "writer"]}}'
    return "Set-Cookie: " + log_in(request)


for number in range(10_000):
    handle(number)
    if number % 10 == 0:
        time.sleep(0.001)
