"""Slurm's batch scripts and commands."""
