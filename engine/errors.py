"""The one family of errors that users see."""


class MulliganError(Exception):
    """Something that the user can act on. Its text is the whole report."""


class InputError(MulliganError):
    """A file, flag or name is wrong. Nothing was changed."""


class UnavailableError(MulliganError):
    """The server, a control worker or a node did not answer."""


def is_text(word: str) -> bool:
    """Python passes on the bytes of an argument or variable that are not UTF-8 as lone surrogates."""
    return not any("\udc80" <= character <= "\udcff" for character in word)
