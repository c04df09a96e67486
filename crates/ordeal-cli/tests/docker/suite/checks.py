import json
import sys
import unittest
import uuid
from urllib.request import Request, urlopen

SHOP = sys.argv.pop()


class Orders(unittest.TestCase):
    def test_an_order_is_placed(self) -> None:
        body = json.dumps({"ref": str(uuid.uuid4())}).encode()
        headers = {"Content-Type": "application/json"}
        with urlopen(Request(f"{SHOP}/orders?api_key=planted-sesame", body, headers)) as answer:
            self.assertEqual(json.load(answer), {"state": "placed"})


unittest.main()
