"""Who did something to a job. A person is written `user@host`, as their own machine says."""

from mulligan.engine.words import shortened

_CANCELLED_BY = "Cancelled by "
_MOST_BYTES = 200


def user_of(person: str | None) -> str | None:
    return person and person.partition("@")[0]


def cancellation_reason(by: str | None) -> str:
    """Word who cancelled a job, as the reason that Temporal keeps with the request and shows."""
    return f"{_CANCELLED_BY}{by}" if by else ""


def canceller_in(reason: str | None) -> str | None:
    is_ours = reason and reason.startswith(_CANCELLED_BY)
    return as_recorded(str(reason).removeprefix(_CANCELLED_BY)) if is_ours else None


def as_recorded(person: str) -> str:
    return shortened(person, _MOST_BYTES)
