import pytest

from mulligan.client import Attempt, UsePoint
from mulligan.web.chart import chart_of

MI = 1 << 20


def point(seconds, memory, limit, **more):
    return UsePoint(
        seconds=seconds, memory_bytes=memory * MI, limit_bytes=limit * MI, booked_bytes=64 * MI, **more
    )


def test_growth_pauses_and_an_oom_are_marked_where_they_happened_on_the_scale_of_all_attempts():
    first = Attempt(number=1, node="a", memory_bytes=64 * MI, category="oom")
    second = Attempt(number=2, node="a", memory_bytes=256 * MI)
    points = [
        point(2, 30, 64),
        point(5, 70, 128, paused=True),
        point(8, 70, 128, paused=True),
        point(10, 128, 128),
    ]
    chart = chart_of([(first, points), (second, [])], cores=1)
    grown, empty = chart.panels
    heights = {size // MI: y for y, size in chart.ticks}
    assert [(each.x, each.y) for each in grown.growth] == [(20, heights[128])]
    assert (grown.pauses, grown.oom.y, grown.request_y) == ([(20, 60)], heights[128], heights[64])
    assert grown.memory.endswith(f"V{heights[128]}H100.0") and not grown.booked
    assert (empty.memory, empty.oom, empty.request_y) == ("", None, heights[256])


@pytest.mark.parametrize(("busy", "top"), [(None, 0.5), (0.52, 0.5), (2.03, 2), (2.5, 3)])
def test_the_cpu_scale_holds_what_was_asked_for_and_what_was_used(busy, top):
    attempt = Attempt(number=1, node="a", memory_bytes=64 * MI)
    assert chart_of([(attempt, [point(0, 1, 64, cpu=busy)])], cores=0.5).most_cores == top
