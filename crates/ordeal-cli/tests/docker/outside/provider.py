"""Prints a line for all that reaches it. Arguments: an address, a port, and optionally a DNS answer."""

import socket
import sys
import threading


def tcp(server: socket.socket) -> None:
    while True:
        with server.accept()[0] as client:
            print("tcp", flush=True)
            client.sendall(b"ok")


def udp(server: socket.socket) -> None:
    while True:
        sender = server.recvfrom(512)[1]
        print("udp", flush=True)
        server.sendto(b"ok", sender)


def dns(server: socket.socket) -> None:
    while True:
        query, sender = server.recvfrom(512)
        question = query[12 : query.index(0, 12) + 5]
        print("dns", question[1 : 1 + question[0]].decode(), flush=True)
        is_a = question[-3] == 1
        record = b"\xc0\x0c\0\1\0\1\0\0\0\0\0\4" + socket.inet_aton(sys.argv[3])
        header = query[:2] + bytes([0x81, 0x80, 0, 1, 0, is_a, 0, 0, 0, 0])
        server.sendto(header + question + record * is_a, sender)


def datagrams(port: int) -> socket.socket:
    server = socket.socket(type=socket.SOCK_DGRAM)
    server.bind((sys.argv[1], port))
    return server


listener = socket.create_server((sys.argv[1], int(sys.argv[2])))
port = listener.getsockname()[1]
threading.Thread(target=udp, args=[datagrams(port)]).start()
if len(sys.argv) > 3:
    threading.Thread(target=dns, args=[datagrams(53)]).start()
print(port, flush=True)
tcp(listener)
