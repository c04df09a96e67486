import psycopg
from psycopg.errors import SerializationFailure
from rig import DIRECT, HOST, LONG, RELAYED, TRACE, equal, fault, once_up, raises, title


def connect(port: int, autocommit: bool = True) -> psycopg.Connection:
    return psycopg.connect(host=HOST, port=port, user="postgres", password="hunter2", autocommit=autocommit)


def taken() -> list[int]:
    return sorted(n for (n,) in direct.execute("delete from orders returning n"))


direct = once_up(lambda: connect(DIRECT))
direct.execute("create table orders (n int, note text); create table outbox (n int unique)")
INSERT = "insert into orders values (%s) returning n"

title("autocommit: simple, extended and prepared")
with connect(RELAYED) as db:
    db.execute(f"insert into orders values (1) /*traceparent='{TRACE}'*/")
    db.execute(INSERT, [2])
    db.execute(INSERT, [3], prepare=True)
    db.execute(INSERT, [4], prepare=True)
    equal(db.execute("select n from orders where n = %s", [9]).fetchall(), [])
    with raises(psycopg.Error, "division by zero"):
        db.execute("select n / 0 from orders")
    db.execute("listen jobs")
    db.execute("notify jobs, 'job 7'")
equal(taken(), [1, 2, 3, 4])

title("transactions")
with connect(RELAYED, autocommit=False) as db:
    db.execute(INSERT, [1])
    db.execute("insert into outbox values (1)")
    db.commit()
    db.execute("update orders set n = 0 where n = 9")
    db.commit()
    db.execute(INSERT, [2])
    db.rollback()
equal(taken(), [1])

title("a pipeline that fails half way, and COPY")
with connect(RELAYED) as db:
    with raises(psycopg.Error, "duplicate key"), db.pipeline():
        db.execute(INSERT, [1])
        db.execute("insert into outbox values (%s)", [1])
        db.execute(INSERT, [2])
    with db.cursor().copy("copy orders (n) from stdin") as upload:
        upload.write_row([3])
    with db.cursor().copy("copy orders (n) to stdout") as download:
        equal(list(download.rows()), [("3",)])
equal(taken(), [3])

title("long messages")
with connect(RELAYED) as db:
    equal(db.execute("insert into orders values (1, %s) returning note", [LONG]).fetchone(), (LONG,))
    db.execute(INSERT, [2])
equal(taken(), [1, 2])

title("faults in autocommit")
with connect(RELAYED) as db:
    with fault("error", "INSERT orders"), raises(psycopg.OperationalError, "injected"):
        db.execute(INSERT, [1])
    with fault("swallow", "INSERT orders"):
        equal(db.execute(INSERT, [2]).fetchone(), (2,))
    equal(db.info.transaction_status.name, "IDLE")
    with fault("duplicate", "INSERT orders"):
        db.execute(INSERT, [3], prepare=True)
    db.execute(INSERT, [4], prepare=True)
equal(taken(), [3, 3, 4])

title("faults in transactions")
with connect(RELAYED, autocommit=False) as db:
    with fault("error", "INSERT orders"), raises(SerializationFailure, "injected"):
        db.execute(INSERT, [1])
    equal(db.info.transaction_status.name, "INERROR")
    db.rollback()
    with fault("swallow", "INSERT orders"):
        db.execute(INSERT, [2])
    db.execute(INSERT, [3])
    db.commit()
    db.execute(INSERT, [4])
    with fault("error", "COMMIT[INSERT orders]"), raises(SerializationFailure, "injected"):
        db.commit()
    for n, how in [(5, "swallow"), (6, "replay")]:
        db.execute("insert into orders values (%s)", [n])
        with fault(how, "COMMIT[INSERT orders]"):
            db.commit()
equal(taken(), [3, 6, 6])
