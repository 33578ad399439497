"""The activities that a control worker runs for the pool, jobs and arrays."""
