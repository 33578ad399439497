"""What the public clients, the commands and the worker processes share. None of it is public."""
