import smtplib

from rig import DIRECT, HOST, RELAYED, equal, fault, once_up, raises, title


def send(text: str) -> None:
    server.sendmail("shop@example.com", ["ann@example.com", "bob@example.com"], text)


direct = once_up(lambda: smtplib.SMTP(HOST, DIRECT, "shop"))

title("a login, and messages with dots and many lines")
with smtplib.SMTP(HOST, RELAYED, "shop") as server:
    server.ehlo()
    server.user, server.password = "ann", "hunter2"
    server.auth("LOGIN", server.auth_login, initial_response_ok=False)
    send("a\n.\n..\nQUIT\n")
    send("b" + ("x" * 900 + "\n") * 80)

title("faults")
with smtplib.SMTP(HOST, RELAYED, "shop") as server:
    with fault("error", "MAIL"), raises(smtplib.SMTPSenderRefused, "451"):
        send("1")
    with fault("error", "DATA"), raises(smtplib.SMTPDataError, "451"):
        send("2")
    with fault("swallow", "DATA"):
        send("3")
    send("4")
equal(direct.verify("all"), (250, b"a,b,4"))
