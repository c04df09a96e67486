"""Keeps the body of each POST until a GET takes them."""

import json
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

bodies: list[str] = []


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self) -> None:
        bodies.append(self.rfile.read(int(self.headers["content-length"])).decode())
        self.answer(201, {"id": len(bodies)})

    def do_GET(self) -> None:
        self.answer(200, [bodies.pop(0) for _ in list(bodies)])

    def answer(self, status: int, value: object) -> None:
        body = json.dumps(value).encode()
        self.send_response_only(status)
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


ThreadingHTTPServer(("0.0.0.0", 8000), Handler).serve_forever()
