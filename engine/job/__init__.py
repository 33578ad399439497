"""One job's life and its record."""
