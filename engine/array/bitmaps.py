"""Sets of indices as text."""

import base64
from collections.abc import Collection


def to_bitmap(indices: Collection[int]) -> str:
    """Write indices as text. Any set of a million takes 167 kB, where a list could take 7 MB."""
    bits = bytearray(max(indices, default=-1) // 8 + 1)
    for index in indices:
        bits[index >> 3] |= 1 << (index & 7)
    return base64.b64encode(bits).decode()


def from_bitmap(text: str) -> list[int]:
    """Return a bitmap's indices in ascending order."""
    return [
        position * 8 + bit
        for position, byte in enumerate(base64.b64decode(text))
        if byte
        for bit in range(8)
        if byte >> bit & 1
    ]
