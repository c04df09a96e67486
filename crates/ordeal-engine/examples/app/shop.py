"""A small shop for the examples. `orders` charges through `payments`, which keeps a file for each charge."""

import json
import os
import sys
import urllib.request
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

DATA = Path(os.environ["DATA_DIR"])


class Service(BaseHTTPRequestHandler):
    def body(self) -> bytes:
        return self.rfile.read(int(self.headers["Content-Length"]))

    def answer(self, status: int, content: object) -> None:
        text = json.dumps(content).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        self.wfile.write(text)


class Orders(Service):
    def do_POST(self) -> None:
        order = self.body()
        try:
            with urllib.request.urlopen(os.environ["PAYMENTS_URL"] + "/charges", order, timeout=5):
                self.answer(201, json.loads(order))
        except OSError as error:
            self.answer(503, {"error": str(error)})


class Payments(Service):
    def do_POST(self) -> None:
        # The file is named for the order, so a request that comes twice charges once.
        (DATA / json.loads(self.body())["ref"]).touch()
        self.answer(201, {})

    def do_GET(self) -> None:
        is_charged = (DATA / Path(self.path).name).exists()
        self.answer(200 if is_charged else 404, {})


if __name__ == "__main__":
    service = {"orders": Orders, "payments": Payments}[sys.argv[1]]
    ThreadingHTTPServer(("127.0.0.1", int(os.environ["PORT"])), service).serve_forever()
