"""A service that runs the line of Python which each connection sends, and answers with what it raised."""

import contextlib
import os
import socket
import sqlite3
import threading
import time
from collections.abc import Callable


def forever(work: Callable[[], object]) -> None:
    def repeat() -> None:
        while True:
            with contextlib.suppress(OSError, sqlite3.Error):
                work()
            time.sleep(0.02)

    threading.Thread(target=repeat, daemon=True).start()


def family(address: str | int) -> tuple[socket.socket, str | tuple[str, int]]:
    if isinstance(address, int):
        return socket.socket(), ("127.0.0.1", address)
    return socket.socket(socket.AF_UNIX), address


def echo(address: str | int) -> None:
    server, at = family(address)
    server.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    server.bind(at)
    server.listen()

    def serve(client: socket.socket) -> None:
        while data := client.recv(9):
            client.send(data)

    forever(lambda: threading.Thread(target=serve, args=[server.accept()[0]], daemon=True).start())


def dial(address: str | int) -> socket.socket:
    client, at = family(address)
    client.connect(at)
    return ping(client)


def ping(client: socket.socket) -> socket.socket:
    client.send(b"ping")
    assert client.recv(9) == b"ping"
    return client


def write(path: str) -> None:
    with open(path, "a") as file:
        file.write("line\n")


def read(path: str) -> str:
    with open(path) as file:
        return file.read()


def sql(path: str, statement: str) -> None:
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.execute("create table if not exists jobs (id)")
        database.execute(statement).fetchall()


if __name__ == "__main__":
    listener = socket.create_server(("", int(os.environ["PORT"])))
    while True:
        with contextlib.suppress(OSError), listener.accept()[0] as caller:
            try:
                exec(caller.makefile().readline())
            except Exception as error:
                caller.sendall(repr(error).encode())
