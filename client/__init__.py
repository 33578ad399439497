"""Talks to a pool. Nothing here is public yet."""
