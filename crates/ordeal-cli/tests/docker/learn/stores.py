"""Apps that keep nothing in SQL. The argument names one."""

import json
import os
import sys
import threading
import time
import uuid

from flask import Flask, request

app = Flask(__name__)


def documents_and_events() -> None:
    """An order is stored and then announced, in two steps."""
    from confluent_kafka import Producer
    from pymongo import MongoClient
    from redis import Redis

    shop = MongoClient("db", socketTimeoutMS=1500, retryWrites=False).shop
    producer, cache = Producer({"bootstrap.servers": "broker:9092"}), Redis("copies")
    if not shop.client.admin.command("usersInfo")["users"]:
        shop.client.admin.command("createUser", "ann", pwd="planted-sesame", roles=["root"])
    producer.list_topics()

    @app.post("/orders")
    def order() -> tuple[dict[str, str], int]:
        ref = request.get_json()["ref"]
        made = shop.orders.insert_one({"ref": ref, "status": "placed"}).inserted_id
        event = {"id": str(uuid.uuid4()), "data": {"orderId": str(made)}}
        producer.produce("order-events", json.dumps(event))
        producer.flush(3)
        cache.set(f"order:{ref}", str(made))
        return {"id": str(made)}, 201


def keys() -> None:
    """A transfer is queued, and a worker books it."""
    from redis import Redis

    db = Redis.from_url(os.environ["REDIS_URL"])
    for name in ["ann", "bob"]:
        db.hsetnx(f"account:{name}", "balance", "1000")

    def work() -> None:
        while popped := db.blpop(["pending"]):
            key = f"transfer:{popped[1].decode()}"
            amount = int(db.hget(key, "amount"))
            db.hincrby("account:ann", "balance", -amount)
            db.hincrby("account:bob", "balance", amount)
            db.hset(key, "status", "booked")

    threading.Thread(target=work, daemon=True).start()

    @app.post("/transfers")
    def transfer() -> tuple[dict[str, int], int]:
        number, sent = db.incr("next_transfer"), request.get_json()
        db.hset(f"transfer:{number}", mapping={**sent, "status": "new"})
        db.sadd("transfers_of_ann", number)
        db.set(f"seen:{sent['ref']}", 1, ex=600)
        db.lpush("latest", sent["ref"])
        db.ltrim("latest", 0, 99)
        db.rpush("pending", number)
        return {"id": number}, 201


def queue() -> None:
    """Only its code says that the queue is in another database than the count."""
    from redis import Redis

    db = Redis.from_url(os.environ["REDIS_URL"])
    jobs = Redis("db", db=5, password=db.get_connection_kwargs()["password"])

    def work() -> None:
        while jobs.blpop(["letters"]):
            db.incr("posted")

    threading.Thread(target=work, daemon=True).start()

    @app.post("/letters")
    def letter() -> tuple[str, int]:
        jobs.rpush("letters", request.get_json()["ref"])
        return "", 201


def late() -> None:
    """A parcel is sent some seconds after its order, and a heartbeat is slower still."""
    from redis import Redis

    db = Redis("db")

    def beat() -> None:
        while db.hset("worker", "alive_at", time.time()) is not None:
            time.sleep(6)

    threading.Thread(target=beat, daemon=True).start()

    @app.post("/orders")
    def order() -> tuple[str, int]:
        ref = request.get_json()["ref"]
        db.hset(f"order:{ref}", "ref", ref)
        threading.Timer(4.5, db.hset, [f"parcel:{ref}", "ref", ref]).start()
        return "", 201


globals()[sys.argv[1]]()
app.add_url_rule("/health", "health", lambda: "ok")
app.run("0.0.0.0", 8000)
