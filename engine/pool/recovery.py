"""What a new run of the pool keeps of the run that it replaces, of this revision or any earlier one.

The pool is a cache of what its jobs and nodes know, and a resync fills it again. What it has learned is not
in them. That is a fold over facts: the snapshot that the old run began with, and the reports and plans in its
history. The fold places nothing, so it does not depend on how the old run did.
"""

import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from pydantic_core import from_json

from mulligan.engine.pool.dry_run import DryRun, PoisonMessage
from mulligan.engine.pool.inbox import messages_in, skip_if_unreadable
from mulligan.engine.pool.machine import PoolMachine
from mulligan.engine.pool.messages import (
    MOST_REJECTED,
    ClearCooldown,
    Configured,
    Idle,
    JobUpdate,
    LiftQuarantine,
    MemoryUse,
    Message,
    NodeUpdate,
    PeakReport,
    fingerprint_of,
)
from mulligan.engine.pool.snapshot import LearnedPiece, lines_in
from mulligan.engine.retry.round import RoundInput, RoundResult
from mulligan.engine.rows import SavedRow
from mulligan.engine.spec.config import Config


class FinishedRound(NamedTuple):
    work: RoundInput
    result: RoundResult


class Fact(NamedTuple):
    at: float
    what: Message | FinishedRound


class Recovery:
    """A pool being rebuilt. Give it the oldest run's snapshot, and then the facts of each run in order."""

    def __init__(self, name: str, config: Config) -> None:
        self.pool = PoolMachine(name, config)
        # The latest that each node said of itself. Only a resync can tell which of them are still there.
        self._nodes: dict[str, NodeUpdate] = {}
        # The configurations by version. The pool goes back to an earlier one if the current is set aside.
        self._configs: dict[int, Config] = {config.version: config}
        self.errors: list[str] = []

    def add_snapshot_of_format_1(self, saved: bytes) -> None:
        """Read the one JSON object that a pool of revision 1 saved, as the rows that later ones save."""
        with skip_if_unreadable("a snapshot", self.errors):
            for row in _rows_of_format_1(from_json(zlib.decompress(saved))):
                with skip_if_unreadable("a row of a snapshot", self.errors):
                    self._add_row(row, 0, is_of_this_revision=False)
        self.pool.learner.review_quarantine()

    def add_snapshot(self, parts: Iterable[bytes], at: float, *, is_of_this_revision: bool) -> list[Fact]:
        """Load a snapshot, and return its unread messages. Only its own revision keeps what it set aside."""
        unread: list[Fact] = []
        for part in parts:
            with skip_if_unreadable("a part of a snapshot", self.errors):
                for line in lines_in(part):
                    with skip_if_unreadable("a row of a snapshot", self.errors):
                        unread += self._add_row(from_json(line), at, is_of_this_revision)
        self.pool.learner.review_quarantine()
        return unread

    def add_facts(self, facts: Iterable[Fact]) -> None:
        """Learn from each fact. Skip one that raises an error, since it may be what broke the old run."""
        for at, what in facts:
            with skip_if_unreadable(f"a {type(what).__name__}", self.errors):
                self._learn(what, at)

    def reject_poison_messages(
        self, facts: Iterable[Fact], cpu_time: Callable[[], float]
    ) -> list[PoisonMessage]:
        """Find the input that made a run keep failing, and set it aside."""
        found = []
        for config in self._usable_configs():
            if not (poison := DryRun(Config(), cpu_time).try_alone(Configured(config=config))):
                break
            found.append(poison)
            self._rejected(poison)
        nodes = [each for each in self._nodes.values() if each.state != "gone"]
        messages = [what for _, what in facts if not isinstance(what, FinishedRound)]
        for poison in DryRun(self._latest_usable_config(), cpu_time).poison_messages(nodes, messages):
            found.append(poison)
            self._rejected(poison)
        return found

    def finish(self, now: float) -> PoolMachine:
        """Return the pool. Nodes that are away are carried over, as a resync can miss that one just left."""
        self.pool.scheduler.configure(self._latest_usable_config())
        for update in self._nodes.values():
            if update.state == "away":
                self.pool.handle(update, now)
        return self.pool

    def _add_row(self, row: SavedRow, at: float, is_of_this_revision: bool) -> list[Fact]:
        match row:
            case ["learned", piece]:
                self.pool.learned.merge(LearnedPiece.model_validate(piece).learned)
            case ["use", report]:
                self.pool.peak_reports.add(PeakReport.model_validate(report), may_be_early=True)
            case ["gone-node", *_]:
                self.pool.nodes.restore(row)
            case ["progress", _, round_number, *_]:
                self.pool.rounds.number = int(round_number)
            case ["unread", inbox]:
                return [Fact(at, each) for each in messages_in(inbox, self.errors)]
            case ["config", config] if is_of_this_revision:
                self._add_config(Config.model_validate(config))
            case ["set-aside", fingerprint, reason] if is_of_this_revision:
                self.pool.rejected[fingerprint] = reason
            case ["node", fields, _] if is_of_this_revision:
                self._add_node(NodeUpdate.model_validate(fields), at)
        return []

    def _rejected(self, poison: PoisonMessage) -> None:
        reasons = self.pool.rejected | {fingerprint_of(poison.message): poison.reason}
        self.pool.rejected = dict(list(reasons.items())[-MOST_REJECTED:])

    def _add_config(self, config: Config) -> None:
        """Keep an earlier configuration. A later one was lost in a restore, or will be sent again."""
        if config.version < max(self._configs):
            self._configs[config.version] = config

    def _usable_configs(self) -> Iterator[Config]:
        """Yield the configurations that have not been set aside, the latest first."""
        for _, config in sorted(self._configs.items(), reverse=True):
            if fingerprint_of(Configured(config=config)) not in self.pool.rejected:
                yield config

    def _latest_usable_config(self) -> Config:
        """Return the latest usable configuration, in which a node that the user has cordoned stays so."""
        return next(self._usable_configs(), Config()).but(cordoned=self._configs[max(self._configs)].cordoned)

    def _learn(self, what: Message | FinishedRound, at: float) -> None:
        learner = self.pool.learner
        learner.release_nodes(at)
        if isinstance(what, Idle) and what.ended:
            self.pool.learned.unsuccessful.record(what.job, what.ended, at)
        match what:
            case JobUpdate(report=report) if report:
                learner.handle(what.job, report, at)
            case LiftQuarantine() | ClearCooldown():
                self.pool.handle(what, at)
            case MemoryUse():
                for peak in what.peaks:
                    self.pool.peak_reports.add(peak, may_be_early=True)
            case Configured():
                self._add_config(what.config)
            case NodeUpdate():
                self._add_node(what, at)
            case FinishedRound(work, result):
                self.pool.rounds.number += 1
                failures = {each.job: each for each in work.failures}
                for plan in result.plans:
                    learner.finish(plan, failures[plan.job], at)

    def _add_node(self, update: NodeUpdate, at: float) -> None:
        name = update.spec.name
        if update.sequence > (self._nodes[name].sequence if name in self._nodes else -1):
            self._nodes[name] = update
            if update.state == "gone":
                self.pool.nodes.update(update, at)


def _rows_of_format_1(snapshot: dict[str, Any]) -> Iterator[SavedRow]:
    learned = snapshot["experience"]
    yield ["learned", {"learned": {"counted": learned.get("counted", {})}}]
    for key, template in learned["templates"].items():
        yield ["learned", {"learned": {"templates": {key: template}}}]
    for name, health in learned["standings"]["nodes"].items():
        yield ["learned", {"learned": {"standings": {"nodes": {name: health}}}}]
    yield ["progress", None, snapshot["roundNumber"]]
    known = {node["spec"]["name"] for node in snapshot["nodes"]}
    for name, sequence in snapshot["nodeSequences"].items():
        if name not in known:
            yield ["gone-node", name, sequence]
