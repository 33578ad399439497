"""The one number by which a pool's processes tell whether they understand each other."""

from mulligan.engine.errors import InputError

# Raise it, with the pool's REVISION, when an older process could misread a job, message or configuration.
PROTOCOL = 9
NODE_IS_BEHIND = "its agent is older than the control workers, and must be upgraded"


class ProtocolError(InputError):
    """This process and its pool are of releases that cannot work together."""


def check_protocol(subject: str, protocol: int) -> None:
    """Raise unless a pool or a stack, named by `subject`, has this release's protocol."""
    if protocol > PROTOCOL:
        raise ProtocolError(f"{subject} is run by a newer release of Mulligan, so upgrade this one.")
    if protocol < PROTOCOL:
        raise ProtocolError(
            f"{subject} is run by an older release of Mulligan, so restart it with this one: "
            "its control workers, or on the embedded stack `mulligan down` and `mulligan up`."
        )
