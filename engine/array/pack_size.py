"""How many indices go in a pack under `pack: auto`, and so where an index's pack begins."""

from collections.abc import Iterator
from typing import Literal

from mulligan.engine.attempt.pack import LONGEST_PACK_SECONDS, LONGEST_PACKED_JOB_SECONDS
from mulligan.engine.pool.messages import PackAdvice

_LARGEST_AUTO = 512
_SHORTEST_JOB = 0.01
_SHORTEST_PACK_SECONDS = 2.0


def auto_size(advice: PackAdvice, first: int, left: int) -> int:
    """Choose a pack's size: half a slot's share of what is left, so that the slots finish together.

    Packs thus shrink. A size is a power of two that divides `first`, so an index's pack can be found from the
    index alone.
    """
    if advice.seconds is None or advice.seconds > LONGEST_PACKED_JOB_SECONDS:
        return 1
    seconds = max(advice.seconds, _SHORTEST_JOB)
    share = left / (2 * max(advice.slots, 1))
    wanted = min(max(share, _SHORTEST_PACK_SECONDS / seconds), LONGEST_PACK_SECONDS / seconds, _LARGEST_AUTO)
    size = 1
    while size * 2 <= wanted and first % (size * 2) == 0:
        size *= 2
    return size


def possible_firsts(pack: int | Literal["auto"], index: int) -> Iterator[int]:
    """Yield the indices at which the pack that holds an index may begin, the nearest first."""
    sizes = [2**power for power in range(_LARGEST_AUTO.bit_length())] if pack == "auto" else [pack]
    yield from dict.fromkeys(index - index % size for size in sizes)
