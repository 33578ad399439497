"""A folder for a job's PYTHONPATH. Whatever is put here, every job can import."""
