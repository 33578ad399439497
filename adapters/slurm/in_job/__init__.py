"""What runs inside a script's job. It must start quickly, so it imports neither Temporal nor pydantic."""
