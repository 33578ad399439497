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
    Idle,
    Inbox,
    LiftQuarantine,
    MemoryUse,
    Message,
    NodeUpdate,
    Statement,
    UseMark,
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
        # By version. The pool goes back to an earlier one if the current one is set aside.
        self._configs: dict[int, Config] = {config.version: config}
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
                case ["use", mark]:
                    self.pool.use_marks.add(UseMark.model_validate(mark), may_be_early=True)
                case ["gone-node", *_]:
                    self.pool.nodes.restore(row)
                case ["progress", _, round_number, *_]:
                    self.pool.rounds.number = round_number
                case ["unread", inbox]:
                    unread += facts_in(inbox, at)
                case ["config", config] if is_of_this_revision:
                    self._add_config(Config.model_validate(config))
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
        """For a run that kept failing."""
        found = []
        for config in self._usable_configs():
            if not (culprit := Trial(Config(), cpu_time).try_alone(Configured(config=config))):
                break
            found.append(culprit)
            self._set_aside(culprit)
        nodes = [each for each in self._nodes.values() if each.state != "gone"]
        messages = [what for _, what in facts if not isinstance(what, FinishedRound)]
        for culprit in Trial(self._latest_usable_config(), cpu_time).culprits(nodes, messages):
            found.append(culprit)
            self._set_aside(culprit)
        return found

    def finish(self, now: float) -> PoolMachine:
        """A resync can miss that a node has just left, so those that are away are carried over."""
        self.pool.scheduler.configure(self._latest_usable_config())
        for update in self._nodes.values():
            if update.state == "away":
                self.pool.handle(update, now)
        return self.pool

    def _set_aside(self, culprit: Culprit) -> None:
        reasons = self.pool.set_aside | {fingerprint_of(culprit.message): culprit.reason}
        self.pool.set_aside = dict(list(reasons.items())[-MOST_SET_ASIDE:])

    def _add_config(self, config: Config) -> None:
        """One that is later than the current one was lost in a restore, or will be sent again."""
        if config.version < max(self._configs):
            self._configs[config.version] = config

    def _usable_configs(self) -> Iterator[Config]:
        """The latest first."""
        for _, config in sorted(self._configs.items(), reverse=True):
            if fingerprint_of(Configured(config=config)) not in self.pool.set_aside:
                yield config

    def _latest_usable_config(self) -> Config:
        """A node that the user has cordoned stays so."""
        return next(self._usable_configs(), Config()).but(cordoned=self._configs[max(self._configs)].cordoned)

    def _learn(self, what: Message | FinishedRound, at: float) -> None:
        learner = self.pool.learner
        learner.release_nodes(at)
        if isinstance(what, Idle) and what.ended:
            self.pool.learned.unsuccessful.record(what.job, what.ended, at)
        match what:
            case Statement(report=report) if report:
                learner.handle(what.job, report, at)
            case LiftQuarantine() | ClearCooldown():
                self.pool.handle(what, at)
            case MemoryUse():
                for mark in what.marks:
                    self.pool.use_marks.add(mark, may_be_early=True)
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


def facts_in(inbox: str | bytes, at: float) -> Iterator[Fact]:
    """None for a signal that the pool could not read either."""
    try:
        return (Fact(at, message) for message in Inbox.model_validate_json(inbox).messages)
    except ValidationError:
        return iter(())
