import pytest

from mulligan.engine.pods.resizing import has_freed_its_room, next_memory
from mulligan.engine.scheduling.growth import GrowthTerms
from support.specs import MI

TERMS = GrowthTerms(request=400 * MI, booking=400 * MI, ceiling=4000 * MI, settle_after=60)


def pod(asked, actual=None):
    def container(request, limit):
        figures = {"requests": {"memory": f"{request}Mi"}, "limits": {"memory": f"{limit}Mi"}}
        return {"name": "main", "resources": figures}

    return {
        "spec": {"containers": [container(*asked)]},
        "status": {"containerStatuses": [container(*actual or asked)]},
    }


@pytest.mark.parametrize(
    ("seen", "peak", "seconds", "expected"),
    [
        (pod((399, 400)), 0, 1, None),
        (pod((399, 400)), 0, 6, (399, 800)),
        (pod((399, 400)), None, 6, (399, 4000)),
        (pod((399, 800)), 0, 600, None),
        (pod((399, 800)), 120, 59, None),
        (pod((399, 800)), 120, 60, (194, 800)),
        (pod((194, 800)), 300, 90, (194, 1600)),
        (pod((194, 1600)), 300, 90, (389, 1600)),
        (pod((389, 1600), (194, 1600)), 1500, 90, (194, 4000)),
    ],
    ids=["starting", "ahead", "unsampled", "no sample yet", "unsettled", "falls", "limit first", "rises", "deferred"],
)  # fmt: skip
def test_the_limit_keeps_ahead_of_use_and_the_request_follows_it(seen, peak, seconds, expected):
    wanted = next_memory(seen, TERMS, peak and peak * MI, seconds)
    assert (wanted and tuple(each // MI for each in wanted)) == expected


def test_the_pool_lends_a_pods_room_only_once_the_kubelet_has_freed_it():
    pods = pod((194, 800), (399, 800)), pod((194, 800))
    assert [has_freed_its_room(each, TERMS, 120 * MI, 90) for each in pods] == [False, True]
