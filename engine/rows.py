"""How each part of the pool saves itself: as rows of plain values, of which the first is the row's kind."""

from collections.abc import Iterator
from typing import Any, TypeVar

from pydantic import BaseModel

SavedRow = list[Any]
M = TypeVar("M", bound=BaseModel)


class TextTable:
    """A table that saves once a text that many rows share, such as a set's name. Rows hold its number."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}
        self._unsaved: list[str] = []
        self._texts: list[str] = []
        self._models: dict[int, Any] = {}

    def number(self, text: str | None) -> int | None:
        if text is None:
            return None
        if text not in self._numbers:
            self._numbers[text] = len(self._numbers)
            self._unsaved.append(text)
        return self._numbers[text]

    def save_new(self) -> Iterator[SavedRow]:
        """Return the rows of the texts not yet saved. They must come before any row that uses them."""
        unsaved, self._unsaved = self._unsaved, []
        return (["text", text] for text in unsaved)

    def restore(self, text: str) -> None:
        self._texts.append(text)

    def text(self, number: int) -> str:
        return self._texts[number]

    def model(self, number: int, kind: type[M]) -> M:
        if number not in self._models:
            self._models[number] = kind.model_validate_json(self._texts[number])
        model: M = self._models[number]
        return model
