"""Whose key may use which account: the operator's list says, or else a file in that account's home."""

import os
import pwd
import stat
from pathlib import Path

from mulligan.activities.node.process.user import JobUser
from mulligan.activities.store.rights import rights_of
from mulligan.engine.attempt.keys import Person

# What the operator's list holds in place of a key, for an account that may run nothing.
REMOVED = "removed"
_MOST_LIST_BYTES = 4 << 20
_NO_LOGIN = ("nologin", "false")


def authorized_keys_of(account: pwd.struct_passwd) -> Path:
    return Path(account.pw_dir, ".mulligan", "authorized_keys")


def read_list(file: Path, uid: int) -> str:
    """Read a file of keys that only this user and root can change. A missing one is empty."""
    try:
        descriptor = os.open(file, os.O_RDONLY | os.O_NONBLOCK)
    except FileNotFoundError:
        return ""
    try:
        found, folder = os.fstat(descriptor), file.parent.stat()
        for path, status in ((file, found), (file.parent, folder)):
            is_open = status.st_mode & 0o022 and not (status is folder and status.st_mode & stat.S_ISVTX)
            if is_open or status.st_uid not in (0, uid):
                raise PermissionError(
                    f"other users can change {path}. Check its owner, and run `chmod go-w` on it"
                )
        return os.read(descriptor, _MOST_LIST_BYTES).decode("utf-8-sig", errors="replace")
    finally:
        os.close(descriptor)


def keys_in(listed: str) -> dict[str, set[str]]:
    """Return each account's keys. Each line is ACCOUNT:KEY, and # begins a comment."""
    keys: dict[str, set[str]] = {}
    for line in listed.splitlines():
        account, _, key = line.partition("#")[0].partition(":")
        if account.strip():
            keys.setdefault(account.strip(), set()).add(key.strip())
    return keys


def objection_to_own_key(person: Person, user: JobUser) -> str | None:
    """Say why a person whom the operator does not list may not use their account, if they may not."""
    account, file = user.account, authorized_keys_of(user.account)
    if not account.pw_uid or Path(account.pw_shell).name in _NO_LOGIN:
        return f"runs jobs as {person.account} only if its operator lists the key, with `mulligan key --for`"
    try:
        with rights_of(user.ids):
            keys = keys_in(read_list(file, account.pw_uid))
    except (PermissionError, IsADirectoryError, NotADirectoryError) as error:
        return f"cannot use the keys of {person.account}: {error}"
    if person.public_key not in keys.get(person.account, ()):
        return (
            f"does not know this key of {person.account}. "
            f"Run `mulligan key` there, or add the line that it prints to {file}"
        )
    return None
