"""Tells which user is at the other end of a loopback connection, from Linux's tables of sockets."""

import socket
import sys
import threading
from pathlib import Path

Address = tuple[str, int]

# A table is read in pieces, and one that changes meanwhile can skip a row.
_READS = 3
_MAPPED_PREFIX = bytes(10) + b"\xff\xff"


def _as_listed(address: Address, prefix: bytes) -> str:
    packed = prefix + socket.inet_aton(address[0])
    words = (int.from_bytes(packed[start : start + 4], sys.byteorder) for start in range(0, len(packed), 4))
    return "".join(f"{word:08X}" for word in words) + f":{address[1]:04X}"


class SocketTables:
    """The sockets of the network namespace that this is made in, wherever its process goes later."""

    def __init__(self) -> None:
        # Java reaches an IPv4 address from an IPv6 socket.
        tables = {b"": Path("/proc/net/tcp"), _MAPPED_PREFIX: Path("/proc/net/tcp6")}
        self._tables = {prefix: path.open() for prefix, path in tables.items() if not prefix or path.exists()}
        self._reading = threading.Lock()

    def owner_of(self, peer: Address, own: Address) -> int | None:
        """Return the uid of the socket that connects `peer` to `own`, or None if no process holds it."""
        with self._reading:
            for prefix, table in list(self._tables.items()) * _READS:
                wanted = f" {_as_listed(peer, prefix)} {_as_listed(own, prefix)} "
                table.seek(0)
                for row in table:
                    if wanted in row:
                        uid, _, inode = row.split()[7:10]
                        # A socket that was closed has no inode, and is listed as root's.
                        return int(uid) if int(inode) else None
        return None
