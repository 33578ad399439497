"""Every error in what one command was given, to be reported together."""

from mulligan.engine.errors import InputError
from mulligan.engine.spec.source import Origin, Problem, line_of
from mulligan.engine.words import shortened

MOST_ERRORS_SHOWN = 20
_MOST_ERROR_BYTES = 2000


class ErrorList:
    def __init__(self) -> None:
        self._files: dict[str, int] = {}
        # Each error's file number and line, by the error's text.
        self._places: dict[str, tuple[int, int]] = {}

    def __bool__(self) -> bool:
        return bool(self._places)

    @property
    def is_full(self) -> bool:
        """Whether no further error would be shown, so that none is worth a search."""
        return len(self._places) > MOST_ERRORS_SHOWN

    def start_file(self, file: str) -> int:
        return self._files.setdefault(file, len(self._files))

    def add(self, origin: Origin, *problems: Problem) -> None:
        for problem in problems:
            self.add_text(origin.file, line_of(origin.tree, problem.path), origin.explain(problem))

    def add_text(self, file: str, line: int, text: str) -> None:
        self._places.setdefault(text, (self.start_file(file), line))

    def raise_any(self) -> None:
        if errors := sorted(self._places, key=self._places.__getitem__):
            shown = [shortened(each, _MOST_ERROR_BYTES) for each in errors[:MOST_ERRORS_SHOWN]]
            more = len(errors) - len(shown)
            raise InputError("\n".join(shown + [f"and {more} more"] * (more > 0)))
