"""A round's page."""

from collections.abc import Sequence

from mulligan.engine.pages.markdown import MOST_ITEMS, link, page, section, sentence, text
from mulligan.engine.retry.probe import Probe
from mulligan.engine.retry.round import Gate, Round, RoundInput, Ruling
from mulligan.engine.scheduling.fit import Question, Verdict
from mulligan.engine.spec.durations import format_duration
from mulligan.engine.spec.quantities import describe_amounts, describe_memory
from mulligan.engine.words import count

_GATES: dict[Gate, str] = {
    "memory": "Do the grown jobs fit?",
    "nodes": "Does an untried node fit?",
    "unplaced": "Could the unplaced shapes ever fit?",
}


def summary(work: RoundInput) -> str:
    return f"{count(len(work.cases), 'failure')} and {count(len(work.unplaced), 'unplaced shape')}"


def details(planning: Round, probes: Sequence[tuple[Gate, Probe]], namespace: str) -> str:
    counts = planning.result("").summary
    decisions = ", ".join(f"{number} {text(decision)}" for decision, number in counts.decisions.items())
    return page(
        f"{count(counts.failures, 'failure')}, {count(counts.probed_shapes, 'probed shape')} and "
        f"{count(counts.probe_calls, 'probe call')}." + (f" Decisions: {decisions}." if decisions else ""),
        *(
            section(
                f"{_GATES[gate]} {count(len(probe.questions), 'shape')} in {count(probe.calls, 'call')}",
                [_shape(each, probe.verdict(each)) for each in probe.questions[:MOST_ITEMS]],
                len(probe.questions),
            )
            for gate, probe in probes
        ),
        section(
            "Failures", [_ruling(each, namespace) for each in planning.rulings(MOST_ITEMS)], counts.failures
        ),
    )


def _shape(question: Question, verdict: Verdict | None) -> str:
    answer = (
        "not probed" if not verdict else "fits" if verdict.fits else f"no. {sentence(verdict.message or '')}"
    )
    asked = describe_amounts(question.shape.resources)
    return (
        f"{asked if len(question.shape.resources) <= 2 else sentence(asked)} "
        f"in queue {text(question.queue)}: {answer}"
    )


def _ruling(ruling: Ruling, namespace: str) -> str:
    terms = ""
    if ruling.delay_seconds is not None:
        terms = (
            f" with {describe_memory(ruling.memory_bytes)} in "
            f"{format_duration(round(ruling.delay_seconds, 1))}"
        )
    return (
        f"{link(text(ruling.job), namespace, ruling.job)}, attempt {ruling.attempt}: "
        f"{text(ruling.category)}, so {text(ruling.decision)}{terms}"
    )
