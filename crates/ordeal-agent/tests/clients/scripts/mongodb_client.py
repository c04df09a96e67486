import pymongo
from pymongo.client_session import ClientSession
from rig import DIRECT, HOST, LONG, RELAYED, equal, fault, once_up, raises, title


def connect(port: int, **options: object) -> pymongo.MongoClient:
    return pymongo.MongoClient(HOST, port, directConnection=True, serverSelectionTimeoutMS=2000, **options)


def amounts() -> list[int]:
    return [entry["amount"] for entry in direct.shop.ledger.find()]


direct = connect(DIRECT)
members = {"_id": "shop", "members": [{"_id": 0, "host": "127.0.0.1:27017"}]}
once_up(lambda: direct.admin.command("replSetInitiate", members))
once_up(lambda: direct.admin.command("createUser", "ann", pwd="hunter2", roles=["root"]))
direct.shop.create_collection("ledger")

title("a login, reads, writes and cursors")
with connect(RELAYED, username="ann", password="hunter2") as client:
    orders = client.shop.orders
    orders.insert_many([{"_id": n, "note": LONG if n == 1 else ""} for n in range(3)])
    equal([order["_id"] for order in orders.find({}, ["_id"], batch_size=2)], [0, 1, 2])
    equal(orders.update_one({"_id": 7}, {"$set": {"password": "hunter2"}}).matched_count, 0)
    equal(orders.find_one_and_delete({"_id": 2}), {"_id": 2, "note": ""})
    equal(orders.count_documents({}), 2)
    with raises(pymongo.errors.DuplicateKeyError, "E11000"):
        orders.insert_one({"_id": 0})
    orders.with_options(write_concern=pymongo.WriteConcern(w=0)).insert_one({"_id": 3})

for compressor in ["snappy", "zlib", "zstd"]:
    title(compressor)
    with connect(RELAYED, compressors=compressor) as client, fault("error", "find orders"):
        equal(client.shop.orders.find_one({"_id": 1}), {"_id": 1, "note": LONG})

title("faults with retryable writes")
with connect(RELAYED) as client:
    client.admin.command("ping")
    for amount, how in [(1, "error"), (2, "swallow"), (3, "duplicate")]:
        with fault(how, "insert ledger"):
            client.shop.ledger.insert_one({"amount": amount})
equal(amounts(), [1, 3])

title("faults without them")
with connect(RELAYED, retryWrites=False) as client:
    client.admin.command("ping")
    with fault("error", "delete ledger"), raises(pymongo.errors.OperationFailure, "injected"):
        client.shop.ledger.delete_one({})
    with fault("duplicate", "update ledger"):
        client.shop.ledger.update_one({"amount": {"$gt": 2}}, {"$inc": {"amount": 10}})
equal(amounts(), [1, 23])


def add(session: ClientSession) -> None:
    session.client.shop.ledger.insert_one({"amount": 5}, session=session)


title("faults in transactions")
with connect(RELAYED) as client, client.start_session() as session:
    session.with_transaction(add)
    for how, call in [
        ("error", "insert ledger"),
        ("error", "commitTransaction[insert ledger]"),
        ("swallow", "commitTransaction[insert ledger]"),
    ]:
        with fault(how, call):
            session.with_transaction(add)
equal(amounts(), [1, 23, 5, 5, 5])
