"""What users write: jobs, policies, queues, nodes and settings."""
