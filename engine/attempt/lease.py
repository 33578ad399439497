"""The times that follow from `nodeLostAfter`, on which a job and its node must agree."""

_LONGEST_SILENCE = 60.0
_LONGEST_FIRST_CALL = 12.0
_SPARSE_FROM = 600.0
SPARSE_HEARTBEAT_INTERVAL = 100.0


def silence_limit(node_lost_after: float) -> float:
    """Return how long a node may go without a heartbeat before we act on it."""
    return min(_LONGEST_SILENCE, node_lost_after / 2)


def first_call_limit(node_lost_after: float) -> float:
    """Return a first call's time limit. It is short, as a busy server can lose a call marked as taken."""
    return min(_LONGEST_FIRST_CALL, silence_limit(node_lost_after))


def preparation_limit(node_lost_after: float) -> float:
    """Return a node's time for its shared folder and secrets, so it can hand back within the first call."""
    return first_call_limit(node_lost_after) / 2


def heartbeat_interval(node_lost_after: float) -> float:
    return silence_limit(node_lost_after) / 3


def call_silence_limit(node_lost_after: float) -> float:
    """Return the longest gap between an attempt's heartbeats. Each is billed, so long leases have few."""
    limit = silence_limit(node_lost_after)
    if node_lost_after < _SPARSE_FROM:
        return limit
    return limit - heartbeat_interval(node_lost_after) + SPARSE_HEARTBEAT_INTERVAL


def age_of_open_call(node_lost_after: float) -> float:
    """Return the age of the heartbeat that a call which is still open counts as.

    The call may time out the next moment, and its job then waits `silence_limit` less than `nodeLostAfter`.
    This age ends the lease a twentieth of `nodeLostAfter` before that.
    """
    return max(silence_limit(node_lost_after) - node_lost_after / 20, 0)


def grace_after_lease(node_lost_after: float) -> float:
    """Return how long a pod may take to stop after its lease: half of the least that its job waits on."""
    return node_lost_after / 40
