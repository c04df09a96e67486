"""A shop with pages, a session and a token against forgery. It charges again if the reply is lost."""

import contextlib
import secrets
import sqlite3

import requests
from flask import Flask, Response, abort, redirect, request, session

app = Flask(__name__)
app.secret_key = "of-the-test"
TABLES = """create table if not exists orders (id integer primary key, note text, tags text, scan text);
create table if not exists charges (id integer primary key, order_id int);
create table if not exists audit_log (note text)"""


def sql(statement: str, *values: object) -> list[tuple[object, ...]]:
    with contextlib.closing(sqlite3.connect("/data/shop.db", isolation_level=None)) as db:
        db.executescript(TABLES)
        return db.execute(statement, values).fetchall()


@app.before_request
def guard() -> None:
    is_inner = request.path == "/charges"
    if not is_inner and request.path != "/health" and not request.host.startswith(("localhost", "127.")):
        abort(400)
    if not is_inner and request.method == "POST" and request.form["csrf"] != session.get("csrf"):
        abort(403)


@app.get("/health")
def health() -> str:
    return str(sql("select 1"))


@app.get("/login")
def form() -> str:
    session["csrf"] = secrets.token_hex(8)
    return f'<form><input value="{session["csrf"]}" type=hidden name=csrf></form>'


@app.post("/login")
def log_in() -> Response:
    session["is_in"] = request.form["password"] == "planted-sesame"
    return redirect("/health")


@app.post("/basket")
def basket() -> Response:
    return redirect(request.referrer or "/health")


@app.post("/orders")
def order() -> Response | str:
    if not session.get("is_in"):
        abort(401)
    row = request.form["note"], ",".join(request.form.getlist("tag")), request.files["scan"].read().decode()
    assert row[1:] == ("sea,sun", "two\r\nlines")
    number = sql("insert into orders (note, tags, scan) values (?, ?, ?) returning id", *row)[0][0]
    sql("insert into audit_log values (?)", row[0])
    for _ in range(2):
        with contextlib.suppress(requests.RequestException):
            requests.post("http://payments:8000/charges", json=number, timeout=2)
            return f"<p>Order <b>{100000 + number}</b>"
    abort(503)


@app.get("/orders/<int:number>")
def read(number: int) -> str:
    return f"<p>{sql('select note from orders where id = ?', number - 100000)[0][0]}"


@app.post("/charges")
def charge() -> str:
    sql("insert into charges (order_id) values (?)", request.get_json())
    return "charged"


sql("select 1")
app.run("0.0.0.0", 8000)
