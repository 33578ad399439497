"""Which files of a shared folder a job has made, over all its attempts."""

import json
from collections.abc import Iterable, Mapping
from typing import NamedTuple, Self

# For each name, a text that any change alters, so that no clock is compared with another.
Stamps = Mapping[str, str]


class FolderChanges(NamedTuple):
    """What a job's patterns matched as one attempt began and, unless it was cut off, as it ended."""

    before: Stamps
    after: Stamps | None = None

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        return cls(**json.loads(content))

    def as_bytes(self) -> bytes:
        return json.dumps(self._asdict()).encode()

    def made(self, name: str, stamp: str) -> bool:
        return self.before.get(name) != stamp and (self.after is None or self.after.get(name) == stamp)


def without_own_changes(found: Stamps, attempts: Iterable[FolderChanges]) -> Stamps:
    """Leave out what the job's other attempts and replicas made. It is the job's, even if left alone now."""
    for attempt in attempts:
        found = {name: stamp for name, stamp in found.items() if not attempt.made(name, stamp)}
    return found
