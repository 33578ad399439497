"""The activities that a node's agent runs, and what they need."""
