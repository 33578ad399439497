"""Each check's verdict, with the fix for a fault. A warning is a risk, and a failure stops some job."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import timedelta
from typing import Literal, TypeVar

from mulligan.engine.attempt.node_queries import NodeFacts
from mulligan.engine.model import Model
from mulligan.engine.pilots.status import GroupStatus
from mulligan.engine.pool.status import NodeStatus
from mulligan.engine.spec.files import S3
from mulligan.engine.words import count

_SHORTEST_RETENTION = timedelta(days=7)
# A call takes some time to reach a busy node, and that looks like a clock that is ahead.
_MOST_SKEW_SECONDS = 5.0
_MOST_NAMED = 5
_SET_CLOCK = "Turn on time synchronization there, as with `timedatectl set-ntp true`."
_STATE_FIXES = {
    "Away": "Start its agent again, or run `mulligan delete node NAME` if the machine is gone.",
    "Cordoned": "Run `mulligan uncordon NAME` when it may take jobs again.",
    "Quarantined": "`mulligan nodes` says why. Mend that, and run `mulligan uncordon NAME`.",
    "Unhealthy": "`mulligan nodes` says why. It returns by itself once that is mended.",
}
UPGRADE = "Upgrade the machines' agents first, then the control workers, then cluster agents and clients."

T = TypeVar("T")


class Finding(Model):
    check: str
    status: Literal["ok", "warning", "failed"]
    message: str
    fix: str | None = None


def ok(check: str, message: str) -> Finding:
    return Finding(check=check, status="ok", message=message)


def warning(check: str, message: str, fix: str) -> Finding:
    return Finding(check=check, status="warning", message=message, fix=fix)


def failure(check: str, message: str, fix: str) -> Finding:
    return Finding(check=check, status="failed", message=message, fix=fix)


def of_retention(kept: timedelta, namespace: str) -> Finding:
    hours = round(kept / timedelta(hours=1))
    message = f"Ended jobs are kept for {count(hours, 'hour') if hours % 24 else count(hours // 24, 'day')}."
    if kept >= _SHORTEST_RETENTION:
        return ok("retention", message)
    return warning(
        "retention",
        f"{message} After that they cannot be shown, retried or counted by `usage`.",
        f"Run `temporal operator namespace update --namespace {namespace} --retention 30d`.",
    )


def of_privacy(open_because: str | None) -> Finding:
    if not open_because:
        return ok("privacy", "No other user of this machine can reach the stack.")
    return warning(
        "privacy",
        f"The stack has no network namespace ({open_because}), so this machine's other users can read "
        "your jobs' commands and results, cancel them, and run them again. Variables and logs stay sealed.",
        "On Linux, ask the administrator to allow user namespaces.",
    )


def of_store_error(message: str) -> Finding:
    if S3 in message:
        return failure(
            "store",
            message,
            "Check the bucket, that machine's AWS_* variables or profile, and the rights in docs/fleet.md.",
        )
    return failure(
        "store",
        message,
        "Mount the folder at that path, and let Mulligan's user write to it, as its owner or in its group.",
    )


def of_workers(versions: Mapping[str, str], ours: str) -> Finding:
    """Check the control workers' versions, which are given by process."""
    if others := _grouped(versions, lambda version: version != ours and version):
        listed = "; ".join(f"{named(workers)}: {version}" for version, workers in others.items())
        return warning(
            "workers", f"This command is {ours}, and some control workers are not ({listed}).", UPGRADE
        )
    return ok(
        "workers", f"In the last minute, {count(len(versions), 'worker')} of {ours}: {named(list(versions))}."
    )


def of_states(
    nodes: Sequence[NodeStatus], pool: str, groups: Sequence[GroupStatus] = ()
) -> Iterator[Finding]:
    for group in groups:
        if group.reason or group.state != "Ready":
            yield warning("groups", f"{group.name}: {group.reason or group.state}", "See `mulligan nodes`.")
        else:
            yield ok("groups", f"{group.name} starts pilots as jobs wait.")
    if not any(each.state == "Ready" for each in nodes) and all(each.state == "Away" for each in groups):
        yield failure("nodes", "No node is ready for jobs.", f"Start one with `mulligan node --pool {pool}`.")
    for state, names in _grouped({each.name: each for each in nodes}, lambda each: each.state).items():
        if fix := _STATE_FIXES.get(state):
            yield warning("nodes", f"{named(names)}: {state}.", fix)


def of_own_clock(skew: float) -> Finding:
    if abs(skew) > _MOST_SKEW_SECONDS:
        return warning("clocks", f"This machine's clock is {_skew_in_words(skew)}.", _SET_CLOCK)
    return ok("clocks", f"This machine's clock is within {_MOST_SKEW_SECONDS:g} s of Temporal's.")


def of_nodes(
    facts: Mapping[str, NodeFacts], ours: str, *, has_key: bool, account: str | None = None
) -> Iterator[Finding]:
    """Check the nodes' facts, which are given by name. Nodes with the same fault share a finding."""
    for version, nodes in _grouped(facts, lambda each: each.version).items():
        if version == ours:
            yield ok("nodes", f"{named(nodes)}: {version}.")
        else:
            yield warning("nodes", f"{named(nodes)}: {version}, where this command is {ours}.", UPGRADE)
    if account:
        yield from _of_persons_key(facts, account)
    else:
        some_match = any(each.key == "same" for each in facts.values())
        for key, nodes in _grouped(facts, lambda each: each.key).items():
            yield _of_key(key, named(nodes), has_key=has_key, some_match=some_match)
    for error, nodes in _grouped(facts, lambda each: each.store_error).items():
        yield of_store_error(f"{named(nodes)}: {error}")
    for node, each in facts.items():
        if abs(skew := each.called_at - each.given_at) > _MOST_SKEW_SECONDS:
            yield warning("clocks", f"{node}: its clock is {_skew_in_words(skew)}.", _SET_CLOCK)
    for enforcement, nodes in _grouped(facts, lambda each: each.enforcement).items():
        if enforcement == "watchdog":
            yield warning(
                "enforcement",
                f"{named(nodes)}: only the watchdog limits memory. It can miss a spike, and shares no cpu.",
                "Run the agent from deploy/mulligan-node.service, with MULLIGAN_ENFORCEMENT unset.",
            )
        else:
            yield ok("enforcement", f"{named(nodes)}: {enforcement}.")
    for images, nodes in _grouped(facts, lambda each: each.images).items():
        yield _of_images(images, named(nodes))


def _of_images(support: str, nodes: str) -> Finding:
    if support == "apptainer":
        return ok("images", f"{nodes}: jobs with an image run through Apptainer.")
    if support == "none":
        return ok("images", f"{nodes}: no job with an image runs there, as the agent found no `apptainer`.")
    if support == "ignored":
        fix = "To have Apptainer run them, start the agent without --ignore-images."
        return warning("images", f"{nodes}: jobs with an image run without it.", fix)
    return failure(
        "images", f"{nodes}: `apptainer` has left the agent's PATH.", "Put it back, or restart the agent."
    )


def _of_persons_key(facts: Mapping[str, NodeFacts], account: str) -> Iterator[Finding]:
    for_people = {name: each for name, each in facts.items() if each.nodes_key}
    if others := [name for name in facts if name not in for_people]:
        yield (warning if for_people else failure)(
            "key",
            f"{named(others)}: no person's jobs run there.",
            "Start the agent as root, with the shared key and MULLIGAN_HOME=/var/lib/mulligan.",
        )
    for refusal, nodes in _grouped(for_people, lambda each: each.refusal).items():
        yield failure(
            "key", f"{named(nodes)}: the node {refusal}.", "Until then, your jobs are refused there."
        )
    known = {name: each for name, each in for_people.items() if not each.refusal}
    if strange := [name for name, each in known.items() if each.key == "other"]:
        fix = "If the operator has changed the shared key, run `mulligan key --renew`."
        yield failure("key", f"{named(strange)}: another shared key than the one that yours knows.", fix)
    if fine := [name for name in known if name not in strange]:
        yield ok("key", f"{named(fine)}: your jobs run as {account}.")


def _of_key(state: str, nodes: str, *, has_key: bool, some_match: bool) -> Finding:
    if state == "same":
        return ok("key", f"{nodes}: the same key as here.")
    if state == "other":
        why = "another key than this one" if has_key else "a key, and there is none here"
        fix = (
            f"Copy {'this key there' if some_match else 'their key here'}, and name it in MULLIGAN_KEY_FILE."
        )
        return failure("key", f"{nodes}: {why}, so jobs from here are refused.", fix)
    fix = "Start the agent with MULLIGAN_KEY_FILE, and without --allow-unsigned."
    return warning("key", f"{nodes}: whoever can reach the namespace can run commands there.", fix)


def _skew_in_words(skew: float) -> str:
    return f"about {abs(skew):.0f} s {'ahead of' if skew > 0 else 'behind'} Temporal's"


def _grouped(
    by_name: Mapping[str, T], trait: Callable[[T], str | Literal[False] | None]
) -> dict[str, list[str]]:
    """Group the names by their trait, leaving out those that have none."""
    groups = defaultdict(list)
    for name, each in by_name.items():
        if found := trait(each):
            groups[found].append(name)
    return groups


def named(names: Sequence[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(sorted(names)[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")
