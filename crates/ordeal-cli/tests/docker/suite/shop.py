"""A shop that confirms an order although the ledger may lack it. The variant `stuck` never recovers."""

import os
import sqlite3

import requests
from flask import Flask, request

app = Flask(__name__)
db = sqlite3.connect("/data/shop.db", isolation_level=None, check_same_thread=False)
db.execute("create table if not exists entries (ref)")
errors: list[Exception] = []


@app.post("/orders")
def order() -> tuple[dict[str, str], int]:
    if errors and os.environ["VARIANT"] == "stuck":
        return {}, 503
    try:
        requests.post("http://ledger:8000/entries", json=request.get_json(), timeout=2).raise_for_status()
    except requests.RequestException as error:
        errors.append(error)
        if os.environ["VARIANT"] != "buggy":
            return {}, 502
    return {"state": "placed"}, 201


@app.post("/entries")
def entry() -> str:
    db.execute("insert into entries values (?)", [request.get_json()["ref"]])
    return "kept"


app.run("0.0.0.0", 8000, threaded=False)
