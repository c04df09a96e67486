import asyncio
import socket

import nats
from nats.aio.msg import Msg
from nats.js.api import ConsumerConfig
from rig import DIRECT, HOST, LONG, RELAYED, TRACE, equal, fault, once_up, raises, title


async def echo(message: Msg) -> None:
    await message.respond(message.data)


async def main() -> None:
    direct = await nats.connect(f"{HOST}:{DIRECT}", token="hunter2")
    await direct.subscribe("echo", cb=echo)
    await direct.jetstream().add_stream(name="jobs", subjects=["jobs.*"])

    title("publishes, deliveries and requests")
    client = await nats.connect(f"{HOST}:{RELAYED}", token="hunter2")
    rooms = await client.subscribe("room.*", queue="members")
    await client.publish("room.17", b"hello", headers={"traceparent": TRACE})
    equal((await rooms.next_msg(20)).data, b"hello")
    equal((await client.request("echo", LONG.encode(), 20)).data.decode(), LONG)
    with raises(nats.errors.NoRespondersError, ""):
        await client.request("nobody", timeout=20)
    await client.close()

    title("faults with JetStream")
    client = await nats.connect(f"{HOST}:{RELAYED}", token="hunter2")
    stream = client.jetstream(timeout=20)
    await stream.publish("jobs.new", b"0")
    with fault("error", "PUB jobs.new"), raises(nats.js.errors.NoStreamResponseError, ""):
        await stream.publish("jobs.new", b"1")
    for body, how in [(b"2", "swallow"), (b"3", "duplicate")]:
        with fault(how, "PUB jobs.new"):
            await stream.publish("jobs.new", body)
    await stream.publish("jobs.new", b"4")
    jobs = await stream.pull_subscribe("jobs.new", "worker", config=ConsumerConfig(ack_wait=600))
    taken = [(await jobs.fetch(timeout=20))[0] for _ in range(4)]
    equal([job.data for job in taken], [b"0", b"3", b"3", b"4"])
    with fault("swallow", "ACK jobs"):
        await taken[0].ack()
        await client.flush()
    await taken[1].in_progress()
    for job in taken[1:]:
        await job.ack_sync(20)
    equal((await jobs.consumer_info()).num_ack_pending, 1)
    await client.close()
    await direct.close()


def greeted() -> None:
    with socket.create_connection((HOST, DIRECT)) as server:
        equal(server.recv(4), b"INFO")


once_up(greeted)
asyncio.run(main())
