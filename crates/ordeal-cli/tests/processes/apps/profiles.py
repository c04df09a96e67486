"""Reads a profile over one connection to a cache, which speaks Redis and answers each key with itself.

A client that leaves cancels its handler. With VARIANT=reuses, the connection then stays in use, with an
answer on it that the next client gets.
"""

import asyncio
import contextlib
import os
import sys

Connection = tuple[asyncio.StreamReader, asyncio.StreamWriter]
idle: list[Connection] = []


async def cache(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.closing(writer), contextlib.suppress(OSError, EOFError):
        while True:
            lines = [await reader.readuntil(b"\n") for _ in range(5)]
            writer.write(lines[3] + lines[4])


async def look_up(key: bytes) -> bytes:
    host, port = os.environ["CACHE"].split(":")
    reader, writer = idle.pop() if idle else await asyncio.open_connection(host, int(port))
    try:
        writer.write(b"*2\r\n$3\r\nGET\r\n$%d\r\n%s\r\n" % (len(key), key))
        value = [await reader.readuntil(b"\n") for _ in range(2)][1].strip()
    except asyncio.CancelledError:
        idle.append((reader, writer)) if os.environ["VARIANT"] == "reuses" else writer.close()
        raise
    idle.append((reader, writer))
    return value


async def api(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.closing(writer), contextlib.suppress(OSError, EOFError):
        key = (await reader.readuntil(b"\r\n\r\n")).split()[1][1:]
        work, left = asyncio.create_task(look_up(key)), asyncio.create_task(reader.read())
        left.add_done_callback(lambda _: work.cancel())
        answer = b'{"user": "%s"}' % await work
        writer.write(b"HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: %d\r\n\r\n" % len(answer))
        writer.write(answer)


async def main() -> None:
    serve = api if sys.argv[1] == "api" else cache
    await (await asyncio.start_server(serve, "127.0.0.1", int(os.environ["PORT"]))).serve_forever()


asyncio.run(main())
