"""`sacctmgr show`. Each queue is an account, and anyone may use any."""

from collections.abc import Callable

from mulligan.adapters.slurm.commands.connection import connect
from mulligan.adapters.slurm.commands.job_row import own_user
from mulligan.adapters.slurm.commands.tables import Column, fields_in, print_by_fields
from mulligan.adapters.slurm.flags import Flags
from mulligan.client import InputError

Association = dict[str, str]
_FLAGS = Flags("associations/s immediate/i noheader/n parsable/p parsable2/P quiet/Q readonly/r")
_FORMATS = {
    "accounts": "Account,Descr%20,Org%20",
    "associations": "Cluster,Account,User,Partition,QOS%20",
    "users": "User,DefAcct,Admin%9",
    "qos": "Name,Priority",
    "clusters": "Cluster",
}
_UNLIMITED = "Partition GrpJobs GrpTRES GrpSubmit GrpWall MaxJobs MaxSubmit MaxTRES MaxTRESPU MaxWall Flags"


def _reader(name: str) -> Callable[[Association], str]:
    return lambda entry: entry.get(name, "")


def _entry(user: str, account: str) -> Association:
    return {
        **dict.fromkeys(("Account", "Descr", "Org"), account),
        **dict.fromkeys(("Name", "QOS"), "normal"),
        **dict.fromkeys(_UNLIMITED.split(), ""),
        "User": user,
        "Cluster": "mulligan",
        "Def Acct": "default",
        "Admin": "None",
        "Priority": "0",
    }


def main(words: list[str]) -> None:
    flags, others = _FLAGS.of_command(words)
    given, (verb, entity, *terms) = dict(flags), (*others, "", "")
    kind = next((each for each in _FORMATS if entity and each.startswith(entity.lower())), None)
    if verb.lower() not in ("show", "list") or not kind:
        raise InputError(f"Mulligan has only `show` of {', '.join(_FORMATS)}. Queues are its accounts.")
    pairs = {
        name.lower().rstrip("s"): value
        for name, is_pair, value in (each.partition("=") for each in terms)
        if is_pair
    }
    words = [
        each for each in terms if each and "=" not in each and each.lower() not in ("where", "withassoc")
    ]
    if named := pairs.get("name") or ",".join(words):
        pairs[kind.rstrip("s")] = named
    with_accounts = (
        kind in ("accounts", "associations")
        or "associations" in given
        or "withassoc" in map(str.lower, terms)
    )
    accounts = connect().layout().queues if with_accounts else [""]
    entries = [
        _entry(user, account)
        for user in pairs.get("user", own_user()).split(",")
        for account in accounts
        if not account or account in pairs.get("account", account).split(",")
    ]
    layout = pairs.get("format", _FORMATS[kind] + (",Account" if with_accounts and kind == "users" else ""))
    columns = [Column(name, _reader(name)) for name in _entry("", "")]
    print_by_fields(fields_in(layout.lower().replace("defaultaccount", "defacct"), columns), entries, given)
