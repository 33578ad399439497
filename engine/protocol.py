"""The one number by which a pool's processes tell whether they understand each other."""

from mulligan.engine.errors import InputError

# Raise it, with the pool's REVISION, when an older process could misread a job, message or configuration.
PROTOCOL = 1
NODE_IS_BEHIND = "its agent is older than the control workers, and must be upgraded"


class ProtocolError(InputError):
    """This process and its pool are of releases that cannot work together."""


def check_not_behind(pool: str, protocol: int) -> None:
    if protocol > PROTOCOL:
        raise ProtocolError(f"pool {pool} is run by a newer release of Mulligan, so upgrade this one.")


def check_not_ahead(pool: str, protocol: int) -> None:
    """Refuse an older pool. Call this before sending a job or a change, which it could not read."""
    if protocol < PROTOCOL:
        raise ProtocolError(
            f"pool {pool} is run by an older release of Mulligan, so restart its control workers, "
            "or its `mulligan up`, with this one."
        )
