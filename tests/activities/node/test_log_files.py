import resource
import signal
from contextlib import contextmanager

from mulligan.activities.node.files.log_files import LogWriter


@contextmanager
def disk_of(size):
    """No file of this process can grow past it."""
    before, handler = resource.getrlimit(resource.RLIMIT_FSIZE), signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
        signal.signal(signal.SIGXFSZ, handler)


def test_a_log_says_what_it_lost_where_it_lost_it_or_else_at_its_end(tmp_path):
    writer = LogWriter(tmp_path, 1 << 20)
    with disk_of(1000):
        writer.write(b"a" * 1200, is_stderr=False)
        writer.write(b"b" * 50, is_stderr=False)
    writer.write(b"after", is_stderr=False)
    with disk_of(2000):
        writer.write(b"c" * (2300 - writer.size), is_stderr=False)
        writer.close()
    start, first, middle, second = (tmp_path / "log").read_text().splitlines()
    assert (start, middle[:7], writer.lost_bytes) == ("a" * 1000, "aftercc", 550)
    assert first.startswith("[mulligan: 250 bytes were lost") and second.startswith(
        "[mulligan: 400 bytes were lost"
    )
