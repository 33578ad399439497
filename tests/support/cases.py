"""Failures, and rounds that plan them."""

from mulligan.engine.retry.evaluation import Rulebook
from mulligan.engine.retry.failure import Ending, categorize
from mulligan.engine.retry.plan import Case, Terms
from mulligan.engine.retry.round import Round, RoundInput
from mulligan.engine.scheduling.fit import FleetView, judge
from mulligan.engine.spec.categories import ErrorCategories
from support.specs import MI, shape


def case(job="j", ending=Ending.OOM, exit_code=137, memory=64 * MI, time_limit=None, **fields):
    failure = categorize(ending, exit_code, "", ErrorCategories())
    terms = Terms(shape=shape(memory=memory), time_limit=time_limit)
    return Case(
        **{"job": job, "attempt": 1, "queue": "default", "template": "t", "failure": failure, "terms": terms}
        | fields
    )


def view(config, *nodes):
    limits = {name: queue.max_resources for name, queue in config.queues.items()}
    return FleetView(nodes=nodes, limits=limits, wait_for_nodes=config.settings.wait_for_nodes)


def run_round(cases, config, *nodes, answers=lambda verdicts: verdicts):
    """Returns the result, and each call as its gate and number of questions."""
    planning = Round(RoundInput(pool="p", rulebook=Rulebook.covering(cases, config), cases=cases))
    calls = []
    for gate, probe in planning.probes():
        while questions := probe.open_questions:
            calls.append((gate, len(questions)))
            probe.record(answers([judge(question, view(config, *nodes)) for question in questions]))
    return planning.result("r"), calls
