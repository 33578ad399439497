"""From parsed documents to specs, with every problem tied to its file and line."""

from dataclasses import dataclass, field
from typing import Any, TypeVar

from pydantic import ValidationError

from mulligan.engine.documents import armada
from mulligan.engine.documents.field_edits import NoEffect
from mulligan.engine.errors import InputError
from mulligan.engine.retry.lint import doubts_about
from mulligan.engine.retry.lost_node import lost_node_doubts
from mulligan.engine.spec.base import AS_WRITTEN, Spec, SpecError, problems_of, suggest
from mulligan.engine.spec.categories import ErrorCategories
from mulligan.engine.spec.config import Change, Config, Document
from mulligan.engine.spec.job import JobSpec
from mulligan.engine.spec.node import NodeSpec
from mulligan.engine.spec.policy import RetryPolicy
from mulligan.engine.spec.queue import QueueSpec
from mulligan.engine.spec.settings import Settings
from mulligan.engine.spec.source import Origin, Path, Problem, Table, copy_of, is_absent

API_VERSION = "mulligan/v1"
MOST_ERRORS_SHOWN = 20
KINDS: dict[str, type[Document | NodeSpec]] = {
    "Settings": Settings,
    "Node": NodeSpec,
    "ErrorCategories": ErrorCategories,
    "RetryPolicy": RetryPolicy,
    "Queue": QueueSpec,
}
_JOB_SET = "JobSet"
SET_FIELDS = ("queue", "jobSetId")

S = TypeVar("S", bound=Spec)


def kind_of(document: Document | NodeSpec) -> str:
    return next(kind for kind, model in KINDS.items() if isinstance(document, model))


def title_of(document: Document | NodeSpec) -> str:
    return f"{kind_of(document)} {getattr(document, 'name', '')}".strip()


def from_flags(model: type[S], flags: dict[str, Any]) -> S:
    return from_fields(model, flags, Origin(names_flags=True))


def job_from_fields(fields: dict[str, Any]) -> JobSpec:
    """As a job of a file is read, but with no warnings."""
    try:
        armada.rewrite_job(fields, lambda _: None)
    except SpecError as error:
        raise InputError("\n".join(map(Origin().explain, error.problems))) from None
    return from_fields(JobSpec, fields)


def from_fields(model: type[S], fields: object, origin: Origin | None = None) -> S:
    bundle = Bundle()
    spec = bundle.validate(model, fields, origin or Origin())
    bundle.raise_errors()
    assert spec is not None
    return spec


@dataclass
class Bundle:
    """All that one command was given. One error anywhere spoils the whole."""

    jobs: list[tuple[JobSpec, Origin]] = field(default_factory=list)
    _declared: dict[str, tuple[Document | NodeSpec, Origin]] = field(default_factory=dict)
    _errors: list[str] = field(default_factory=list)
    _warnings: dict[Path, str] = field(default_factory=dict)

    @property
    def warnings(self) -> list[str]:
        return list(self._warnings.values())

    @property
    def nodes(self) -> list[NodeSpec]:
        return self._of(NodeSpec)

    @property
    def change(self) -> Change:
        return Change(
            settings=next(iter(self._of(Settings)), None),
            categories=next(iter(self._of(ErrorCategories)), None),
            policies=tuple(self._of(RetryPolicy)),
            queues=tuple(self._of(QueueSpec)),
        )

    def _of(self, model: type[S]) -> list[S]:
        return [document for document, _ in self._declared.values() if isinstance(document, model)]

    def add(self, file: str, tree: object) -> None:
        origin = Origin(file, tree)
        if not isinstance(tree, Table):
            self._fail(origin, Problem((), "a document is a mapping. Start it with `kind:` or `jobs:`."))
            return
        if (categories := armada.unwrap_categories(tree)) is not tree:
            self._warn_of_executor_settings(origin, tree)
            tree, origin = categories, Origin(file, categories)
        kind = self._take_kind(tree, origin)
        if kind == _JOB_SET:
            self._add_jobs(tree, origin)
        elif kind:
            self._declare(KINDS[kind], tree, origin)

    def check_config(self, config: Config) -> Config:
        """The configuration with this bundle applied."""
        merged = config.merged(self.change)
        for document, origin in self._declared.values():
            if not isinstance(document, NodeSpec):
                self._fail(origin, *merged.broken_references(document))
        self.raise_errors()
        return config.changed(self.change)

    def doubts(self, config: Config) -> list[str]:
        """About the bundle's policies, and about older ones if it changes what they rest on."""
        change, found = self.change, []
        for policy in config.policies.values():
            _, origin = self._declared.get(title_of(policy), (None, None))
            if origin or change.bears_on(policy, config):
                prefix = "" if origin else f"RetryPolicy {policy.name}: "
                doubts = (*doubts_about(policy, config), *lost_node_doubts(policy, config))
                found += [prefix + (origin or Origin()).explain(each) for each in doubts]
        return found

    def check_jobs(self, config: Config) -> None:
        for job, origin in self.jobs:
            for problem in config.broken_references(job):
                self._fail_job(origin, problem)
        self.raise_errors()

    def raise_errors(self) -> None:
        if errors := list(dict.fromkeys(self._errors)):
            more = len(errors) - MOST_ERRORS_SHOWN
            raise InputError("\n".join(errors[:MOST_ERRORS_SHOWN] + [f"and {more} more"] * (more > 0)))

    def validate(self, model: type[S], fields: object, origin: Origin) -> S | None:
        try:
            return model.model_validate(fields, context=AS_WRITTEN)
        except ValidationError as failure:
            for problem in problems_of(failure):
                (self._fail_job if model is JobSpec else self._fail)(origin, problem)
            return None

    def _fail(self, origin: Origin, *problems: Problem) -> None:
        self._errors += map(origin.explain, problems)

    def _fail_job(self, origin: Origin, problem: Problem) -> None:
        written_on_the_set = bool(problem.path) and problem.path[0] in SET_FIELDS
        self._fail((origin.document or origin) if written_on_the_set else origin, problem)

    def _no_effect(self, origin: Origin) -> NoEffect:
        def warn(path: Path) -> None:
            name = tuple(step for step in path if isinstance(step, str))
            if name not in self._warnings:
                self._warnings[name] = origin.explain(Problem(path, "this has no effect in Mulligan."))

        return warn

    def _warn_of_executor_settings(self, origin: Origin, tree: Table) -> None:
        paths: list[Path] = [(key,) for key in tree]
        if isinstance(application := tree.get("application"), dict):
            paths += [("application", key) for key in application]
        for path in paths:
            if path[-1] not in ("application", "errorCategories", "kind", "apiVersion"):
                self._no_effect(origin)(path)

    def _take_kind(self, tree: Table, origin: Origin) -> str | None:
        version, written = tree.get("apiVersion"), tree.get("kind")
        if not is_absent(version) and version not in (API_VERSION, armada.API_VERSION):
            self._fail(origin, Problem(("apiVersion",), f"unknown version {version!r}. Use {API_VERSION}."))
            return None
        if is_absent(written):
            kind = "ErrorCategories" if "categories" in tree else None if "name" in tree else _JOB_SET
            message = f"the document has no kind. Add one of {', '.join(KINDS)}, or list jobs under `jobs:`."
        else:
            kinds = [*KINDS, _JOB_SET]
            kind = next((each for each in kinds if each.lower() == str(written).lower()), None)
            message = f"unknown kind {written!r}. {suggest(str(written), kinds)}"
        if kind is None:
            self._fail(origin, Problem(("kind",), message))
        elif kind == "RetryPolicy" and version == armada.API_VERSION:
            armada.rewrite_policy(tree)
        tree.pop("apiVersion", None)
        tree.pop("kind", None)
        return kind

    def _declare(self, model: type[Document | NodeSpec], tree: Table, origin: Origin) -> None:
        if model is QueueSpec:
            armada.rewrite_queue(tree, self._no_effect(origin))
        elif model is NodeSpec and "cluster" in tree:
            self._fail(
                origin, Problem(("cluster",), "a cluster's nodes come from `mulligan node --kubernetes`.")
            )
        elif model is NodeSpec and "knownFields" in tree:
            self._fail(origin, Problem(("knownFields",), "a node's agent says which fields it knows."))
        elif model is ErrorCategories:
            armada.rewrite_categories(tree, self._no_effect(origin))
        if (document := self.validate(model, tree, origin)) is None:
            return
        title = title_of(document)
        first, first_origin = self._declared.setdefault(title, (document, origin))
        if first != document:
            self._fail(origin, Problem((), f"{title} is also declared at {first_origin.place()}. Keep one."))
        if isinstance(document, RetryPolicy) and not document.extends and is_absent(tree.get("retryLimit")):
            message = f"{title} has no retryLimit, so it never retries. Add one."
            self._warnings[(title,)] = origin.explain(Problem((), message))

    def _add_jobs(self, tree: Table, origin: Origin) -> None:
        known = (*SET_FIELDS, "jobs")
        if unknown := [key for key in tree if key not in known]:
            fix = "Add a kind, or list jobs under `jobs:`."
            self._fail(
                origin,
                *(Problem((key,), f"unknown field {key!r}. {suggest(key, known, fix)}") for key in unknown),
            )
            return
        if not isinstance(tree.get("jobs"), list):
            self._fail(
                origin, Problem(("jobs",), "a job set needs a list of jobs. Start each with `- name:`.")
            )
            return
        shared = {key: tree[key] for key in SET_FIELDS if key in tree}
        gangs: dict[str, list[tuple[JobSpec, Origin, object]]] = {}
        for position, fields in enumerate(tree["jobs"]):
            place = origin.inside(fields, "jobs", position)
            job, gang = self._read_job(fields, shared, place)
            if job and armada.GANG_ID in gang:
                gangs.setdefault(str(gang[armada.GANG_ID]), []).append(
                    (job, place, gang.get(armada.GANG_SIZE))
                )
            elif job:
                self.jobs.append((job, place))
        for name, members in gangs.items():
            self._add_gang(name, members)

    def _read_job(
        self, fields: object, shared: dict[str, Any], origin: Origin
    ) -> tuple[JobSpec | None, dict[str, Any]]:
        if not isinstance(fields, dict):
            self._fail(origin, Problem((), "a job is a mapping, such as {name: train, command: ./train}."))
            return None, {}
        for key in SET_FIELDS:
            if key in fields:
                self._fail(origin, Problem((key,), "it belongs to the job set. Move it up, beside `jobs:`."))
        # Rewriting takes fields away, and an error in one of those needs the lines as they were.
        as_written = origin.inside(copy_of(fields))
        try:
            gang = armada.rewrite_job(fields, self._no_effect(as_written))
        except SpecError as error:
            self._fail(as_written, *error.problems)
            return None, {}
        return self.validate(JobSpec, fields | shared, origin), gang

    def _add_gang(self, name: str, members: list[tuple[JobSpec, Origin, object]]) -> None:
        """Armada lists each member of a gang as a job. Here they are one job with replicas."""
        first, first_origin, _ = members[0]
        for job, origin, size in members:
            if size != str(len(members)):
                message = f"gang {name!r} has {len(members)} jobs here. Set {armada.GANG_SIZE} to that."
                self._fail(origin, Problem((), message))
            elif job.but(name=first.name, client_id=first.client_id) != first:
                message = f"the jobs of gang {name!r} differ. Make them alike, and branch on MULLIGAN_RANK."
                self._fail(origin, Problem((), message))
        fields = first.model_dump(mode="json") | {"replicas": len(members)}
        if gang := self.validate(JobSpec, fields, first_origin):
            self.jobs.append((gang, first_origin))
