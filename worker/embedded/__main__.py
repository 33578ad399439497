"""The stack as a new program. Its arguments are the home, the `temporal` program and its logging."""

import sys

from mulligan.worker.embedded.process import main

if __name__ == "__main__":
    main(*sys.argv[1:])
