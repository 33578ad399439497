"""An attempt that is to become a pod."""

from mulligan.engine.attempt.messages import AttemptId, AttemptRequest
from mulligan.engine.model import moment
from mulligan.engine.pods.manifest import PodTarget
from support.specs import load

SITE = PodTarget(node="a", namespace="jobs", labels={}, secrets={})


def request_of(fields, **changes):
    [(spec, _)] = load("jobs:\n  -\n    " + fields.strip()).jobs
    attempt = AttemptId(job="j", submitted_at=moment(0), number=1)
    return AttemptRequest(id=attempt, pool="p", spec=spec, node="a", agent="", resources=spec.resources, first_address="a",
                 start_window=60, config_version=0, node_lost_after=600).but(**changes)  # fmt: skip
