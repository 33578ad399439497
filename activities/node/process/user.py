"""The account that an agent started as root runs a job under."""

import os
import pwd
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from mulligan.activities.store.folder import FolderOwner
from mulligan.engine.errors import InputError

_PASSED_ON = ("PATH", "LANG", "TZ", "CUDA_VISIBLE_DEVICES")


class JobUser(NamedTuple):
    account: pwd.struct_passwd
    groups: list[int]

    @classmethod
    def named(cls, name: str) -> "JobUser":
        try:
            account = pwd.getpwuid(int(name)) if name.isdecimal() else pwd.getpwnam(name)
        except (KeyError, OverflowError):
            raise InputError(f"--run-as: there is no user {name!r}. Add it first.") from None
        if os.geteuid():
            raise InputError("--run-as: only root can change user. Start the agent as root, or leave it out.")
        if sys.platform != "linux":
            raise InputError(
                "--run-as: it needs Linux, which lets the agent read files with a user's rights."
            )
        return cls(account, os.getgrouplist(account.pw_name, account.pw_gid))

    @classmethod
    def find(cls, name: str) -> "JobUser | None":
        """Look an account up. That may hang, as when a directory server is away."""
        try:
            account = pwd.getpwnam(name)
        except KeyError:
            return None
        return cls(account, os.getgrouplist(account.pw_name, account.pw_gid))

    @property
    def as_folder_owner(self) -> FolderOwner:
        return FolderOwner(self.account.pw_uid, self.account.pw_gid, self.ids)

    @property
    def ids(self) -> list[int]:
        return [self.account.pw_uid, self.account.pw_gid, *self.groups]

    def environment(self, agents: Mapping[str, str]) -> dict[str, str]:
        """Return the user's variables, with few of the agent's: any other of root's may be a credential."""
        kept = {name: value for name, value in agents.items() if name in _PASSED_ON or name.startswith("LC_")}
        return kept | {
            "HOME": self.account.pw_dir,
            "USER": self.account.pw_name,
            "LOGNAME": self.account.pw_name,
        }

    def give(self, path: Path) -> None:
        os.chown(path, self.account.pw_uid, self.account.pw_gid, follow_symlinks=False)

    def can_enter(self, folder: Path) -> bool:
        return self._passes("-x", folder)

    def can_read(self, file: Path) -> bool:
        return self._passes("-r", file)

    def _passes(self, test: str, path: Path) -> bool:
        uid, gid, *groups = self.ids
        command = ["/bin/sh", "-c", 'test "$0" "$1"', test, str(path)]
        return not subprocess.run(command, user=uid, group=gid, extra_groups=groups, env={}).returncode
