"""The `key` command: a person's own key, a fleet's shared one, and the operator's list of people."""

import fcntl
import os
import pwd
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mulligan.activities.current_folder import full_path
from mulligan.activities.node.dirs import mulligan_home
from mulligan.activities.node.people import REMOVED, authorized_keys_of, keys_in, read_list
from mulligan.activities.node.process.user import JobUser
from mulligan.activities.store.rights import rights_of
from mulligan.cli.render.terminal import say, tell
from mulligan.cli.session import pool_named
from mulligan.client.internal.pool.connection import configured_server
from mulligan.client.internal.pool.key_files import (
    ACCESS_VARIABLE,
    FLEET_KEY,
    KEY_VARIABLE,
    KeyFile,
    fleet_key_file,
    place_of_fleet_key,
    read_key_file,
    read_shared_key,
    write_key_file,
    write_new_shared_key,
    write_private,
)
from mulligan.client.internal.pool.keys import ask_for_nodes_key
from mulligan.client.internal.pool.stack_files import StackFiles
from mulligan.engine.attempt.keys import ACCOUNT, Person, PersonKey, nodes_key_of
from mulligan.engine.errors import InputError, UnavailableError
from mulligan.engine.spec.base import suggest
from mulligan.worker.embedded.certificates import Authority

_SEED_BYTES = 32
# Where an account's MULLIGAN_HOME is on Linux, unless it has said otherwise.
_USUAL_HOME = ".local/share/mulligan"


def make_shared() -> None:
    if os.path.lexists(file := place_of_fleet_key()):
        read_shared_key(file)
        tell(f"{file} holds a shared key already, and stays as it is.")
    else:
        # Root's nodes keep people's folders beside it.
        file.parent.mkdir(0o700 if os.geteuid() else 0o711, parents=True, exist_ok=True)
        write_new_shared_key(file)
        tell(f"Made the shared key. Copy it to {FLEET_KEY} in each node's and operator's MULLIGAN_HOME.")
    say(str(file))


async def make_own(pool: str, *, renew: bool) -> None:
    try:
        account, file = pwd.getpwuid(os.geteuid()), place_of_fleet_key()
    except KeyError:
        raise InputError(
            f"user {os.geteuid()} has no account. Ask an operator for `mulligan key --for`."
        ) from None
    if not os.path.lexists(file):
        file.parent.mkdir(0o700, parents=True, exist_ok=True)
        write_key_file(file, KeyFile.of(PersonKey(_checked(account.pw_name), os.urandom(_SEED_BYTES))))
        tell(f"Made your key, {file}. Your jobs on a fleet are now signed with it.")
    if not isinstance(key := (content := read_key_file(file)).key, PersonKey):
        raise InputError(
            f"{file} holds the pool's shared key. To have your own, move that away, or name another file."
        )
    say(str(key.person))
    # A key that came with an access file is in its operator's list.
    if key.account == account.pw_name and not content.server:
        _authorize(key.person, account)
    if renew or (configured_server() and not key.nodes_key):
        try:
            async with pool_named(pool) as client:
                write_key_file(file, content.but(nodes_key=await ask_for_nodes_key(client)))
        except UnavailableError as error:
            if renew:
                raise
            tell(f"The nodes' key will be fetched with your first job: {error}")


def _authorize(person: Person, account: pwd.struct_passwd) -> None:
    (file := authorized_keys_of(account)).parent.mkdir(0o700, exist_ok=True)
    if person.public_key not in keys_in(listed := read_list(file, account.pw_uid)).get(person.account, ()):
        write_private(file, _with_line(listed, str(person)))
        tell(f"Added it to {file}. A node that does not share this home needs the same line there.")


def _checked(account: str) -> str:
    if not re.fullmatch(ACCOUNT, account):
        raise InputError(f"{account!r} is not an account's name. Use letters, digits, '.', '-' and '_'.")
    return account


def _with_line(listed: str, line: str) -> str:
    return "".join(f"{each}\n" for each in (*listed.splitlines(), line))


def _without(listed: str, account: str) -> str:
    return "\n".join(line for line in listed.splitlines() if account not in keys_in(line))


@contextmanager
def _editing_people() -> Iterator[Path]:
    """Yield the list of people, which no other command changes meanwhile."""
    descriptor = os.open((stack := StackFiles(mulligan_home())).home, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield stack.people
    finally:
        os.close(descriptor)


def _operators_key() -> KeyFile:
    """Return the shared key of the stack that listens here, or else of the fleet."""
    stack = StackFiles(mulligan_home())
    if not (file := stack.access if stack.authority.exists() and stack.access.exists() else fleet_key_file()):
        raise InputError(
            f"there is no shared key in {stack.home}. Run this where `mulligan up --listen` runs, with its "
            "MULLIGAN_HOME. For a Temporal server of your own, make one with `mulligan key --shared`."
        )
    read_shared_key(file)
    if (server := (found := read_key_file(file)).server) and not stack.authority.exists():
        raise InputError(f"only the stack adds and removes people. Run this where {server.address} listens.")
    stack.home.mkdir(0o700, parents=True, exist_ok=True)
    return found


def issue(accounts: list[str], output: Path | None) -> None:
    operators, stack = _operators_key(), StackFiles(mulligan_home())
    assert isinstance(operators.key, bytes)
    for account in [_checked(each) for each in accounts]:
        key = PersonKey(account, os.urandom(_SEED_BYTES), nodes_key_of(operators.key))
        access = operators.server and Authority(stack).access_for(
            key.person.public_key, operators.server.address
        )
        with _editing_people() as people:
            listed = read_list(people, os.geteuid())
            known = keys_in(listed).get(account, set()) - {REMOVED}
            if _hand_over(KeyFile.of(key, access), known, output):
                write_private(
                    people, _with_line(listed if known else _without(listed, account), str(key.person))
                )
    if not operators.server:
        tell(f"Copy {stack.people} to MULLIGAN_HOME on every other node.")


def _place_for(account: str, output: Path | None, suffix: str) -> tuple[Path, JobUser | None, str]:
    """Choose where a person's key goes, with whose rights, and what to say of it."""
    user = JobUser.find(account)
    if (
        output
        or os.geteuid()
        or sys.platform != "linux"
        or not (user and user.account.pw_uid and Path(user.account.pw_dir).is_dir())
    ):
        stranger = "" if user else ", who has no account on this machine"
        file = full_path(output or Path(account + suffix))
        return file, None, f"{stranger}. They keep it as {FLEET_KEY} in their MULLIGAN_HOME"
    home = Path(user.account.pw_dir, _USUAL_HOME)
    with rights_of(user.ids):
        has_own_stack = StackFiles(home).database.exists() and not os.path.lexists(home / FLEET_KEY)
    if has_own_stack:
        # As their `fleet.key` it would send their next command to the fleet, unasked.
        variable = ACCESS_VARIABLE if suffix == ".access" else KEY_VARIABLE
        return (
            home / f"team{suffix}",
            user,
            f", who has a stack of their own. To join, they name it in {variable}",
        )
    return home / FLEET_KEY, user, ". Their commands find it, unless they set MULLIGAN_HOME or XDG_DATA_HOME"


def _hand_over(content: KeyFile, known: set[str], output: Path | None) -> bool:
    """Write a person's key where their commands find it, if root can. Return False if they have one there."""
    account = str(content.account)
    file, user, use = _place_for(account, output, ".access" if content.server else ".key")
    with rights_of(user.ids if user else None):
        if os.path.lexists(file):
            old = read_key_file(file)
            if not (
                isinstance(old.key, PersonKey)
                and (old.account, old.nodes_key) == (account, content.nodes_key)
            ):
                raise InputError(f"{file} holds another key, which would be lost. Move it, or give --output.")
            is_current = (old.server and old.server.address) == (content.server and content.server.address)
            if old.key.person.public_key in known and is_current:
                tell(f"{account} has a key already, in {file}.")
                return False
        file.parent.mkdir(0o700, parents=True, exist_ok=True)
        write_key_file(file, content)
    tell(f"Made the key of {account}{use}.")
    say(str(file))
    return True


def remove(accounts: list[str]) -> None:
    operators = _operators_key()
    with _editing_people() as people:
        listed = read_list(people, os.geteuid())
        for account in map(_checked, accounts):
            # A stack lets in only those on its list. Elsewhere an account may have made its own key.
            if account not in keys_in(listed) and (operators.server or not JobUser.find(account)):
                hint = suggest(account, keys_in(listed), "Nobody was removed. Check MULLIGAN_HOME.")
                raise InputError(f"{account} is not in {people}. {hint}")
            listed = _with_line(_without(listed, account), f"{account}:{REMOVED}")
        write_private(people, listed)
    tell(
        f"Removed {', '.join(accounts)} from {people}. Attempts that are running go on, and no other starts."
    )
    if not operators.server:
        tell(f"Copy {people} to MULLIGAN_HOME on every other node.")
