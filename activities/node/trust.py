"""Whose word a node takes: the holders of the shared key, and the people whose keys it knows."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from mulligan.activities.node.options import NodeOptions, RefusalError
from mulligan.activities.node.people import keys_in, objection_to_own_key, read_list
from mulligan.activities.node.process.user import JobUser
from mulligan.engine.attempt.keys import Person


@dataclass(frozen=True)
class Trust:
    """With no key, whoever can reach the Temporal namespace is trusted."""

    key: bytes | None = None
    # The fingerprints of the jobs that were there before there was a key.
    fingerprints: frozenset[str] = frozenset()
    # Fetches the list of people from the stack that the node has joined.
    people_of_stack: Callable[[], str] = str

    def check_person(self, person: Person, options: NodeOptions, *, needs_account: bool) -> bool:
        """Raise `RefusalError` unless the key is the account's. Return whether an operator lists it.

        This blocks. A list that cannot be read raises `OSError`.
        """
        if not options.people_file:
            raise RefusalError("runs no person's jobs, since its agent cannot take their account")
        # A list that names an account has the last word, so an operator can shut out a key in its home.
        listed = keys_in(self.people_of_stack()) | keys_in(read_list(Path(options.people_file), os.geteuid()))
        is_listed = person.account in listed
        if (is_listed or not needs_account) and person.public_key not in listed.get(person.account, ()):
            raise RefusalError(
                f"does not have this key of {person.account} in its operator's list. "
                "Submit the job again, with a key that is listed"
            )
        if needs_account:
            if not (user := JobUser.find(person.account)):
                raise RefusalError(f"has no account named {person.account}. Its operator could add it")
            if not is_listed and (objection := objection_to_own_key(person, user)):
                raise RefusalError(objection)
        return is_listed
