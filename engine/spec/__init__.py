"""The checked form of what users write: jobs, policies, queues, nodes and settings."""
