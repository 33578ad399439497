"""A job whose command runs on its submitter's terminal."""

# A job with this variable is interactive. Its command does not get it.
INTERACTIVE_VARIABLE = "MULLIGAN_INTERACTIVE"
# An image, or another machine, may lack the shell that the job's variables name.
DEFAULT_SHELL = (
    "/bin/sh",
    "-c",
    'for each in "$SHELL" bash /bin/sh; do command -v "$each" >/dev/null && exec "$each"; done',
)
