"""An error at a line of a file."""

from mulligan.engine.errors import InputError


class FileError(InputError):
    def __init__(self, file: str, line: int, message: str, *, can_skip: bool = False) -> None:
        """Note where the error is. `can_skip` means that the file's later documents are worth reading."""
        super().__init__(f"{file}:{line}: {message}" if line else f"{file}: {message}")
        self.line, self.can_skip = line, can_skip
