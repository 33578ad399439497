"""Reads the files that hold jobs and configuration."""
