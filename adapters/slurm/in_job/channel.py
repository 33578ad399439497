"""A connection between two nodes of one job, on which only holders of the job's key can read or be heard."""

import hmac
import os
import socket
import struct
import threading
from enum import IntEnum

_NONCE_BYTES = 24
_LENGTH, _HEAD = struct.Struct("!I"), struct.Struct("!BI")
_MOST_FRAME_BYTES, _MOST_GREETING_BYTES = 16 << 20, 64
_GREETING_SECONDS = 5.0


class Kind(IntEnum):
    """What a message is. It is of one task, or for STDIN of one input. A node answers that with TAKEN."""

    STDIN = 0
    STDOUT = 1
    STDERR = 2
    PMI = 3
    EXIT = 4
    SIGNAL = 5
    LAUNCH = 6
    JOIN = 7
    WARN = 8
    HELLO = 9
    TAKEN = 10
    RESIZE = 11


class Channel:
    def __init__(self, connection: socket.socket, key: bytes, *, is_caller: bool) -> None:
        """Greet the other end. Raise `OSError` unless it has the key."""
        # Most jobs have one node, and this library would count against their memory.
        from nacl.secret import SecretBox

        self._connection, self._reader = connection, connection.makefile("rb")
        self._sending, self._sent, self._received = threading.Lock(), 0, 0
        connection.settimeout(_GREETING_SECONDS)
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.sendall(ours := os.urandom(_NONCE_BYTES))
        theirs = self._read(_NONCE_BYTES)
        # Each direction of each connection has a key of its own, so nothing can be replayed or sent back.
        self._outward = SecretBox(hmac.digest(key, bytes([is_caller]) + ours + theirs, "sha256"))
        self._inward = SecretBox(hmac.digest(key, bytes([not is_caller]) + theirs + ours, "sha256"))
        self.send(Kind.HELLO)
        self.receive()
        connection.settimeout(None)

    @classmethod
    def to(cls, address: str, port: int, key: bytes) -> "Channel":
        return cls(socket.create_connection((address, port), _GREETING_SECONDS), key, is_caller=True)

    def send(self, kind: Kind, task: int = 0, data: bytes = b"") -> None:
        with self._sending:
            self._sent += 1
            sealed = self._outward.encrypt(_HEAD.pack(kind, task) + data, self._sent.to_bytes(_NONCE_BYTES))
            self._connection.sendall(_LENGTH.pack(len(sealed.ciphertext)) + sealed.ciphertext)

    def receive(self) -> tuple[Kind, int, bytes]:
        """Return the next message. Raise `OSError` once the other end has gone."""
        from nacl.exceptions import CryptoError

        [length] = _LENGTH.unpack(self._read(_LENGTH.size))
        if length > (_MOST_FRAME_BYTES if self._received else _MOST_GREETING_BYTES):
            raise ConnectionError("it is no node of this job")
        self._received += 1
        try:
            frame = self._inward.decrypt(self._read(length), self._received.to_bytes(_NONCE_BYTES))
        except CryptoError:
            raise ConnectionError("it is no node of this job") from None
        kind, task = _HEAD.unpack_from(frame)
        return Kind(kind), task, frame[_HEAD.size :]

    def _read(self, count: int) -> bytes:
        if len(data := self._reader.read(count)) < count:
            raise ConnectionError("it closed the connection")
        return data
