"""Finds, reads, waits for and changes jobs that have been submitted."""
