"""Durable shells: they wait, call the engine, and do what it says."""
