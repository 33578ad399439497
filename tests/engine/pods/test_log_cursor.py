from hypothesis import given
from hypothesis import strategies as st

from mulligan.engine.pods.log_cursor import START, LogReading, stamp_of


def stamp(tenths):
    return f"2026-01-01T00:00:{tenths // 10:02}.{tenths % 10}00000000"


def read(cursor, file):
    """As a kubelet answers."""
    reading = LogReading(cursor)
    since = (reading.since or "").removesuffix("Z")
    return b"".join(reading.new_part(at, line) for at, line in file if at >= since), reading.cursor


def log_of(times):
    return [(stamp(each), f"line {number}\n".encode()) for number, each in enumerate(times)]


def test_a_stamp_is_put_in_utc_and_padded():
    assert stamp_of(b"2025-12-31T19:00:01.5-05:00 text") == stamp(15) and stamp_of(
        b"2026-01-01T00:00:01Z "
    ) == stamp(10)


@given(st.lists(st.integers(0, 9), max_size=12), st.data())
def test_a_new_connection_loses_and_doubles_nothing_even_if_stamps_repeat_or_are_out_of_order(times, data):
    log, cut = log_of(times), data.draw(st.integers(0, len(times)))
    first, cursor = read(START, log[:cut])
    assert first + read(cursor, log)[0] == b"".join(line for _, line in log)


@given(st.lists(st.integers(0, 40), min_size=1, max_size=12, unique=True).map(sorted), st.data())
def test_nor_does_it_after_a_rotation_in_the_middle_of_a_second(times, data):
    log, cut = log_of(times), data.draw(st.integers(0, len(times)))
    first, cursor = read(START, log[:cut])
    assert first + read(cursor, log[data.draw(st.integers(0, cut)) :])[0] == b"".join(line for _, line in log)


def test_a_cursor_of_the_first_release_counts_from_its_second():
    log = log_of([9, 11, 12, 13, 21])
    assert read(("2026-01-01T00:00:01", 2 * len(b"line 0\n")), log)[0] == b"line 3\nline 4\n"
