"""A round's page."""

from collections.abc import Sequence

from mulligan.engine.pages.markdown import MOST_ITEMS, link, page, section, sentence, text
from mulligan.engine.retry.probe import Probe
from mulligan.engine.retry.round import Gate, Round, RoundDecision, RoundInput
from mulligan.engine.scheduling.fit import FitQuery, FitResult
from mulligan.engine.spec.durations import format_duration
from mulligan.engine.spec.quantities import describe_amounts, describe_memory
from mulligan.engine.words import count

_GATES: dict[Gate, str] = {
    "memory": "Do the grown jobs fit?",
    "nodes": "Does an untried node fit?",
    "unplaced": "Could the unplaced shapes ever fit?",
}


def summary(work: RoundInput) -> str:
    return f"{count(len(work.failures), 'failure')} and {count(len(work.unplaced), 'unplaced shape')}"


def details(planning: Round, probes: Sequence[tuple[Gate, Probe]], namespace: str) -> str:
    counts = planning.result("").summary
    decisions = ", ".join(f"{number} {text(decision)}" for decision, number in counts.decisions.items())
    return page(
        f"{count(counts.failures, 'failure')}, {count(counts.probed_shapes, 'probed shape')} and "
        f"{count(counts.probe_calls, 'probe call')}." + (f" Decisions: {decisions}." if decisions else ""),
        *(
            section(
                f"{_GATES[gate]} {count(len(probe.queries), 'shape')} in {count(probe.calls, 'call')}",
                [_shape(each, probe.fit(each)) for each in probe.queries[:MOST_ITEMS]],
                len(probe.queries),
            )
            for gate, probe in probes
        ),
        section(
            "Failures", [_decision(each, namespace) for each in planning.decided(MOST_ITEMS)], counts.failures
        ),
    )


def _shape(query: FitQuery, fit: FitResult | None) -> str:
    answer = "not probed" if not fit else "fits" if fit.fits else f"no. {sentence(fit.message or '')}"
    asked = describe_amounts(query.shape.resources)
    return (
        f"{asked if len(query.shape.resources) <= 2 else sentence(asked)} "
        f"in queue {text(query.queue)}: {answer}"
    )


def _decision(decided: RoundDecision, namespace: str) -> str:
    terms = ""
    if decided.delay_seconds is not None:
        terms = (
            f" with {describe_memory(decided.memory_bytes)} in "
            f"{format_duration(round(decided.delay_seconds, 1))}"
        )
    return (
        f"{link(text(decided.job), namespace, decided.job)}, attempt {decided.attempt}: "
        f"{text(decided.category)}, so {text(decided.decision)}{terms}"
    )
