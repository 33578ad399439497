"""Calls to Temporal that activities, the client and the worker processes share."""
