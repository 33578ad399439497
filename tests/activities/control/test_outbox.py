"""The outbox's pace, on a clock that jumps instead of waiting."""

import asyncio
import selectors

from mulligan.activities.control.outbox import SIGNAL_INTERVAL, SIGNALS_AHEAD, Outbox
from mulligan.engine.pool.messages import Drain


class Jumping(selectors.DefaultSelector):
    now = 0.0

    def select(self, timeout=None):
        self.now += timeout or 0
        return super().select(0)


def signals_for(times):
    """The time and size of each signal, for messages posted at those times."""
    sent, clock = [], Jumping()

    async def send(_, messages):
        sent.append((round(clock.now, 3), len(messages)))

    async def post(outbox, at):
        await asyncio.sleep(at)
        await outbox.post("pool", Drain(node="a"))

    async def post_all():
        outbox = Outbox(send)
        await asyncio.gather(*(post(outbox, at) for at in times))

    loop = asyncio.SelectorEventLoop(clock)
    loop.time = lambda: clock.now
    with asyncio.Runner(loop_factory=lambda: loop) as runner:
        runner.run(post_all())
    return sent


def test_eleven_messages_after_a_rest_do_not_wait_and_a_twelfth_does():
    prompt, after_a_rest = [number / 100 for number in range(11)], [5, 5.01]
    sent = signals_for([*prompt, 0.11, *after_a_rest])
    assert sent == [(time, 1) for time in (*prompt, 0.2, *after_a_rest)]


def test_the_signal_rate_is_bounded_at_any_rate_of_messages():
    for rate in (2, 8, 50, 1000):
        sent = signals_for([number / rate for number in range(rate * 5)])
        assert sum(size for _, size in sent) == rate * 5
        assert len(sent) <= sent[-1][0] / SIGNAL_INTERVAL + SIGNALS_AHEAD + 1.001


def test_under_load_a_signal_waits_for_a_full_batch_and_the_last_only_for_a_lull():
    *_, full, last = signals_for([number / 50 for number in range(210)])
    assert full[1] >= 30
    assert 0.03 < last[0] - 209 / 50 < 0.07
