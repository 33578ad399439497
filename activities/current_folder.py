"""The current directory, which may have been deleted since the process entered it."""

from pathlib import Path

from mulligan.engine.errors import InputError


def current_folder() -> Path:
    try:
        return Path.cwd()
    except FileNotFoundError:
        raise InputError("the current directory has been deleted. Change to one that exists.") from None


def full_path(path: Path) -> Path:
    """Make a path absolute. Only a relative path needs the current directory."""
    return path if path.is_absolute() else current_folder() / path
