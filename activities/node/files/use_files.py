"""The files of an attempt's use.

Its curve is kept up in its own folder, on the node's disk. Where its log is elsewhere, a copy goes there now
and then.
"""

from pathlib import Path

# The age from which an answer of `nvidia-smi` says nothing of the present.
GPU_ANSWER_SECONDS = 10.0


def curve_file(folder: Path) -> Path:
    return folder / "use.json"


def gpu_file(folder: Path) -> Path:
    """Return the file in which the agent leaves a monotonic time, and what `nvidia-smi` said then."""
    return folder / "gpus.json"
