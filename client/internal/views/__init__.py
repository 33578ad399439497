"""Gathers what commands and the public clients report about jobs and fleets."""
