"""Reaches a pool: the connection, its codec and key, and the pool's queries and configuration."""
