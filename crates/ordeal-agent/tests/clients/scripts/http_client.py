import requests
from rig import DIRECT, HOST, LONG, RELAYED, TRACE, equal, fault, once_up, title

URL = f"http://{HOST}:{RELAYED}/orders/17/charges"
once_up(lambda: requests.get(f"http://{HOST}:{DIRECT}", timeout=5))

title("long messages")
with requests.Session() as http:
    http.post(URL, LONG)
    equal(http.get(URL).json(), [LONG])

title("faults")
with requests.Session() as http:
    http.post(URL, "1", headers={"traceparent": TRACE, "authorization": "Bearer hunter2"})
    with fault("error", "POST /orders/{id}/charges"):
        equal(http.post(URL, "2").status_code, 503)
    with fault("swallow", "POST /orders/{id}/charges"):
        equal(http.post(URL, "3").json(), {"id": 1})
    with fault("duplicate", "POST /orders/{id}/charges"):
        equal(http.post(URL, "4").json(), {"id": 2})
    equal(http.get(URL).json(), ["1", "4", "4"])
    equal(http.get(URL).json(), [])
