"""Peers of the `zmq` source, which follow docs/how-to/ship.md. Usage: ROLE URL [TOKEN]."""

import gzip
import struct
import sys

import zmq
from zmq.utils.monitor import recv_monitor_message

PATIENCE_MS = 60_000
VERSION, STREAM, MALFORMED, STALE = 1, 3, 4, 6


def open_socket(kind: int) -> zmq.Socket:
    socket = zmq.Context.instance().socket(kind)
    socket.rcvtimeo = socket.sndtimeo = PATIENCE_MS
    socket.linger = 0
    return socket


def record(name: str) -> bytes:
    return b'{"id":"%s"}\n' % name.encode()


def text(value: str) -> bytes:
    return struct.pack("<H", len(value.encode())) + value.encode()


def hello(stream: str = "hits", version: int = 1) -> bytes:
    return b"H" + struct.pack("<H", version) + text(stream) + text("py") + text("")


def ack(number: int) -> bytes:
    return b"A" + struct.pack("<Q", number)


class Shipper:
    def __init__(self, url: str) -> None:
        self.socket = open_socket(zmq.DEALER)
        self.socket.connect(url)
        welcome = self.ask(hello())
        kind, self.session, flags, most, count = struct.unpack_from("<c16sBII", welcome)
        assert (kind, flags, most) == (b"W", 0, 2 << 20), welcome
        texts, rest = [], welcome[26:]
        for _ in range(2 * count):
            end = 2 + struct.unpack_from("<H", rest)[0]
            texts.append(rest[2:end].decode())
            rest = rest[end:]
        assert not rest
        self.positions = dict(zip(texts[::2], texts[1::2], strict=True))

    def ask(self, message: bytes) -> bytes:
        self.socket.send(message)
        return self.socket.recv()

    def batch(self, number: int, moves: dict[str, str], lines: bytes) -> bytes:
        head = b"B" + text("py") + self.session + struct.pack("<Q", number)
        pairs = b"".join(text(key) + text(value) for key, value in moves.items())
        return head + text("py.log") + struct.pack("<I", len(moves)) + pairs + lines

    def is_refused(self, message: bytes, code: int, cause: bytes) -> None:
        reply = self.ask(message)
        assert reply[:2] == b"R" + bytes([code]) and cause in reply[4:], reply


def ship(url: str) -> None:
    old = Shipper(url)
    assert old.positions == {}
    old.is_refused(hello(version=2), VERSION, b"version 1, and not 2")
    old.is_refused(hello(stream="other"), STREAM, b"unknown stream `other`")
    first = old.batch(1, {"a": "1", "b": "7"}, gzip.compress(record("one")))
    for whole in (hello(), old.batch(1, {"a": "1"}, b"")):
        for end in range(len(whole)):
            old.is_refused(whole[:end], MALFORMED, b"no valid")
    assert old.ask(first) == ack(1)
    assert old.ask(first) == ack(1)
    old.is_refused(old.batch(3, {"a": "9"}, record("gap")), STALE, b"lost")

    new = Shipper(url)
    assert new.positions == {"a": "1", "b": "7"}
    old.is_refused(old.batch(2, {"a": "9"}, record("stale")), STALE, b"another shipper")
    assert new.ask(new.batch(1, {"a": "2", "b": ""}, record("two"))) == ack(1)


def resume(url: str) -> None:
    shipper = Shipper(url)
    assert shipper.positions == {"a": "2"}
    assert shipper.ask(shipper.batch(1, {"a": "3"}, record("three"))) == ack(1)


def push(url: str, token: str = "") -> None:
    socket = open_socket(zmq.PUSH)
    if token:
        socket.plain_username, socket.plain_password = b"any", token.encode()
    socket.connect(url)
    socket.send(record("a") + record("b"))
    socket.send(b"not JSON")
    socket.send_multipart([record("c"), record("d")])
    socket.send(gzip.compress(record("gzip")))
    sys.stdin.read()


def refused(url: str) -> None:
    """Sends with a token of another scope, and then with none."""
    for token in (b"for-readers", None):
        socket = open_socket(zmq.PUSH)
        if token:
            socket.plain_username, socket.plain_password = b"any", token
        failures = zmq.EVENT_HANDSHAKE_FAILED_AUTH
        if not token:
            failures = zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL | zmq.EVENT_DISCONNECTED
        monitor = socket.get_monitor_socket(failures | zmq.EVENT_HANDSHAKE_SUCCEEDED)
        monitor.rcvtimeo = PATIENCE_MS
        socket.connect(url)
        assert recv_monitor_message(monitor)["event"] & failures
        socket.disable_monitor()
        monitor.close()
        socket.close()


def publish(url: str, binds: bool) -> None:
    # XPUB is PUB, but it tells when the subscriber is there.
    socket = open_socket(zmq.XPUB)
    (socket.bind if binds else socket.connect)(url)
    assert socket.recv() == b"\x01hits"
    socket.send_multipart([b"other", record("unwanted")])
    socket.send_multipart([b"hits.eu", record("framed")])
    socket.send(b"hits " + record("spaced"))
    sys.stdin.read()


if __name__ == "__main__":
    role, *arguments = sys.argv[1:]
    if role.startswith("publish"):
        publish(arguments[0], binds=role == "publish-bound")
    else:
        {"ship": ship, "resume": resume, "push": push, "refused": refused}[role](
            *arguments
        )
