import redis
from rig import DIRECT, HOST, LONG, RELAYED, equal, fault, once_up, raises, title


def connect(port: int) -> redis.Redis:
    return redis.Redis(HOST, port, password="hunter2", decode_responses=True)


direct = connect(DIRECT)
once_up(direct.ping)

title("commands, pipelines, transactions and blocking reads")
db = connect(RELAYED)
db.set("order:17", "paid")
equal(db.pipeline(transaction=False).get("order:17").get("order:18").execute(), ["paid", None])
equal(db.pipeline().incr("count").lpush("jobs", "job 7").execute(), [1, 1])
equal(db.brpop("jobs", 1), ("jobs", "job 7"))
equal(db.brpop("jobs", 0.01), None)
equal(db.xread({"events": "$"}, block=10), [])
equal(db.eval("return redis.call('del', KEYS[1])", 1, "order:17"), 1)
with raises(redis.ResponseError, "WRONGTYPE"):
    db.lpop("count")

title("long messages")
db = connect(RELAYED)
db.rpush("list", LONG, "end")
equal(db.lrange("list", 0, -1), [LONG, "end"])
equal(db.llen("list"), 2)

title("subscriptions")
listener = connect(RELAYED).pubsub()
listener.subscribe("news", "room:17")
messages = listener.listen()
equal([next(messages)["type"] for _ in range(2)], ["subscribe"] * 2)
direct.publish("room:17", "hello")
equal(next(messages)["data"], "hello")
listener.ping()
equal(next(messages)["type"], "pong")
listener.unsubscribe()
equal([message["type"] for message in messages], ["unsubscribe"] * 2)

title("faults")
db = connect(RELAYED)
db.ping()
with fault("error", "RPUSH done"):
    replies = db.pipeline(transaction=False).get("count").rpush("done", 1).get("count").execute(False)
    equal([str(reply) for reply in replies], ["1", "fault injected by Ordeal", "1"])
with fault("error", "MULTI[RPUSH done]"), raises(redis.WatchError, "changed"), db.pipeline() as watched:
    watched.watch("done")
    watched.multi()
    watched.rpush("done", 2).execute()
for n, how in [(3, "swallow"), (4, "duplicate")]:
    with fault(how, "RPUSH done"):
        equal(db.rpush("done", n), 1)
with fault("swallow", "MULTI[RPUSH done, SET last]"):
    equal(db.pipeline().rpush("done", 5).set("last", 5).execute(), [1, True])
with fault("duplicate", "MULTI[RPUSH done]"):
    equal(db.pipeline().rpush("done", 6).execute(), [3])
equal(db.get("last"), None)
with fault("error", "MULTI[RPUSH done]"), raises(redis.BusyLoadingError, "injected"):
    db.pipeline().rpush("done", 7).execute()
equal(direct.lrange("done", 0, -1), ["4", "4", "6", "6"])
