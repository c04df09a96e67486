import grpc
from rig import DIRECT, HOST, LONG, RELAYED, TRACE, equal, fault, once_up, raises, title


def take(channel: grpc.Channel) -> list[bytes]:
    return list(channel.unary_stream("/shop.Payments/Take")(b""))


once_up(lambda: take(grpc.insecure_channel(f"{HOST}:{DIRECT}")))
CHARGE = "shop.Payments/Charge"

title("long messages")
with grpc.insecure_channel(f"{HOST}:{RELAYED}") as channel:
    channel.unary_unary(f"/{CHARGE}")(LONG.encode())
    equal(take(channel), [LONG.encode()])

title("unary and streaming calls, and faults")
with grpc.insecure_channel(f"{HOST}:{RELAYED}") as channel:
    charge = channel.unary_unary(f"/{CHARGE}")
    equal(take(channel), [])
    # The first of its name, so that the dropped headers would have added to the server's table.
    with fault("error", CHARGE), raises(grpc.RpcError, "UNAVAILABLE"):
        charge(b"1")
    equal(charge(b"2", metadata=[("traceparent", TRACE)]), b"1")
    with raises(grpc.RpcError, "INVALID_ARGUMENT"):
        charge(b"")
    with fault("swallow", CHARGE):
        equal(charge(b"3"), b"1")
    with fault("duplicate", CHARGE):
        equal(charge(b"4"), b"2")
    equal(take(channel), [b"2", b"4", b"4"])
