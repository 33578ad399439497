"""Runs one of Slurm's commands. Users' shims and stored jobs name this module."""

import sys

from mulligan.adapters.slurm.dispatch import run

run(sys.argv[1], sys.argv[2:])
