"""Notes with a copy in a second service.

`api` registers with `store` as it starts, and exits if that fails. With VARIANT=cancels, a client that
leaves cancels its handler, which is then half done.
"""

import asyncio
import contextlib
import json
import os
import sys

rows: list[object] = []


async def post(body: bytes) -> None:
    host, port = os.environ["STORE"].split(":")
    reader, writer = await asyncio.open_connection(host, int(port))
    with contextlib.closing(writer):
        path = b"/notes" if body else b"/members"
        writer.write(b"POST %s HTTP/1.1\r\ncontent-length: %d\r\n\r\n%s" % (path, len(body), body))
        await reader.readuntil(b"\r\n\r\n")


async def add(body: bytes) -> None:
    await post(body)
    rows.append(json.loads(body))


async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.closing(writer), contextlib.suppress(OSError, EOFError):
        head = (await reader.readuntil(b"\r\n\r\n")).lower()
        body = await reader.readexactly(int((head.split(b"content-length:")[1:] or [b"0"])[0].split()[0]))
        if body and sys.argv[1] == "api":
            work, left = asyncio.create_task(add(body)), asyncio.create_task(reader.read())
            if os.environ["VARIANT"] == "cancels":
                left.add_done_callback(lambda _: work.cancel())
            await work
        elif body:
            rows.append(json.loads(body))
        answer = json.dumps(rows).encode()
        writer.write(b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%s" % (len(answer), answer))


async def main() -> None:
    if sys.argv[1] == "api":
        await post(b"")
    await (await asyncio.start_server(serve, "127.0.0.1", int(os.environ["PORT"]))).serve_forever()


asyncio.run(main())
