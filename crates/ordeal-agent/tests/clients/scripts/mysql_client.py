from pathlib import Path

import pymysql
from pymysql.constants.CLIENT import MULTI_STATEMENTS
from rig import DIRECT, HOST, LONG, RELAYED, equal, fault, once_up, raises, title


def connect(port: int, **options: int) -> pymysql.Connection:
    return pymysql.connect(host=HOST, port=port, user="root", password="hunter2", database="shop", **options)


def taken() -> list[int]:
    direct.execute("delete from orders returning n")
    return sorted(n for (n,) in direct)


direct = once_up(lambda: connect(DIRECT, autocommit=True)).cursor()
direct.execute("create table orders (n int, note longtext)")
direct.execute("create table outbox (n int unique)")
INSERT = "insert into orders (n) values (%s)"

title("autocommit, several results, and a file")
with connect(RELAYED, autocommit=True, client_flag=MULTI_STATEMENTS, local_infile=True) as db:
    sql = db.cursor()
    sql.execute(INSERT, 1)
    equal(sql.execute("select n from orders where n = 9"), 0)
    sql.execute("select n from orders; update orders set n = 2")
    equal(sql.nextset(), True)
    with raises(pymysql.Error, "doesn't exist"):
        sql.execute("delete from missing")
    Path("/tmp/rows").write_text("3\n")
    sql.execute("load data local infile '/tmp/rows' into table orders (n)")
    db.ping()
equal(taken(), [2, 3])

title("transactions that start by themselves")
with connect(RELAYED) as db:
    sql = db.cursor()
    sql.execute(INSERT, 1)
    sql.execute("insert into outbox values (1)")
    db.commit()
    sql.execute("update orders set n = 0 where n = 9")
    db.commit()
    sql.execute(INSERT, 2)
    db.rollback()
equal(taken(), [1])

title("long messages")
with connect(RELAYED, autocommit=True) as db:
    sql = db.cursor()
    sql.execute("insert into orders values (1, %s) returning note", LONG)
    equal(sql.fetchone(), (LONG,))
    sql.execute(INSERT, 2)
equal(taken(), [1, 2])

title("faults in autocommit")
with connect(RELAYED, autocommit=True) as db:
    sql = db.cursor()
    with fault("error", "INSERT orders"), raises(pymysql.OperationalError, "injected"):
        sql.execute(INSERT, 1)
    for n, how in [(2, "swallow"), (3, "duplicate")]:
        with fault(how, "INSERT orders"):
            equal(sql.execute(INSERT, n), 1)
    sql.execute(INSERT, 4)
equal(taken(), [3, 3, 4])

title("faults in transactions")
with connect(RELAYED) as db:
    sql = db.cursor()
    with fault("swallow", "INSERT orders"):
        sql.execute(INSERT, 1)
    sql.execute(INSERT, 2)
    db.commit()
    sql.execute(INSERT, 3)
    with fault("error", "COMMIT[INSERT orders]"), raises(pymysql.OperationalError, "1213"):
        db.commit()
    # A deadlock undoes the whole transaction, so this commit finds nothing left.
    sql.execute(INSERT, 7)
    with fault("error", "INSERT orders"), raises(pymysql.OperationalError, "1213"):
        sql.execute(INSERT, 8)
    db.commit()
    for n, how in [(4, "swallow"), (5, "replay")]:
        sql.execute(INSERT, n)
        with fault(how, "COMMIT[INSERT orders]"):
            db.commit()
    # The second run meets the unique key, and must be rolled back as a whole.
    sql.execute(INSERT, 6)
    sql.execute("insert into outbox values (6)")
    with fault("replay", "COMMIT[INSERT orders, INSERT outbox]"):
        db.commit()
equal(taken(), [2, 5, 5, 6])
