"""From a failure to a plan."""
