"""What a node returns is bounded in bytes."""

import random

import pytest

from mulligan.engine.attempt.messages import MOST_MESSAGE_BYTES, Outcome, Pack
from mulligan.engine.attempt.pack import PackedRun, rest_of
from mulligan.engine.model import json_bytes
from mulligan.engine.retry.failure import Ending


def wide_text(length):
    return "".join(map(chr, random.Random(length).choices(range(0x10000, 0x110000), k=length)))


@pytest.mark.parametrize(
    "middle", [wide_text(497), wide_text(65_536), "\1" * 400, "x" * 2000, "\udc80" * 5000], ids=len
)
def test_a_long_message_keeps_its_start_and_its_end(middle):
    message = Outcome(ending=Ending.EXITED, message=f"Start {middle} end.").message
    assert (message[:6], message[-5:], " [...] " in message) == ("Start ", " end.", True)
    assert MOST_MESSAGE_BYTES * 0.8 < json_bytes(message) <= MOST_MESSAGE_BYTES


def test_a_message_at_the_limit_is_kept_whole():
    message = wide_text(499) + "ab"
    assert (json_bytes(message), Outcome(ending=Ending.EXITED, message=message).message) == (2000, message)


def test_the_rest_of_a_pack_has_the_bytes_that_its_results_left():
    def room_after(result):
        run = PackedRun(node="n", memory=1, outcome=Outcome(ending=Ending.EXITED, result=result))
        return rest_of(Pack(first=0, count=9), [run, run]).room

    assert room_after("") - room_after(wide_text(16_000)) == 128_000
