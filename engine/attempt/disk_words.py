"""What an attempt's message says of the disk's part in its failure."""

from mulligan.engine.attempt.disk import Measure
from mulligan.engine.spec.quantities import describe_memory
from mulligan.engine.words import count


def describe_disk_use(cause: str, measure: Measure, taken: int, booked: int) -> str:
    amount = describe_memory(taken) if measure == "bytes" else count(taken, "file")
    if cause == "outgrew":
        return f"Its files took {amount}, and its `disk` is {describe_memory(booked)}."
    if cause in ("nearby", "reported"):
        return "A disk was full while it ran, so its files may be cut short."
    lack = "was full" if measure == "bytes" else "had run out of inodes"
    if cause == "suffered":
        return f"Its node's disk {lack}, and it had taken only {amount}."
    can_ask = measure == "bytes" and not booked
    advice = " To get a node with room, give it `disk` in its `resources`." if can_ask else ""
    return f"Its node's disk {lack}, and it had itself taken {amount}.{advice}"
