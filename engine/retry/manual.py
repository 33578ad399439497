"""The memory, the time limit and the inputs with which `retry` runs a failed job again."""

from mulligan.engine.model import Model
from mulligan.engine.retry.evaluation import first_match
from mulligan.engine.retry.failure import Failure
from mulligan.engine.retry.mutations import grow
from mulligan.engine.retry.plan import AttemptParams
from mulligan.engine.scheduling.fit import FitResult
from mulligan.engine.spec.categories import OOM, OUT_OF_DISK, TIMEOUT
from mulligan.engine.spec.durations import LONGEST
from mulligan.engine.spec.inheritance import ResolvedPolicy
from mulligan.engine.spec.policy import Mutate
from mulligan.engine.spec.quantities import DISK, LARGEST, disk_in


class NewInputs(Model):
    """A job's inputs as they are now, and the signature that it has with them."""

    digest: str | None
    signature: str | None
    # False once a job that it follows has other inputs, of which its fingerprint knows nothing.
    may_cache: bool = True


class Overrides(Model):
    """What the user asked for, in place of what would be chosen."""

    memory: int | None = None
    time_limit: float | None = None
    inputs: NewInputs | None = None

    def applied_to(self, params: AttemptParams) -> AttemptParams:
        return params.but(
            shape=params.shape.with_memory(self.memory or params.shape.memory),
            time_limit=self.time_limit or params.time_limit,
        )


def outgrowing(failure: Failure, params: AttemptParams, policies: list[ResolvedPolicy]) -> AttemptParams:
    """Grow what the failure shows to be too little: as its rule would, or else to double."""
    policy, position = first_match(failure, policies)
    mutate = (None if position is None else policy.rules[position].mutate) or Mutate()
    is_for_this_category = position is not None and policy.rules[position].on_category == failure.category
    by_rule, memory = grow(params, mutate, failure.condition).params, params.shape.memory
    # A program may report its own lack of memory, under a category whose rule grows it.
    lacked_memory = is_for_this_category and mutate.resources and mutate.resources.memory
    if failure.category == OOM or failure.condition == "OOMKilled" or lacked_memory:
        grown = by_rule.shape.memory if by_rule.shape.memory > memory else min(2 * memory, LARGEST)
        params = params.but(shape=params.shape.with_memory(grown))
    if failure.condition == OUT_OF_DISK and (disk := disk_in(params.shape.resources)):
        grown = by_rule.shape.resources[DISK]
        params = params.but(shape=params.shape.with_amount(DISK, grown if grown > disk else 2 * disk))
    if (limit := params.time_limit) and (
        failure.category == TIMEOUT or failure.condition == "DeadlineExceeded"
    ):
        params = params.but(
            time_limit=by_rule.time_limit if by_rule.time_limit != limit else min(2 * limit, LONGEST)
        )
    return params


def within_fit(grown: AttemptParams, failed_memory: int, fit: FitResult | None) -> AttemptParams:
    """Cut grown memory that fits nowhere to the largest node's size, if that is more than what failed."""
    most = fit.most_memory if fit and not fit.fits else None
    return grown.but(shape=grown.shape.with_memory(most)) if most and most > failed_memory else grown
