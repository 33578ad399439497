"""Failures, and rounds that plan them."""

from mulligan.engine.retry.evaluation import RoundConfig
from mulligan.engine.retry.failure import Ending, categorize
from mulligan.engine.retry.plan import AttemptParams, FailedAttempt
from mulligan.engine.retry.round import Round, RoundInput
from mulligan.engine.scheduling.fit import FleetView, check_fit
from mulligan.engine.spec.categories import ErrorCategories
from support.specs import MI, shape


def failed_attempt(job="j", ending=Ending.OOM, exit_code=137, memory=64 * MI, time_limit=None, **fields):
    failure = categorize(ending, exit_code, "", ErrorCategories())
    params = AttemptParams(shape=shape(memory=memory), time_limit=time_limit)
    return FailedAttempt(
        **{
            "job": job,
            "attempt": 1,
            "queue": "default",
            "template": "t",
            "failure": failure,
            "params": params,
        }
        | fields
    )


def view(config, *nodes):
    limits = {name: queue.max_resources for name, queue in config.queues.items()}
    return FleetView(nodes=nodes, limits=limits, wait_for_nodes=config.settings.wait_for_nodes)


def run_round(cases, config, *nodes, answers=lambda fit_results: fit_results):
    """Returns the result, and each call as its gate and number of questions."""
    planning = Round(RoundInput(pool="p", round_config=RoundConfig.covering(cases, config), failures=cases))
    calls = []
    for gate, probe in planning.probes():
        while queries := probe.open_queries:
            calls.append((gate, len(queries)))
            probe.record(answers([check_fit(query, view(config, *nodes)) for query in queries]))
    return planning.result("r"), calls
