import time

import psutil


def until(look, holds=bool, seconds=90):
    """Looks until the condition holds, and returns what it saw."""
    give_up = time.monotonic() + seconds
    while not holds(seen := look()):
        assert time.monotonic() < give_up, f"gave up at {seen!r}"
        time.sleep(0.05)
    return seen


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def pid_in(path):
    return int(until(lambda: path.exists() and path.read_text().strip()))
