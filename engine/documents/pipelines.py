"""Ties the jobs of a submission to those whose outputs they take, and fingerprints the cached ones."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from mulligan.engine.documents.dependency_graph import GraphEdges, Written, link
from mulligan.engine.spec.job import MOST_PREDECESSORS, JobSpec
from mulligan.engine.spec.matrix import combination
from mulligan.engine.spec.producers import Producer
from mulligan.engine.spec.source import FieldError, Origin, Problem


class EarlierJob(NamedTuple):
    """A job of an earlier submission. That of an array's job has no `array`."""

    spec: JobSpec
    has_succeeded: bool


def with_producers_checked(jobs: Sequence[Written], earlier: Mapping[str, EarlierJob]) -> list[Written]:
    """Choose how each job waits for its producers, and mark those that feed another."""
    named, feeding, checked = _positions_by_name(jobs), set[int](), list[Written]()
    for spec, origin in jobs:
        producers = []
        for producer in spec.producers:
            if producer.name:
                feeding.update(positions := named.get((origin.file, producer.name), ()))
                makers = [EarlierJob(jobs[each][0], False) for each in positions] or [earlier[producer.name]]
                producer = _checked(producer, spec, origin, makers)
                if not positions:
                    producer = producer.but(id=producer.name, indices=_indices_of(makers[0].spec))
                # An earlier array may have been packed by default, which must not change who waits for whom.
                is_packed = bool(positions) and any(each.spec.pack for each in makers)
                spec = _waiting_for(producer, spec, is_packed=is_packed)
            producers.append(producer)
        checked.append((spec.but(producers=tuple(producers)) if producers else spec, origin))
    return [
        (spec.but(feeds=True) if position in feeding else spec, origin)
        for position, (spec, origin) in enumerate(checked)
    ]


def _checked(producer: Producer, spec: JobSpec, origin: Origin, makers: Sequence[EarlierJob]) -> Producer:
    if not all(each.spec.outputs for each in makers):
        message = f"{producer.name} keeps no files. Give it `outputs`, or name it in `after` instead."
        raise FieldError(origin, Problem(("inputs",), message))
    has_succeeded = all(each.has_succeeded for each in makers)
    if spec.schedule and not has_succeeded:
        message = f"each run of a schedule stands alone, and cannot wait for {producer.name}."
        raise FieldError(origin, Problem(("inputs",), message))
    are_alike = all(spec.array and _have_same_indices(spec, each.spec) for each in makers)
    if (
        are_alike
        and not producer.all
        and (name := next(filter(None, (_discord(spec, each.spec) for each in makers)), None))
    ):
        message = (
            f"index by index, jobs of this and of {producer.name} would differ in {name}. "
            "Write both matrices in the same order, or add `all: true` for a folder of each index."
        )
        raise FieldError(origin, Problem(("inputs",), message))
    return producer.but(
        by_index=are_alike and not producer.all,
        may_fail=producer.name in (*spec.after_any, *spec.after_failure),
        has_succeeded=has_succeeded,
    )


def _have_same_indices(one: JobSpec, other: JobSpec) -> bool:
    if one.array != other.array:
        return False
    return one.indices == other.indices or list(one.index_ranges) == list(other.index_ranges)


def _discord(one: JobSpec, other: JobSpec) -> str | None:
    """Name a variable of two sweeps that their jobs of some index do not have alike."""
    shared = [name for name in one.matrix if name in other.matrix]
    for index in range(one.array or 0) if shared and [*one.matrix.items()] != [*other.matrix.items()] else ():
        ours, theirs = combination(one.matrix, index), combination(other.matrix, index)
        if differing := [name for name in shared if ours[name] != theirs[name]]:
            return differing[0]
    return None


def _waiting_for(producer: Producer, spec: JobSpec, *, is_packed: bool) -> JobSpec:
    """Have each index wait only for its own, if that is all that it takes."""
    name = str(producer.name)
    if not producer.by_index:
        return spec.but(after=(*spec.after, name)) if name in spec.after_each else spec
    is_settled = producer.has_succeeded or producer.may_fail or name in spec.after_each
    return spec if is_settled or is_packed or spec.pack else spec.but(after_each=(*spec.after_each, name))


def _positions_by_name(jobs: Sequence[Written]) -> dict[tuple[str, str], list[int]]:
    named = defaultdict(list)
    for position, (spec, origin) in enumerate(jobs):
        named[origin.file, spec.name].append(position)
    return named


def _indices_of(spec: JobSpec) -> str | None:
    return str(spec.index_ranges) if spec.array else None


def with_ids_of_producers(
    jobs: Sequence[Written], ids: Sequence[str], fingerprint: Callable[[JobSpec, object], str]
) -> list[Written]:
    """Name each producer by its id, the earliest first. `fingerprint` digests a job and what it follows."""
    if not any(spec.producers or spec.cache for spec, _ in jobs):
        return list(jobs)
    graph = _Graph(jobs, ids, link(jobs), fingerprint)
    for position in sorted(range(len(jobs)), key=lambda each: graph.edges[each].stage):
        graph.resolve(position)
    return [(graph.specs[position], origin) for position, (_, origin) in enumerate(jobs)]


class _Graph:
    """Resolves jobs one by one, each after its predecessors."""

    def __init__(
        self,
        jobs: Sequence[Written],
        ids: Sequence[str],
        edges: Sequence[GraphEdges],
        fingerprint: Callable[[JobSpec, object], str],
    ) -> None:
        self._jobs, self._ids, self.edges, self._fingerprint = jobs, ids, edges, fingerprint
        self._named = _positions_by_name(jobs)
        self.specs: dict[int, JobSpec] = {}
        self._fingerprints: dict[int, str] = {}
        self._follows: dict[int, dict[Producer, None]] = {}
        self._ancestors = cache(self._find_ancestors)

    def resolve(self, position: int) -> None:
        spec, origin = self._jobs[position]
        found: list[tuple[int | None, Producer]] = []
        for producer in spec.producers:
            beside = self._named.get((origin.file, producer.name or ""), ())
            found += [(maker, producer) for maker in beside] or [(None, producer)]
        found.sort(key=lambda each: -1 if each[0] is None else self.edges[each[0]].stage)
        makers = [maker for maker, _ in found]
        producers = (each if at is None else self._named_by_id(each, at, makers) for at, each in found)
        self.specs[position] = spec = spec.but(producers=tuple(producers))
        self._trace(position, {*makers, *(each.id for each in spec.producers)})
        if spec.cache:
            if len(follows := tuple(self._follows[position])) > MOST_PREDECESSORS:
                message = f"it follows from over {MOST_PREDECESSORS} jobs with files. Make an array of them."
                raise FieldError(origin, Problem(("cache",), message))
            self.specs[position] = spec.but(fingerprint=self._fingerprints[position], cache_follows=follows)

    def _named_by_id(self, producer: Producer, maker: int, makers: Sequence[int | None]) -> Producer:
        before = self._ancestors(maker) if len(makers) > 1 else ()
        return producer.but(
            id=self._ids[maker],
            indices=_indices_of(self.specs[maker]),
            ran_after=tuple(at for at, each in enumerate(makers) if each in before),
        )

    def _trace(self, position: int, makers: set[int | str | None]) -> None:
        """Note what a job follows from, other than by its files. A change there makes it other work."""
        follows, terms = dict[Producer, None](), list[object]()
        for before, field in self.edges[position].predecessors.items():
            if before in makers:
                continue
            if isinstance(before, str):
                terms.append([field, before])
                continue
            spec = self.specs[before]
            terms.append([field, self._fingerprints[before], spec.matrix, _indices_of(spec)])
            sent = [Producer(digest=spec.inputs_digest)] if spec.inputs_digest else []
            own = Producer(name=spec.name, id=self._ids[before], indices=_indices_of(spec))
            for each in (*self._follows[before], *sent, *spec.producers, *([own] if spec.outputs else [])):
                follows[each.but(by_index=False, may_fail=each.may_fail or field != "after")] = None
        self._follows[position] = follows
        self._fingerprints[position] = self._fingerprint(self.specs[position], terms)

    def _find_ancestors(self, position: int) -> set[int]:
        found, unread = set[int](), [position]
        while unread:
            new = {each for each in self.edges[unread.pop()].predecessors if isinstance(each, int)} - found
            found |= new
            unread += new
        return found
