"""A Flask application with a leak of small objects. Run by itself, it is the client."""

import socket
import sys
import time

SEEN = []


def create():
    import flask

    app = flask.Flask(__name__)

    @app.route("/healthy/<int:number>")
    def healthy(number):
        return flask.jsonify([f"row {row} of {number}" for row in range(20)])

    @app.route("/leaky/<int:number>")
    def leaky(number):
        SEEN.append([f"row {row} of {number}" for row in range(20)])  # planted
        return "ok"

    return app


def get(path):
    with socket.socket(socket.AF_UNIX) as client:
        client.connect("web.sock")
        client.sendall(f"GET {path} HTTP/1.0\r\n\r\n".encode())
        assert b" 200 " in client.makefile("rb").read()


if __name__ == "__main__":
    get("/healthy/0")
    # Requests go on for several times as long as the server took to start, however busy the machine is.
    end = time.time() + max(3, 3 * (time.time() - float(sys.argv[1])))
    # The clock sets their pace, since a leak that slows down with the machine looks like a warm-up.
    due = time.time()
    while due < end:
        get("/healthy/1")
        get("/leaky/1")
        due += 0.04
        time.sleep(max(0, due - time.time()))
