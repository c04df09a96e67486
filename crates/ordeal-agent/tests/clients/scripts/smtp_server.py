"""Takes any mail. `VRFY` answers with the start of each message so far."""

import threading

from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult, Envelope


class Mailbox:
    def __init__(self) -> None:
        self.messages: list[str] = []

    async def handle_DATA(self, _server: object, _session: object, envelope: Envelope) -> str:
        self.messages.append(envelope.content[:1].decode())
        return "250 OK"

    async def handle_VRFY(self, *_: object) -> str:
        return "250 " + ",".join(self.messages)


Controller(
    Mailbox(),
    "0.0.0.0",
    2525,
    server_hostname="mail",
    authenticator=lambda *_: AuthResult(success=True),
    auth_require_tls=False,
).start()
threading.Event().wait()
