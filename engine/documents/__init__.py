"""Reads what users write, in files, flags or Python, into specs."""
