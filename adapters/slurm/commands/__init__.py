"""`sbatch` and the other commands that talk to a pool."""
