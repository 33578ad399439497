"""Lets an agent that runs as root reach files with no more rights than its jobs have."""

import ctypes
import os
import platform
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

# The uid, the gid and then any further groups.
UserIds = Sequence[int]

# The C library's `setgroups` changes every thread, so the kernel is called directly.
_SETGROUPS = {"x86_64": 116, "aarch64": 159}


@contextmanager
def rights_of(user: UserIds | None) -> Iterator[None]:
    """Have Linux judge this thread's use of files as the user's. None changes nothing. It may be nested."""
    if user is None:
        yield
        return
    # An id of -1 changes nothing, and returns the one in force.
    libc = ctypes.CDLL(None)
    own = [libc.setfsuid(-1), libc.setfsgid(-1), *os.getgroups()]
    try:
        _set_file_rights(user)
        yield
    finally:
        _set_file_rights(own)


def _set_file_rights(user: UserIds) -> None:
    libc, (uid, gid, *groups) = ctypes.CDLL(None), user
    failed = libc.syscall(_SETGROUPS[platform.machine()], len(groups), (ctypes.c_uint * len(groups))(*groups))
    libc.setfsgid(gid)
    libc.setfsuid(uid)
    # These calls report no failure, but each returns the id that was in force.
    if failed or (libc.setfsuid(uid), libc.setfsgid(gid)) != (
        ctypes.c_int(uid).value,
        ctypes.c_int(gid).value,
    ):
        raise PermissionError(f"cannot take the rights of user {uid}")
