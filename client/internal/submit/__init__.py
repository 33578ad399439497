"""Turns jobs into workflows and schedules."""
