"""Two services that talk JSON-RPC. `orders` sends a charge again if its reply is lost, which is a defect.

With VARIANT=socket it charges over a Unix socket, and with VARIANT=opaque its pings are no HTTP.
"""

import contextlib
import http.server
import json
import os
import socket
import socketserver
import sys
import threading
import time
import urllib.parse
import urllib.request

SOCKET = "payments.sock"
charges: list[object] = []


def call(method: str, params: object) -> None:
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode()
    if os.environ["VARIANT"] == "socket" and method == "charge":
        with socket.socket(socket.AF_UNIX) as peer:
            peer.connect(SOCKET)
            peer.sendall(b"POST / HTTP/1.0\r\ncontent-length: %d\r\n\r\n%s" % (len(body), body))
            peer.makefile("rb").read()
    elif os.environ["VARIANT"] == "opaque" and method == "ping":
        address = urllib.parse.urlsplit(os.environ["PAYMENTS"])
        with socket.create_connection((address.hostname, address.port), timeout=1) as peer:
            peer.sendall(b"\x07ping\xff\xfe are you there\r\n\r\n")
            peer.recv(1024)
    else:
        request = urllib.request.Request(os.environ["PAYMENTS"], body, {"content-type": "application/json"})
        urllib.request.urlopen(request, timeout=1).read()


def ping_for_ever() -> None:
    while True:
        with contextlib.suppress(OSError):
            call("ping", [])
        time.sleep(0.2)


class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.answer(charges)

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if sys.argv[1] == "orders":
            try:
                call("charge", body)
            except OSError:
                call("charge", body)
        elif body["method"] == "charge":
            charges.append(body["params"])
        self.answer({"jsonrpc": "2.0", "id": 1, "result": True})

    def answer(self, value: object) -> None:
        body = json.dumps(value).encode()
        self.send_response(200)
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass


if sys.argv[1] == "orders":
    background = ping_for_ever
else:
    background = socketserver.ThreadingUnixStreamServer(SOCKET, Handler).serve_forever
threading.Thread(target=background, daemon=True).start()
http.server.ThreadingHTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
