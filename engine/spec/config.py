"""A pool's whole configuration, and the changes that keep it consistent."""

from collections.abc import Container, Iterator
from typing import Literal

from pydantic import Field

from mulligan.engine import names
from mulligan.engine.errors import InputError
from mulligan.engine.model import Model, json_bytes
from mulligan.engine.spec.base import suggest
from mulligan.engine.spec.categories import ErrorCategories
from mulligan.engine.spec.inheritance import ResolvedPolicy, chain_of, chain_problem, resolved
from mulligan.engine.spec.job import JobSpec
from mulligan.engine.spec.policy import BUILT_IN_POLICIES, Cooldown, RetryPolicy
from mulligan.engine.spec.queue import DEFAULT_QUEUE, NotifyOn, QueueSpec, lineage
from mulligan.engine.spec.settings import Settings
from mulligan.engine.spec.source import Problem
from mulligan.engine.words import shortened

MOST_CONFIG_BYTES = 512 * 1024
KEPT_CATEGORY_VERSIONS = 8
DEFAULT_BACKOFF_DELAY = 30.0

Document = Settings | ErrorCategories | RetryPolicy | QueueSpec
# MySQL's index holds 64 KiB of a memo. The rest is for a codec's overhead.
MOST_MEMO_BYTES = 48_000


class Removal(Model):
    kind: Literal["policy", "queue", "settings", "categories"]
    name: str = ""


class Change(Model):
    """A change, applied whole or not at all. Each document replaces the one of its kind and name."""

    settings: Settings | None = None
    categories: ErrorCategories | None = None
    policies: tuple[RetryPolicy, ...] = ()
    queues: tuple[QueueSpec, ...] = ()
    removals: tuple[Removal, ...] = ()
    cordons: dict[str, bool] = Field(default_factory=dict)

    @property
    def documents(self) -> list[Document]:
        return [each for each in (self.settings, self.categories, *self.policies, *self.queues) if each]

    def bears_on(self, policy: RetryPolicy, config: "Config") -> bool:
        """Whether this change may alter what the policy does."""
        chain = {each.name for each in chain_of(policy, config.policies)}
        return (
            bool(self.settings or self.categories)
            or any(each.name in chain for each in self.policies)
            or any(policy.name in each.retry_policies for each in self.queues)
        )


class Config(Model):
    format: Literal[1] = 1
    version: int = 0
    # The highest that a control worker of the pool has had.
    protocol: int = 0
    settings: Settings = Settings()
    categories: ErrorCategories = ErrorCategories()
    policies: dict[str, RetryPolicy] = Field(default_factory=dict)
    queues: dict[str, QueueSpec] = Field(default_factory=dict)
    cordoned: tuple[str, ...] = ()
    # Old categories, by the last version that used them. An attempt is judged by those of its grant.
    earlier_categories: dict[int, ErrorCategories] = Field(default_factory=dict)

    @property
    def all_policies(self) -> dict[str, RetryPolicy]:
        return BUILT_IN_POLICIES | self.policies

    @property
    def all_queues(self) -> dict[str, QueueSpec]:
        return {DEFAULT_QUEUE: QueueSpec(name=DEFAULT_QUEUE)} | self.queues

    @property
    def webhooks(self) -> set[str]:
        return {each.webhook for each in self.queues.values() if each.webhook}

    def categories_at(self, version: int) -> ErrorCategories:
        later = [last for last in self.earlier_categories if last >= version]
        return self.earlier_categories[min(later)] if later else self.categories

    def declared_lineage(self, queue: str) -> list[QueueSpec]:
        return [self.queues[name] for name in lineage(queue) if name in self.queues]

    def policy_names_of(self, queue: str) -> tuple[str, ...]:
        inherited = (each.retry_policies for each in self.declared_lineage(queue) if each.retry_policies)
        return next(inherited, (self.settings.default_policy_name,))

    def policies_of(self, queue: str, own: str | None) -> list[ResolvedPolicy]:
        known = self.all_policies
        names = (own,) if own and own in known else self.policy_names_of(queue)
        return [resolved(known[name], known) for name in names]

    def cooldown_of(self, queue: str, own: str | None) -> Cooldown | None:
        return next((policy.cooldown for policy in self.policies_of(queue, own) if policy.cooldown), None)

    def backoff_of(self, queue: str) -> tuple[int, float]:
        """Return how many of a job set's jobs must fail to place, and how long the set is then skipped."""
        levels = [each.properties for each in self.declared_lineage(queue) if each.properties]
        return (
            next((each.backoff_after for each in levels if each.backoff_after is not None), 0),
            next((each.backoff_delay for each in levels if each.backoff_delay), DEFAULT_BACKOFF_DELAY),
        )

    def webhook_of(self, queue: str) -> tuple[str | None, NotifyOn]:
        levels = self.declared_lineage(queue)
        return (
            next((each.webhook for each in levels if each.webhook), None),
            next((each.notify_on for each in levels if each.notify_on), "failure"),
        )

    def broken_references(self, subject: Document | JobSpec) -> Iterator[Problem]:
        match subject:
            case Settings():
                yield from self._missing_policy(subject.default_policy_name, "defaultPolicyName")
            case RetryPolicy(extends=str(parent)):
                yield from self._missing_policy(parent, "extends")
                if problem := chain_problem(subject, self.policies):
                    yield Problem(("extends",), problem)
            case QueueSpec():
                for position, name in enumerate(subject.retry_policies):
                    yield from self._missing_policy(name, "retryPolicies", position)
            case JobSpec():
                if subject.retry_policy:
                    yield from self._missing_policy(subject.retry_policy, "retryPolicy")
                if subject.queue != DEFAULT_QUEUE and subject.queue not in self.queues:
                    fix = suggest(subject.queue, self.all_queues, "Apply a Queue of that name first.")
                    yield Problem(("queue",), f"there is no queue {subject.queue!r}. {fix}")

    def _missing_policy(self, name: str, *path: str | int) -> Iterator[Problem]:
        if name not in self.policies and name not in BUILT_IN_POLICIES:
            fix = suggest(name, self.all_policies, "Apply a RetryPolicy of that name first.")
            yield Problem(path, f"there is no retry policy {name!r}. {fix}")

    def merged(self, change: Change) -> "Config":
        cordons = dict.fromkeys(self.cordoned, True) | change.cordons
        return self.but(
            settings=change.settings or self.settings,
            categories=change.categories or self.categories,
            policies=self.policies | {policy.name: policy for policy in change.policies},
            queues=self.queues | {queue.name: queue for queue in change.queues},
            cordoned=tuple(sorted(node for node, cordoned in cordons.items() if cordoned)),
        )

    def shared_part_changed_by(self, change: Change) -> str | None:
        """Name a part that the change alters, and that jobs depend on without choosing it."""
        after = self.changed(change)
        implied = {name for queue in self.all_queues for name in self.policy_names_of(queue)}
        parts: dict[str, tuple[object, object]] = {
            "the settings": (self.settings, after.settings),
            "the error categories": (self.categories, after.categories),
            **{f"queue {name}": (each, after.all_queues.get(name)) for name, each in self.all_queues.items()},
            **{
                f"policy {name}": (self.all_policies[name], after.all_policies.get(name))
                for name in sorted(implied)
            },
        }
        return next((name for name, (old, new) in parts.items() if old != new), None)

    def changed(self, change: Change) -> "Config":
        """Return the next version, or this one if nothing differs. Raise InputError if it is unsound."""
        after = self.merged(change)
        for removal in change.removals:
            after = after._without(removal)
        # A changed policy may lengthen the chains of those beneath it.
        for document in (*change.documents, *(after.policies.values() if change.policies else ())):
            for problem in after.broken_references(document):
                raise InputError(problem.message)
        if after == self:
            return self
        if json_bytes(after.but(earlier_categories={})) > MOST_CONFIG_BYTES:
            raise InputError("the pool's configuration would be over 512 KiB. Delete what is unused.")
        earlier = self.earlier_categories
        if after.categories != self.categories:
            earlier = _most_recent(earlier | {self.version: self.categories})
        return after.but(version=self.version + 1, earlier_categories=earlier)

    def _without(self, removal: Removal) -> "Config":
        name = removal.name
        match removal.kind:
            case "settings":
                return self.but(settings=Settings())
            case "categories":
                return self.but(categories=ErrorCategories())
            case "queue":
                _require(name, "queue", self.queues, [DEFAULT_QUEUE])
                return self.but(queues={key: each for key, each in self.queues.items() if key != name})
            case "policy":
                _require(name, "retry policy", self.policies, BUILT_IN_POLICIES)
                users = [f"queue {each.name}" for each in self.queues.values() if name in each.retry_policies]
                users += [f"policy {each.name}" for each in self.policies.values() if each.extends == name]
                users += ["the settings"] if self.settings.default_policy_name == name else []
                if users and name not in BUILT_IN_POLICIES:
                    listed = shortened(", ".join(users), 2000)
                    raise InputError(f"policy {name!r} is in use by {listed}. Change that first.")
                return self.but(policies={key: each for key, each in self.policies.items() if key != name})


def _require(
    name: str, kind: str, declared: dict[str, QueueSpec] | dict[str, RetryPolicy], built_in: Container[str]
) -> None:
    if name not in declared:
        if name in built_in:
            raise InputError(f"the {kind} {name!r} is built in and cannot be deleted.")
        raise InputError(f"there is no {kind} {name!r}. {suggest(name, declared, 'Nothing was deleted.')}")


def _most_recent(versions: dict[int, ErrorCategories]) -> dict[int, ErrorCategories]:
    kept: dict[int, ErrorCategories] = {}
    size = 0
    for version in sorted(versions, reverse=True)[:KEPT_CATEGORY_VERSIONS]:
        size += json_bytes(versions[version])
        if size > MOST_CONFIG_BYTES:
            break
        kept[version] = versions[version]
    return kept


def fits_in_memo(config: Config) -> bool:
    return json_bytes(config) <= MOST_MEMO_BYTES


def config_memo(config: Config) -> dict[str, object]:
    """Return the memo for a configuration. A large one is read from its run's input instead."""
    if fits_in_memo(config):
        return {names.CONFIG_MEMO: config}
    brief = Config(version=config.version, protocol=config.protocol)
    return {names.CONFIG_MEMO: brief, names.VERSION_IN_INPUT_MEMO: config.version}
