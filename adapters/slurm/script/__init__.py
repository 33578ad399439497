"""From a batch script to a `Job`."""
