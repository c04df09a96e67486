import confluent_kafka as rdkafka
import kafka
from rig import DIRECT, HOST, LONG, RELAYED, TRACE, equal, fault, once_up, raises, title

BROKER = f"{HOST}:{RELAYED}"


def stored(topic: str) -> list[str]:
    reader = rdkafka.Consumer(
        {
            "bootstrap.servers": BROKER,
            "group.id": "check",
            "enable.partition.eof": True,
            "enable.auto.commit": False,
        }
    )
    reader.assign([rdkafka.TopicPartition(topic, 0, rdkafka.OFFSET_BEGINNING)])
    values = []
    while not (record := reader.poll()).error():
        values.append(record.value().decode())
    reader.close()
    return values


def produce(producer: rdkafka.Producer, topic: str, value: str) -> None:
    errors: list[object] = []
    headers = {"traceparent": TRACE}
    producer.produce(topic, value, headers=headers, on_delivery=lambda error, _: errors.append(error))
    producer.flush()
    equal(errors, [None])


once_up(lambda: kafka.KafkaClient(bootstrap_servers=f"{HOST}:{DIRECT}").close())

for codec in ["gzip", "snappy", "lz4", "zstd"]:
    title(f"librdkafka with {codec}")
    producer = rdkafka.Producer({"bootstrap.servers": BROKER, "compression.type": codec})
    produce(producer, "orders", f"{codec} {LONG[:300]}")
    del producer

title("librdkafka tries again after an error, and commits a transaction")
producer = rdkafka.Producer({"bootstrap.servers": BROKER, "transactional.id": "shop"})
producer.init_transactions()
producer.begin_transaction()
produce(producer, "payments", "1")
with fault("error", "Produce payments"):
    produce(producer, "payments", "2")
with fault("error", "EndTxn"):
    producer.commit_transaction()
del producer

title("a consumer in a group")
settings = {"group.id": "shipping", "auto.offset.reset": "earliest", "enable.auto.commit": False}
consumer = rdkafka.Consumer(settings | {"bootstrap.servers": BROKER})
consumer.subscribe(["orders"])
first, second = consumer.poll(), consumer.poll()
consumer.commit(first, asynchronous=False)
with fault("swallow", "OffsetCommit orders"):
    consumer.commit(second, asynchronous=False)
equal(consumer.committed([rdkafka.TopicPartition("orders", 0)])[0].offset, 1)
with fault("error", "OffsetCommit orders"):
    consumer.commit(second, asynchronous=False)
equal(consumer.committed([rdkafka.TopicPartition("orders", 0)])[0].offset, 2)
consumer.close()

title("kafka-python, and faults")
sender = kafka.KafkaProducer(bootstrap_servers=BROKER, retries=0)
sender.send("jobs", LONG.encode()).get()
with fault("error", "Produce jobs"), raises(kafka.errors.BrokerResponseError, ""):
    sender.send("jobs", b"1").get()
for value, how in [(b"2", "swallow"), (b"3", "duplicate")]:
    with fault(how, "Produce jobs"):
        sender.send("jobs", value).get()
sender.close()

title("reading to the end")
equal(stored("jobs"), [LONG, "3", "3"])
equal(stored("payments"), ["1", "2"])
