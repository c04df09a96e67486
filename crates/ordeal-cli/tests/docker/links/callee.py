"""Takes charges in the way that its argument names."""

import os
import signal
import socket
import socketserver
import ssl
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path


class Charges(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["content-length"]))
        self.send_response(201)
        self.send_header("content-length", "0")
        self.end_headers()

    def log_message(self, *_: object) -> None:
        pass


def rpc() -> None:
    import grpc

    methods = {"Charge": grpc.unary_unary_rpc_method_handler(lambda request, _: request)}
    server = grpc.server(
        ThreadPoolExecutor(), [grpc.method_handlers_generic_handler("shop.Payments", methods)]
    )
    identity = (Path("/certs/any.key").read_bytes(), Path("/certs/any.crt").read_bytes())
    server.add_secure_port("0.0.0.0:8443", grpc.ssl_server_credentials([identity]))
    server.start()
    server.wait_for_termination()


def hidden_key() -> None:
    """As if the key came from a vault."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with tempfile.NamedTemporaryFile(buffering=0) as file:
        file.write(Path("/certs/backwards").read_bytes()[::-1])
        context.load_cert_chain(file.name)
    server = ThreadingHTTPServer(("", 8443), Charges)
    server.socket = context.wrap_socket(server.socket, server_side=True, do_handshake_on_connect=False)
    server.serve_forever()


def loopback() -> None:
    ThreadingHTTPServer(("127.0.0.1", 9000), Charges).serve_forever()


def network() -> None:
    ThreadingHTTPServer(("", 9000), Charges).serve_forever()


def unowned() -> None:
    """While a socket is on its way through another, no process has it."""
    pair = socket.socketpair()
    with socket.create_server(("", 9000)) as listener:
        socket.send_fds(pair[0], [b"x"], [listener.fileno()])
    signal.pause()


def unix() -> None:
    Path("/sockets/pay.sock").unlink(missing_ok=True)
    server = socketserver.ThreadingUnixStreamServer("/sockets/pay.sock", Charges)
    os.chmod("/sockets/pay.sock", 0o660)
    server.serve_forever()


globals()[sys.argv[1]]()
