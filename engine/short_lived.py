"""Whether this process is a command, which uses few of the models that it imports.

It is apart from `model`, so that a program can say so without importing pydantic.
"""

is_command = False


def declare_command() -> None:
    """Have each model built at its first use. Call it before any model is imported."""
    global is_command
    is_command = True
