"""Real workflows on a time-skipping server. Nothing here is public yet."""
