"""`sstat`, with which many scripts end. What a running attempt uses is not known, so most cells are empty."""

from mulligan.adapters.slurm.commands import sacct
from mulligan.adapters.slurm.flags import Flags
from mulligan.client import InputError

_FLAGS = Flags("allsteps/a fields= format/o= jobs/j= noconvert noheader/n parsable/p parsable2/P")
_PASSED_ON = ("fields", "format", "noheader", "parsable", "parsable2")


def main(words: list[str]) -> None:
    flags, others = _FLAGS.of_command(words)
    if not (jobs := ",".join([*others, *(value for name, value in flags if name == "jobs")])):
        raise InputError("name a job, with --jobs.")
    passed = [f"--{name}={value}" if value else f"--{name}" for name, value in flags if name in _PASSED_ON]
    steps = ",".join(each if "." in each else f"{each}.batch" for each in jobs.split(","))
    sacct.main(["--brief", "--state=RUNNING", f"--jobs={steps}", *passed])
