"""Has a job's Python, of any version, write each line to a pipe as it is printed, and write it whole.

PYTHONUNBUFFERED would write each piece of a line by itself, and parallel processes would tear each other's.
"""

import io
import os
import sys


def _write_whole(stream):
    # type: (io.FileIO) -> None
    """A pause cuts a blocked write short, as Ctrl-Z does, and an unbuffered Python would drop the rest."""
    write_some = stream.write

    def write(data):
        # type: (bytes) -> int
        written = more = write_some(data)
        while more and written < memoryview(data).nbytes:
            try:
                more = write_some(memoryview(data).cast("B")[written:])
            except BrokenPipeError:
                # The reader's leaving cut it short, which by hand only the next write finds out.
                break
            written += more or 0
        return written

    stream.write = write  # type: ignore[assignment,method-assign]


_folder, _this_module = os.path.dirname(__file__), sys.modules.pop(__name__)
sys.path[:] = [each for each in sys.path if each != _folder]
_entries = os.environ.get("PYTHONPATH", "").split(os.pathsep)
if len(_entries) > 1 and _folder + "/" in _entries:
    # By hand, `PYTHONPATH=src:$PYTHONPATH` leaves an empty entry, which stands for the current folder.
    sys.path.append("")
for _stream in (sys.stdout, sys.stderr):
    _binary = getattr(_stream, "buffer", None)
    if isinstance(_binary, io.FileIO) and not _binary.seekable():
        _write_whole(_binary)
try:
    if not sys.stdout.seekable():
        sys.stdout.reconfigure(line_buffering=True)  # type: ignore[union-attr]
except AttributeError:
    pass
try:
    # This module hides any other of its name.
    __import__(__name__)
except ImportError as error:
    if getattr(error, "name", __name__) != __name__:
        raise
finally:
    sys.modules.setdefault(__name__, _this_module)
