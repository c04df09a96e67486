import pika
from rig import DIRECT, HOST, LONG, RELAYED, TRACE, equal, fault, once_up, raises, title


def connect(port: int) -> pika.BlockingConnection:
    return pika.BlockingConnection(pika.ConnectionParameters(HOST, port, heartbeat=0))


def taken() -> list[str]:
    bodies = iter(lambda: direct.basic_get("jobs", auto_ack=True)[2], None)
    return [body.decode() for body in bodies]


direct = once_up(lambda: connect(DIRECT)).channel()
direct.queue_declare("jobs")

title("publish, deliver, acknowledge and get")
with connect(RELAYED) as broker:
    channel = broker.channel()
    channel.queue_declare("jobs")
    channel.basic_publish("", "jobs", "job 1", pika.BasicProperties(headers={"traceparent": TRACE}))
    deliveries = channel.consume("jobs")
    channel.basic_nack(next(deliveries)[0].delivery_tag)
    channel.basic_ack(next(deliveries)[0].delivery_tag)
    channel.cancel()
    channel.confirm_delivery()
    channel.basic_publish("", "jobs", "job 2")
    equal([channel.basic_get("jobs", auto_ack=True)[2] for _ in range(2)], [b"job 2", None])
    with raises(pika.exceptions.UnroutableError, ""):
        channel.basic_publish("", "missing", "job 3", mandatory=True)
    with raises(pika.exceptions.ChannelClosedByBroker, "404"):
        channel.basic_publish("missing", "jobs", "job 4")
equal(taken(), [])

title("long messages")
with connect(RELAYED) as broker:
    channel = broker.channel()
    channel.confirm_delivery()
    channel.basic_publish("", "jobs", LONG * 2)
    equal(channel.basic_get("jobs", auto_ack=True)[2].decode(), LONG * 2)

title("faults with confirms")
with connect(RELAYED) as broker:
    channel = broker.channel()
    channel.confirm_delivery()
    with fault("error", "basic.publish jobs"), raises(pika.exceptions.NackError, ""):
        channel.basic_publish("", "jobs", "1")
    for body, how in [("2", "swallow"), ("3", "duplicate")]:
        with fault(how, "basic.publish jobs"):
            channel.basic_publish("", "jobs", body, mandatory=True)
    channel.basic_publish("", "jobs", "4")
    tag = channel.basic_get("jobs")[0].delivery_tag
    with fault("swallow", "basic.ack jobs"):
        channel.basic_ack(tag)
    channel.basic_recover(requeue=True)
equal(sorted(taken()), ["3", "3", "4"])

title("faults in transactions")
with connect(RELAYED) as broker:
    channel = broker.channel()
    channel.tx_select()
    channel.basic_publish("", "jobs", "1")
    with fault("swallow", "tx.commit[basic.publish jobs]"):
        channel.tx_commit()
    channel.basic_publish("", "jobs", "2")
    channel.tx_commit()
equal(taken(), ["2"])
