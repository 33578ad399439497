"""What a booking that follows use is set to. Supervisors import this, so it needs no library."""

LEAST_HEADROOM, _MOST_HEADROOM = 8 << 20, 64 << 20


def target_for(peak: int) -> int:
    return peak + peak // 12 + min(max(peak, LEAST_HEADROOM), _MOST_HEADROOM)
