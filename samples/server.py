"""A web server with a bounded cache and a leak. Run it with a port."""

import functools
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer

audit_trail: list[str] = []


@functools.lru_cache(maxsize=1000)
def render(path: str) -> bytes:
    return f"<p>{path}</p>\n".encode() * 200


def audit(path: str, client: str) -> None:
    audit_trail.append(f"{client} asked for {path}".ljust(400))


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        audit(self.path, self.client_address[0])
        self.send_response(200)
        self.end_headers()
        self.wfile.write(render(self.path))

    def log_message(self, *_: object) -> None:
        pass


HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
