"""Runs Python calls as jobs."""
