"""A whole installation on one machine, shared by the commands that need it."""
