"""A script's side of session.rs. Scripts look at the server's state directly, past the relay."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar
from unittest import TestCase

T = TypeVar("T")

HOST = "127.0.0.1"
RELAYED, DIRECT = map(int, sys.argv[1:])
TRACE = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
# Longer than the framers look ahead.
LONG = "x" * 70_000

equal = TestCase().assertEqual
raises = TestCase().assertRaisesRegex


def title(text: str) -> None:
    """Names the next connection in the transcript."""
    input(f"title {text}\n")


@contextmanager
def fault(how: str, call: str) -> Iterator[None]:
    """The test fails unless the fault fires."""
    input(f"{how} {call}\n")
    yield
    input(f"heal {how} {call}\n")


def once_up(connect: Callable[[], T]) -> T:
    deadline = time.monotonic() + 120
    while True:
        try:
            return connect()
        except Exception:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.2)
