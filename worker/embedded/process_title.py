"""Changes the name, command line and variables that other programs see of this process, on Linux."""

import ctypes
import mmap
import os
import struct
from collections.abc import Mapping, Sequence
from pathlib import Path

_PR_SET_NAME, _PR_SET_MM, _PR_SET_MM_MAP = 15, 35, 14
# The kernel's `prctl_mm_map`: eleven addresses, a vector that we leave alone, and a descriptor likewise.
_MAP = struct.Struct("@11QPIi")
_LIBC = ctypes.CDLL(None, use_errno=True)
# The kernel reads them for as long as the process lives.
_buffers: list[mmap.mmap] = []


def retitle(command: Sequence[str], env: Mapping[str, str]) -> bool:
    """Look as if started with this command and these variables. Return False if the system does not let us.

    After False the process must `exec` or exit. It needs no privilege, but only one thread may run.
    """
    words = b"".join(os.fsencode(each) + b"\0" for each in command)
    variables = b"".join(os.fsencode(f"{name}={value}") + b"\0" for name, value in env.items())
    _buffers.append(buffer := mmap.mmap(-1, len(words + variables), flags=mmap.MAP_PRIVATE))
    buffer.write(words + variables)
    start = ctypes.addressof(ctypes.c_char.from_buffer(buffer))
    middle, end = start + len(words), start + len(buffer)
    # Numbered as in proc(5).
    stat = dict(enumerate(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split(), 3))
    code_data_and_heap, stack = [int(stat[each]) for each in (26, 27, 45, 46, 47)], int(stat[28])
    heap_end = _heap_end()
    layout = _MAP.pack(*code_data_and_heap, heap_end, stack, start, middle, middle, end, 0, 0, -1)
    zero = ctypes.c_ulong(0)
    if _LIBC.prctl(_PR_SET_MM, ctypes.c_ulong(_PR_SET_MM_MAP), layout, ctypes.c_ulong(_MAP.size), zero):
        return False
    # Had the heap grown meanwhile, the kernel would now be wrong about its end.
    if _heap_end() != heap_end:
        return False
    _LIBC.prctl(_PR_SET_NAME, os.fsencode(Path(command[0]).name))
    return True


def _heap_end() -> int:
    _LIBC.sbrk.restype = ctypes.c_void_p
    return int(_LIBC.sbrk(ctypes.c_ssize_t(0)))
