"""The one family of errors that users see, and the exit statuses that they earn."""

BAD_INPUT = 2
UNAVAILABLE = 3


class MulliganError(Exception):
    """An error that the user can act on. Its text is the whole report."""


class InputError(MulliganError):
    """A file, flag or name is wrong. Nothing was changed."""


class UnknownJobError(InputError):
    """Temporal has no such job, though it may have had."""


class CodecError(InputError):
    """This process does not encode payloads as its pool does."""


class UnavailableError(MulliganError):
    """The server, a control worker or a node did not answer."""


class WaitTimeoutError(MulliganError, TimeoutError):
    """A job had not ended in the time given. The job goes on."""


def is_text(word: str) -> bool:
    """Whether an argument or variable was UTF-8. Python passes other bytes on as lone surrogates."""
    return word.isascii() or not any("\ud800" <= character <= "\udfff" for character in word)
