"""From parsed documents to specs, with every problem tied to its file and line."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from mulligan.engine.documents import armada
from mulligan.engine.documents.checker import Checker, ErrorList
from mulligan.engine.documents.dependency_graph import link
from mulligan.engine.documents.field_edits import NO_EFFECT, Remarks
from mulligan.engine.documents.job_set import read_job_set
from mulligan.engine.documents.pod_spec import has_manifest_shape, manifest_problem
from mulligan.engine.retry.lint import doubts_about, lost_node_doubts
from mulligan.engine.spec.base import Spec, suggest
from mulligan.engine.spec.categories import ErrorCategories
from mulligan.engine.spec.config import Change, Config, Document
from mulligan.engine.spec.job import JobSpec
from mulligan.engine.spec.node import NodeSpec
from mulligan.engine.spec.node_group import MOST_GROUPS, NodeGroup
from mulligan.engine.spec.policy import RetryPolicy
from mulligan.engine.spec.queue import QueueSpec
from mulligan.engine.spec.settings import Settings
from mulligan.engine.spec.source import FieldError, Origin, Path, Problem, Table, copy_of, is_absent

_SET_BY_AGENTS = {"hasApptainer", "lifetime", "group"}
API_VERSION = "mulligan/v1"
Declared = Document | NodeSpec | NodeGroup
KINDS: dict[str, type[Declared]] = {
    "Settings": Settings,
    "Node": NodeSpec,
    "NodeGroup": NodeGroup,
    "ErrorCategories": ErrorCategories,
    "RetryPolicy": RetryPolicy,
    "Queue": QueueSpec,
}
_JOB_SET = "JobSet"

S = TypeVar("S", bound=Spec)


def kind_of(document: Declared) -> str:
    return next(kind for kind, model in KINDS.items() if isinstance(document, model))


def title_of(document: Declared) -> str:
    return f"{kind_of(document)} {getattr(document, 'name', '')}".strip()


def from_flags(model: type[S], flags: dict[str, Any]) -> S:
    return from_fields(model, flags, Origin(names_flags=True))


def job_from_fields(fields: dict[str, Any]) -> JobSpec:
    """Read one job as a file's job is read, but with no warnings."""
    armada.rewrite_job(fields, remarks := Remarks())
    return from_fields(JobSpec, fields, earlier=remarks.errors)


def from_fields(
    model: type[S], fields: object, origin: Origin | None = None, earlier: Sequence[Problem] = ()
) -> S:
    checker, origin = Checker(), origin or Origin()
    checker.errors.add(origin, *earlier)
    spec = checker.validate(model, fields, origin)
    checker.errors.raise_any()
    assert spec is not None
    return spec


def _unlinked(job: JobSpec) -> JobSpec:
    """Drop the field that is at fault, so that the next fault can be found."""
    if job.schedule:
        return job.but(schedule=None)
    return job.but(after=(), after_any=(), after_failure=(), after_each=(), producers=())


@dataclass
class Bundle:
    """All that one command was given. One error anywhere spoils the whole.

    While it has errors, its jobs and documents may be placeholders, which serve only to find more.
    """

    jobs: list[tuple[JobSpec, Origin]] = field(default_factory=list)
    checker: Checker = field(default_factory=Checker)
    _declared: dict[str, tuple[Declared, Origin]] = field(default_factory=dict)

    @property
    def errors(self) -> ErrorList:
        return self.checker.errors

    @property
    def warnings(self) -> list[str]:
        return list(self.checker.warnings.values())

    @property
    def nodes(self) -> list[NodeSpec]:
        return self._of(NodeSpec)

    @property
    def groups(self) -> list[NodeGroup]:
        return self._of(NodeGroup)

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
        self.errors.start_file(file)
        if not isinstance(tree, Table):
            self.checker.give_up(
                origin, Problem((), "a document is a mapping. Start it with `kind:` or `jobs:`.")
            )
            return
        if (categories := armada.unwrap_categories(tree)) is not tree:
            self._warn_of_executor_settings(origin, tree)
            tree, origin = categories, Origin(file, categories)
        kind = self._take_kind(tree, origin)
        if kind == _JOB_SET:
            self.jobs += read_job_set(tree, origin, self.checker)
        elif kind:
            self._declare(KINDS[kind], tree, origin)

    def check_config(self, config: Config) -> Config:
        """Check the bundle against a configuration, and return that with the bundle applied."""
        self._note_references_of_documents(config.merged(self.change))
        self.raise_errors()
        return config.changed(self.change)

    def dropped_settings(self, before: Settings) -> list[str]:
        """Warn of the settings that this bundle resets, since settings are replaced whole."""
        if not (after := self.change.settings):
            return []
        dropped = before.model_dump(exclude_defaults=True, exclude=after.model_fields_set)
        message = f"Settings replace the earlier ones whole, so this resets {', '.join(dropped)}."
        return [f"{message} `mulligan get settings` prints them, to edit and apply."] if dropped else []

    def doubts(self, config: Config) -> list[str]:
        """List doubts about the bundle's policies, and about older ones if it changes what they rest on."""
        change, found = self.change, []
        for policy in config.policies.values():
            _, origin = self._declared.get(title_of(policy), (None, None))
            if origin or change.bears_on(policy, config):
                prefix = "" if origin else f"RetryPolicy {policy.name}: "
                doubts = (*doubts_about(policy, config), *lost_node_doubts(policy, config))
                found += [prefix + (origin or Origin()).explain(each) for each in doubts]
        return found

    def check_jobs(self, config: Config) -> None:
        self._note_references_of_jobs(config)
        self.raise_errors()

    def note_broken_references(self, current: Config, *, applies: bool, submits: bool) -> None:
        """Note the names that refer to nothing. The flags say what the command will do with the bundle."""
        if applies and self.checker.partly_read_files:
            return
        config = current.merged(self.change) if applies else current
        if applies:
            self._note_references_of_documents(config)
        if submits:
            self._note_references_of_jobs(config)

    def note_broken_links(self) -> None:
        jobs = [each for each in self.jobs if each[1].file not in self.checker.partly_read_files]
        while not self.errors.is_full:
            try:
                link(jobs)
                return
            except FieldError as error:
                self._fail(error.origin, error.problem)
                before = jobs
                jobs = [(_unlinked(job) if origin is error.origin else job, origin) for job, origin in jobs]
                if jobs == before:
                    return

    def raise_errors(self) -> None:
        self.errors.raise_any()

    def _note_references_of_documents(self, config: Config) -> None:
        for document, origin in self._declared.values():
            if isinstance(document, Document):
                self._fail(origin, *config.broken_references(document))

    def _note_references_of_jobs(self, config: Config) -> None:
        for job, origin in self.jobs:
            for problem in config.broken_references(job):
                self.checker.fail_job(origin, problem)

    def _fail(self, origin: Origin, *problems: Problem) -> None:
        self.errors.add(origin, *problems)

    def _warn_of_executor_settings(self, origin: Origin, tree: Table) -> None:
        paths: list[Path] = [(key,) for key in tree]
        if isinstance(application := tree.get("application"), dict):
            paths += [("application", key) for key in application]
        for path in paths:
            if path[-1] not in ("application", "errorCategories", "kind", "apiVersion"):
                self.checker.heed(origin, Remarks(warnings=[Problem(path, NO_EFFECT)]))

    def _take_kind(self, tree: Table, origin: Origin) -> str | None:
        version, written = tree.get("apiVersion"), tree.get("kind")
        kinds = [*KINDS, _JOB_SET]
        is_foreign = not is_absent(version) and version not in (API_VERSION, armada.API_VERSION)
        is_unknown = not is_absent(written) and str(written).lower() not in map(str.lower, kinds)
        # Kubernetes has a Node too, and some of its schedulers a Queue.
        if sum((is_foreign, is_unknown, has_manifest_shape(tree))) > 1:
            self._fail(origin, manifest_problem(tree))
            return None
        if is_foreign:
            self._fail(origin, Problem(("apiVersion",), f"unknown version {version!r}. Use {API_VERSION}."))
        if is_absent(written):
            kind = "ErrorCategories" if "categories" in tree else None if "name" in tree else _JOB_SET
            message = f"the document has no kind. Add one of {', '.join(KINDS)}, or list jobs under `jobs:`."
        else:
            kind = next((each for each in kinds if each.lower() == str(written).lower()), None)
            message = f"unknown kind {written!r}. {suggest(str(written), kinds)}"
        if kind is None:
            self.checker.give_up(origin, Problem(("kind",), message))
        elif kind == "RetryPolicy" and version == armada.API_VERSION:
            armada.rewrite_policy(tree)
        tree.pop("apiVersion", None)
        tree.pop("kind", None)
        return kind

    def _declare(self, model: type[Declared], tree: Table, origin: Origin) -> None:
        remarks, as_written = Remarks(), Origin(origin.file, copy_of(tree))
        if model is QueueSpec:
            armada.rewrite_queue(tree, remarks)
        elif model is NodeSpec and (found := tree.keys() & {"cluster", "runtime"}):
            self._fail(
                origin, Problem((min(found),), "a cluster's nodes come from `mulligan node --kubernetes`.")
            )
        elif model is NodeSpec and "unhealthy" in tree:
            self._fail(origin, Problem(("unhealthy",), "a node's agent says so. See `mulligan cordon`."))
        elif model is NodeSpec and (found := tree.keys() & _SET_BY_AGENTS):
            self._fail(origin, Problem((min(found),), "a node's agent says so. Remove it."))
        elif model is NodeGroup and len(self.groups) == MOST_GROUPS:
            self._fail(origin, Problem((), f"a pool has at most {MOST_GROUPS} groups."))
        elif model is ErrorCategories:
            armada.rewrite_categories(tree, remarks)
        self.checker.heed(as_written, remarks)
        if (document := self.checker.validate(model, tree, origin)) is None:
            return
        title = title_of(document)
        first, first_origin = self._declared.setdefault(title, (document, origin))
        if first != document:
            self._fail(origin, Problem((), f"{title} is also declared at {first_origin.place()}. Keep one."))
        if isinstance(document, RetryPolicy) and not document.extends and is_absent(tree.get("retryLimit")):
            message = f"{title} has no retryLimit, so it never retries. Add one."
            self.checker.warnings[(title,)] = origin.explain(Problem((), message))
