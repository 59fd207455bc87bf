"""An HTTP service on loopback that keeps a little of each request. Run it with a port."""

import json
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

seen = []


def remember(path):
    seen.append([path] * 20)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        remember(self.path)
        body = json.dumps({"total": sum(range(100))}).encode()
        self.send_response(200)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
