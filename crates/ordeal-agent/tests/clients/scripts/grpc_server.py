"""Keeps the message of each Charge until Take streams them back. Messages are plain bytes."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import grpc

messages: list[bytes] = []


def charge(message: bytes, context: grpc.ServicerContext) -> bytes:
    if not message:
        context.abort(grpc.StatusCode.INVALID_ARGUMENT, "no amount")
    messages.append(message)
    return b"%d" % len(messages)


def take(_message: bytes, _context: grpc.ServicerContext) -> Iterator[bytes]:
    while messages:
        yield messages.pop(0)


methods = {
    "Charge": grpc.unary_unary_rpc_method_handler(charge),
    "Take": grpc.unary_stream_rpc_method_handler(take),
}
server = grpc.server(ThreadPoolExecutor(2), [grpc.method_handlers_generic_handler("shop.Payments", methods)])
server.add_insecure_port("0.0.0.0:8000")
server.start()
server.wait_for_termination()
