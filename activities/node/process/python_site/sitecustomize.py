"""Has a job's Python, of any version, write each line to a pipe as it is printed.

PYTHONUNBUFFERED would write each piece of a line by itself, and parallel processes would tear each other's.
"""

import os
import sys

_folder, _this_module = os.path.dirname(__file__), sys.modules.pop(__name__)
sys.path[:] = [each for each in sys.path if each != _folder]
_entries = os.environ.get("PYTHONPATH", "").split(os.pathsep)
if len(_entries) > 1 and _folder + "/" in _entries:
    # By hand, `PYTHONPATH=src:$PYTHONPATH` leaves an empty entry, which stands for the current folder.
    sys.path.append("")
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
