import time

import psutil


def pause_after(look_seconds, waited_seconds):
    """A look may start a program. Through a long wait, such looks must leave the cores to other tests."""
    return max(0.05, min(3 * look_seconds, waited_seconds / 6))


def until(look, holds=bool, seconds=90):
    """Looks until the condition holds, and returns what it saw."""
    began = looked = time.monotonic()
    while not holds(seen := look()):
        now = time.monotonic()
        assert now < began + seconds, f"gave up at {seen!r}"
        time.sleep(pause_after(now - looked, now - began))
        looked = time.monotonic()
    return seen


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def pid_in(path):
    return int(until(lambda: path.exists() and path.read_text().strip()))
