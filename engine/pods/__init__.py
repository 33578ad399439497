"""Kubernetes, as plain JSON in and out: what pod to make, what became of it, and what a node offers."""
