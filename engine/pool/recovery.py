"""What a new run of the pool keeps of the run that it replaces, of this revision or any earlier one.

The pool is a cache of what its jobs and nodes know, and a resync fills it again. What it has learned is not
in them. That is a fold over facts: the snapshot that the old run began with, and the reports and plans in its
history. The fold places nothing, so it does not depend on how the old run did.
"""

import zlib
from collections.abc import Callable, Iterable, Iterator
from typing import Annotated, NamedTuple

from pydantic import Field, ValidationError

from mulligan.engine.learning.learned_state import LearnedState
from mulligan.engine.model import Model
from mulligan.engine.pool.machine import PoolMachine
from mulligan.engine.pool.messages import (
    ClearCooldown,
    Configured,
    Inbox,
    LiftQuarantine,
    Message,
    NodeUpdate,
    Statement,
)
from mulligan.engine.pool.set_aside import MOST_SET_ASIDE, fingerprint_of
from mulligan.engine.pool.snapshot import LearnedPiece, rows_in
from mulligan.engine.pool.trial import Culprit, Trial
from mulligan.engine.retry.round import RoundInput, RoundResult
from mulligan.engine.spec.config import Config
from mulligan.engine.spec.node import NodeSpec


class FinishedRound(NamedTuple):
    work: RoundInput
    result: RoundResult


class Fact(NamedTuple):
    at: float
    what: Message | FinishedRound


class _NodeOfFormat1(Model):
    spec: NodeSpec


class _SnapshotOfFormat1(Model):
    """As releases up to 0.3.0 wrote it, without its jobs."""

    learned: Annotated[LearnedState, Field(alias="experience")]
    nodes: list[_NodeOfFormat1]
    node_sequences: dict[str, int]
    round_number: int


class Recovery:
    """Give it the oldest run's snapshot, and then the facts of each run in order."""

    def __init__(self, name: str, config: Config) -> None:
        self.pool = PoolMachine(name, config)
        # The latest that each node said of itself. Only a resync can tell which of them are still there.
        self._nodes: dict[str, NodeUpdate] = {}
        self._snapshots_config: Config | None = None
        self.errors: list[str] = []

    def add_snapshot_of_format_1(self, saved: bytes) -> None:
        snapshot = _SnapshotOfFormat1.model_validate_json(zlib.decompress(saved))
        self.pool.learned.merge(snapshot.learned)
        self.pool.rounds.number = snapshot.round_number
        known = {node.spec.name for node in snapshot.nodes}
        self.pool.nodes.gone |= {
            name: at for name, at in snapshot.node_sequences.items() if name not in known
        }
        self.pool.learner.review_quarantine()

    def add_snapshot(self, parts: Iterable[bytes], at: float, *, is_of_this_revision: bool) -> list[Fact]:
        """Returns the messages that its run had not read. What one revision set aside, another may handle."""
        unread: list[Fact] = []
        for row in (row for part in parts for row in rows_in(part)):
            match row:
                case ["learned", piece]:
                    self.pool.learned.merge(LearnedPiece.model_validate(piece).learned)
                case ["gone-node", *_]:
                    self.pool.nodes.restore(row)
                case ["progress", _, round_number, *_]:
                    self.pool.rounds.number = round_number
                case ["unread", inbox]:
                    unread += facts_in(inbox, at)
                case ["config", config] if is_of_this_revision:
                    self._snapshots_config = Config.model_validate(config)
                case ["set-aside", fingerprint, reason] if is_of_this_revision:
                    self.pool.set_aside[fingerprint] = reason
                case ["node", fields, _] if is_of_this_revision:
                    self._add_node(NodeUpdate.model_validate(fields), at)
        self.pool.learner.review_quarantine()
        return unread

    def add_facts(self, facts: Iterable[Fact]) -> None:
        for at, what in facts:
            try:
                self._learn(what, at)
            except Exception as error:
                # It may be what the old run failed on.
                self.errors.append(f"Learned nothing from a {type(what).__name__}: {error!r}")

    def set_culprits_aside(self, facts: Iterable[Fact], cpu_time: Callable[[], float]) -> list[Culprit]:
        """For a run that kept failing. A configuration that is at fault gives way to the one before."""
        found = []
        if culprit := Trial(Config(), cpu_time).try_alone(Configured(config=self.pool.config)):
            found.append(culprit)
            self.pool.scheduler.configure(self._snapshots_config or Config())
        nodes = [each for each in self._nodes.values() if each.state != "gone"]
        messages = [what for _, what in facts if not isinstance(what, FinishedRound)]
        found += Trial(self.pool.config, cpu_time).culprits(nodes, messages)
        self.pool.set_aside |= {fingerprint_of(each.message): each.reason for each in found}
        self.pool.set_aside = dict(list(self.pool.set_aside.items())[-MOST_SET_ASIDE:])
        return found

    def finish(self, now: float) -> PoolMachine:
        """A resync can miss that a node has just left, so those that are away are carried over."""
        for update in self._nodes.values():
            if update.state == "away":
                self.pool.handle(update, now)
        return self.pool

    def _learn(self, what: Message | FinishedRound, at: float) -> None:
        learner = self.pool.learner
        learner.release_nodes(at)
        match what:
            case Statement(report=report) if report:
                learner.handle(what.job, report, at)
            case LiftQuarantine() | ClearCooldown():
                self.pool.handle(what, at)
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


def facts_in(inbox: str | bytes, at: float) -> Iterator[Fact]:
    """None for a signal that the pool could not read either."""
    try:
        return (Fact(at, message) for message in Inbox.model_validate_json(inbox).messages)
    except ValidationError:
        return iter(())
