"""How an elastic pod's memory request and limit are moved while it runs."""

from typing import NamedTuple

from mulligan.engine.attempt.messages import AttemptRequest
from mulligan.engine.pods.files import FILES_CONTAINER
from mulligan.engine.scheduling.growth import GrowthTerms
from mulligan.engine.spec.pod import Json, amounts_in, table, tables
from mulligan.engine.spec.quantities import MEBIBYTE, MEMORY, format_amount

# By then a runtime has sized itself by the limit that it found.
_STARTING_SECONDS = 5.0
# A sample may be 20 s old, so the limit keeps far ahead of it.
_TIMES_THE_PEAK = 3
_PARTS_THAT_MATTER = 16


class PodMemory(NamedTuple):
    request: int
    limit: int

    @classmethod
    def of(cls, container: Json) -> "PodMemory":
        """Read a container's spec, or its status, which has what the kubelet has put into effect."""
        return cls(*(amounts_in(container, side).get(MEMORY, 0) for side in ("requests", "limits")))

    def as_patch(self, pod: Json) -> Json:
        request, limit = ({MEMORY: format_amount(MEMORY, each)} for each in self)
        container = {"name": pod["spec"]["containers"][0]["name"]}
        return {"spec": {"containers": [container | {"resources": {"requests": request, "limits": limit}}]}}


def can_be_resized(request: AttemptRequest) -> bool:
    """Whether a pod is elastic, and of one container. An init container would keep its request booked."""
    pod = request.spec.pod or {}
    has_others = request.spec.init or tables(pod, "initContainers") or len(tables(pod, "containers")) > 1
    return bool(request.growth and not has_others)


def _below(limit: int, booking: int) -> PodMemory:
    """Keep the request under the limit, since a resize may not change the pod's quality-of-service class."""
    return PodMemory(min(booking, limit - min(MEBIBYTE, limit // 2)), limit)


def first_memory(request: AttemptRequest) -> PodMemory:
    return _below(request.first_memory_limit, request.booked[MEMORY])


def in_effect(pod: Json) -> PodMemory:
    statuses = tables(table(pod, "status"), "containerStatuses")
    has_figures = statuses and table(statuses[0], "resources")
    return PodMemory.of(statuses[0] if has_figures else pod["spec"]["containers"][0])


def whole_pod(pod: Json) -> PodMemory:
    """Add up the memory that is in effect for a pod's containers, without the one that moves its files."""
    others = [each for each in pod["spec"]["containers"][1:] if each["name"] != FILES_CONTAINER]
    sizes = [in_effect(pod), *map(PodMemory.of, others)]
    return PodMemory(sum(each.request for each in sizes), sum(each.limit for each in sizes))


def next_memory(pod: Json, terms: GrowthTerms, peak: int | None, seconds: float) -> PodMemory | None:
    """Return the resize that is due after so many seconds, if any. `peak` is None where nothing samples."""
    asked, actual = PodMemory.of(pod["spec"]["containers"][0]), in_effect(pod)
    if seconds < _STARTING_SECONDS:
        return None
    ahead = terms.ceiling if peak is None else max(2 * terms.request, _TIMES_THE_PEAK * peak)
    if asked.limit < min(ahead, terms.ceiling):
        # A node with no room defers a larger request, and would defer the limit along with it.
        return PodMemory(actual.request, min(max(ahead, 2 * asked.limit), terms.ceiling))
    if not peak or actual.limit != asked.limit:
        return None
    wanted = _below(asked.limit, terms.booking_for(peak, is_settled=is_settled(terms, seconds)))
    return wanted if abs(wanted.request - asked.request) * _PARTS_THAT_MATTER > asked.request else None


def is_settled(terms: GrowthTerms, seconds: float) -> bool:
    return terms.settle_after is not None and seconds >= terms.settle_after


def has_freed_its_room(pod: Json, terms: GrowthTerms, peak: int, seconds: float) -> bool:
    """Whether the cluster, too, counts a settled pod at about its booking, so the pool may lend the rest."""
    booking = terms.booking_for(peak, is_settled=True)
    return is_settled(terms, seconds) and in_effect(pod).request <= booking + booking // 8
