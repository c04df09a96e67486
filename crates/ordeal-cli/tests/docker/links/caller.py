"""For each order, makes the calls that its arguments name. Each is a function here."""

import asyncio
import http.client
import os
import socket
import ssl
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

CA = "/certs/ca.crt"


def only_own() -> ssl.SSLContext:
    return ssl.create_default_context(cafile=CA)


def post(connection: http.client.HTTPConnection) -> None:
    connection.request("POST", "/charges", b"{}")
    assert connection.getresponse().status == 201


def cache() -> None:
    import redis

    own = {"ssl_certfile": "/certs/any.crt", "ssl_keyfile": "/certs/any.key"}
    redis.Redis("cache", ssl=True, ssl_ca_certs=CA, **own).set("order", 1)


def broker() -> None:
    import pika

    options = pika.ConnectionParameters("broker", 5671, ssl_options=pika.SSLOptions(only_own(), "broker"))
    with pika.BlockingConnection(options) as connection:
        channel = connection.channel()
        channel.confirm_delivery()
        channel.basic_publish("", "jobs", "job")


def rpc() -> None:
    import grpc

    with open(CA, "rb") as ca, grpc.secure_channel("rpc:8443", grpc.ssl_channel_credentials(ca.read())) as to:
        to.unary_unary("/shop.Payments/Charge")(b"\x08\x01", timeout=10)


def mysql() -> None:
    import pymysql

    # Like MySQL's own clients, it turns on TLS and checks nothing.
    with pymysql.connect(host="mysql", user="app", password="secret", database="app", ssl={"ca": None}) as db:
        db.cursor().execute("create table if not exists orders (id int)")
        db.cursor().execute("insert into orders values (1)")
        db.commit()


def nats() -> None:
    import nats

    async def publish() -> None:
        client = await nats.connect("nats", tls=only_own(), allow_reconnect=False)
        await client.publish("orders", b"1")
        await client.flush()
        await client.close()

    asyncio.run(publish())


def documents() -> None:
    import pymongo

    with pymongo.MongoClient("documents", tlsCAFile=CA, serverSelectionTimeoutMS=3000) as client:
        client.shop.orders.insert_one({})


def lenient() -> None:
    trust = ssl.create_default_context()
    trust.load_verify_locations(CA)
    post(http.client.HTTPSConnection("lenient", 8443, context=trust))


def pinned() -> None:
    post(http.client.HTTPSConnection("pinned", 8443, context=only_own()))


def db() -> None:
    import psycopg

    with psycopg.connect("postgres://app:secret@db/app?channel_binding=require") as connection:
        connection.execute("create table if not exists orders (id int)")


def loopback() -> None:
    post(http.client.HTTPConnection("127.0.0.1", 9000))


def network() -> None:
    post(http.client.HTTPConnection("tunnel", 9000, timeout=2))


def notice() -> None:
    with socket.create_connection(("tunnel", 9000)) as connection:
        connection.sendall(b"POST /notices HTTP/1.1\r\nContent-Length: 0\r\n\r\n")


def one_port() -> None:
    """The kernel gives one port to connections to different places, and a busy service soon meets that."""
    places = [("tunnel", 9000), ("api.payments.example", 80)]
    for order in [places, places[::-1]]:
        port = 0
        with socket.socket() as first, socket.socket() as second:
            for connection, place in zip([first, second], order, strict=True):
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
                connection.bind(("", port))
                connection.connect(place)
                port = connection.getsockname()[1]


def itself() -> None:
    """As libraries make a pair of sockets to wake their event loop."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        one = socket.create_connection(listener.getsockname())
        other, _ = listener.accept()
    with one, other:
        one.send(b"x")
        other.recv(1)
    # Both ends are gone before anything has passed.
    with socket.create_server(("127.0.0.1", 0)) as listener:
        with socket.create_connection(listener.getsockname()) as one:
            one.send(b"x")
        listener.accept()[0].close()


def unix() -> None:
    connection = http.client.HTTPConnection("payments")
    connection.sock = socket.socket(socket.AF_UNIX)
    connection.sock.connect("/sockets/pay.sock")
    post(connection)


def provider() -> None:
    connection = http.client.HTTPSConnection("api.payments.example")
    headers = {"Idempotency-Key": "1", "Authorization": "Bearer sk-of-the-shop"}
    for amount in [7, 8]:
        connection.request("POST", "/v1/customers/cus_17/charges", b'{"amount": %d}' % amount, headers)
        answer = connection.getresponse()
        assert (answer.status, answer.read()) == (200, b'{"paid":7}')


class Orders(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        status = 201
        for name in sys.argv[1:]:
            try:
                globals()[name]()
            except Exception as error:
                print(name, repr(error), file=sys.stderr)
                status = 503
        self.send_response(status)
        self.end_headers()

    do_GET = do_POST


ThreadingHTTPServer(("", int(os.environ.get("PORT", 8000))), Orders).serve_forever()
