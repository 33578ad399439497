"""Slurm's short forms of lists: hosts as `node[01-03],gpu7`, and counts as `4(x2),1`."""

import re
from collections.abc import Iterable
from itertools import groupby, islice, product

from mulligan.engine.errors import InputError

_MOST_HOSTS = 100_000
_RANGE = re.compile(r"([0-9]{1,9})(?:-([0-9]{1,9}))?")


def entries_in(text: str) -> list[str]:
    """Split a list at the commas and spaces that are outside brackets."""
    return re.findall(r"(?:\[[^]]*\]|[^,\s])+", text)


def expand_hosts(text: str) -> list[str]:
    hosts: list[str] = []
    for entry in entries_in(text):
        parts = re.split(r"\[([^]]*)\]", entry)
        choices = [_numbers(part, entry) if place % 2 else [part] for place, part in enumerate(parts)]
        hosts += map("".join, islice(product(*choices), _MOST_HOSTS + 1))
        if len(hosts) > _MOST_HOSTS or "[" in hosts[-1] or "]" in hosts[-1]:
            raise _no_list(entry)
    return hosts


def _numbers(ranges: str, entry: str) -> list[str]:
    numbers: list[str] = []
    for each in map(_RANGE.fullmatch, ranges.split(",")):
        if not (each and 0 <= int(each[2] or each[1]) - int(each[1]) < _MOST_HOSTS - len(numbers)):
            raise _no_list(entry)
        numbers += (
            str(number).zfill(len(each[1])) for number in range(int(each[1]), int(each[2] or each[1]) + 1)
        )
    return numbers


def _no_list(entry: str) -> InputError:
    return InputError(
        f"{entry[:60]!r} is no list of up to {_MOST_HOSTS:,} hosts. Write it like a,node[01-08]."
    )


def compress_hosts(hosts: Iterable[str]) -> str:
    def stem(host: str) -> str:
        return host.rstrip("0123456789")

    entries = []
    for (name, is_numbered), group in groupby(hosts, lambda host: (stem(host), stem(host) != host)):
        alike = list(group)
        if is_numbered and len(alike) > 1:
            entries.append(f"{name}[{compress_numbers(host[len(name) :] for host in alike)}]")
        else:
            entries += alike
    return ",".join(entries)


def compress_numbers(numbers: Iterable[str]) -> str:
    runs: list[list[str]] = []
    for number in numbers:
        if runs and number == str(int(runs[-1][1]) + 1).zfill(len(runs[-1][0])):
            runs[-1][1] = number
        else:
            runs.append([number, number])
    return ",".join(first if first == last else f"{first}-{last}" for first, last in runs)


def compress_counts(counts: Iterable[int]) -> str:
    runs = ((count, len(list(group))) for count, group in groupby(counts))
    return ",".join(f"{count}(x{times})" if times > 1 else str(count) for count, times in runs)


def expand_counts(text: str) -> list[int]:
    runs = re.findall(r"([0-9]+)(?:\(x([0-9]+)\))?", text)
    return [int(count) for count, times in runs for _ in range(int(times or 1))]
